"""A run survives being stopped, and refuses what would spoil it."""

import errno
import json
import os
import shutil
import signal
import subprocess
import time

import pytest
import torch
from safetensors.torch import load_file, save_file

import kinema
from kinema.runs.folder import RunFolder
from kinema.training.step import TrainStep
from support import KINEMA, TINY, drifting, encode, refused, run

FLAGS = [
    *TINY,
    "--epochs",
    "3",
    "--dropout",
    "0.2",
    "--drop-path",
    "0.2",
    "--augment.mixup",
    "0.5",
    "--threads",
    "1",
]


def at_step(monkeypatch, number, action):
    """Calls `action` with the train step just before that step."""
    original = TrainStep.__call__

    def patched(train_step, batch, step, rate):
        if step == number:
            action(train_step)
        return original(train_step, batch, step, rate)

    monkeypatch.setattr(TrainStep, "__call__", patched)


def interrupted(monkeypatch, step, *arguments, number=signal.SIGINT):
    with monkeypatch.context() as patch:
        at_step(patch, step, lambda _: os.kill(os.getpid(), number))
        assert f"saved at step {step + 1}" in refused("train", *arguments)


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def unbroken(clips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run("train", clips, "--out", folder, *FLAGS)
    return folder


@pytest.mark.parametrize(("step", "number"), [(1, signal.SIGINT), (4, signal.SIGTERM), (14, signal.SIGTERM)])
def test_a_signal_saves_and_the_resumed_run_is_identical(
    step, number, unbroken, own_clips, tmp_path, monkeypatch
):
    interrupted(monkeypatch, step, own_clips, "--out", tmp_path / "run", *FLAGS, number=number)
    assert "has not finished" in refused("predict", tmp_path / "run", own_clips)
    folder, data = (tmp_path / "run").rename(tmp_path / "moved"), own_clips.rename(tmp_path / "moved-clips")
    assert (
        run("train", data, "--out", folder, "--resume", "--workers", 0, "--json").json["resumed_from_step"]
        == step + 1
    )
    assert weights(folder) == weights(unbroken)
    losses = [[epoch["train_loss"] for epoch in RunFolder(one).read_history()] for one in (folder, unbroken)]
    assert losses[0] == pytest.approx(losses[1])


@pytest.mark.parametrize(
    "name",
    ["tsm_r18", "geodeformer_xs"]
    + [
        pytest.param(n, marks=pytest.mark.sweep)
        for n in ["tsn_r18", "tanet_r50", "tea_r50", "tdn_r50", "slowonly_r50", "uniformer_s"]
    ],
)
def test_each_family_resumes_exactly_in_the_machines_precision(name, clips, tmp_path, monkeypatch):
    flags = ["--model", name, "--init", "none", "--size", 32, "--frames", 2, "--epochs", 1, "--batch-size", 6]
    run("train", clips, "--out", tmp_path / "a", *flags)
    interrupted(monkeypatch, 0, clips, "--out", tmp_path / "b", *flags)
    run("train", clips, "--out", tmp_path / "b", *flags, "--resume")
    assert weights(tmp_path / "a") == weights(tmp_path / "b")
    shutil.rmtree(tmp_path)


def test_killed_again_and_again_it_ends_the_same(unbroken, clips, tmp_path):
    command = [*KINEMA, "train", clips, "--out", tmp_path, *FLAGS, "--resume", "--save-every", "0"]
    state, kills = tmp_path / "state.safetensors", 0
    for wait_for_save in (False, True):
        before = state.exists() and state.stat().st_mtime_ns
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                saving = any(tmp_path.glob(".*partial.safetensors"))
                if state.exists() and state.stat().st_mtime_ns != before and (saving or not wait_for_save):
                    process.kill()
                    kills += 1
                    break
                time.sleep(0.001)
    assert kills == 2
    assert run("train", clips, "--out", tmp_path, "--resume", "--json").json["resumed_from_step"] > 0
    assert weights(tmp_path) == weights(unbroken)
    assert not list(tmp_path.glob(".*partial*"))


def test_resume_starts_afresh_or_only_reports(unbroken, clips, tmp_path):
    assert run("train", clips, "--out", tmp_path, *FLAGS, "--resume", "--json").json["resumed_from_step"] == 0
    before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert (
        run("train", clips, "--out", tmp_path, *FLAGS, "--resume", "--json").json["resumed_from_step"] == 15
    )
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}


def test_changed_settings_changed_data_and_a_second_run_are_refused(own_clips, tmp_path, monkeypatch):
    arguments = [own_clips, "--out", tmp_path / "run", *FLAGS]
    interrupted(monkeypatch, 1, *arguments)
    assert "lr was 0.001, not 0.5" in refused("train", *arguments, "--resume", "--lr", 0.5)
    with RunFolder(tmp_path / "run").claimed():
        assert "another run is using" in refused("train", *arguments, "--resume")
    encode(own_clips / "val/left/new.mp4", drifting(5))
    assert "not those it began with" in refused("train", *arguments, "--resume")
    (own_clips / "val/left/new.mp4").unlink()
    (own_clips / "train/left/left-00.mp4").rename(own_clips / "train/right/left-00.mp4")
    assert "not those it began with" in refused("train", *arguments, "--resume")


def test_a_full_disk_leaves_the_last_good_state(unbroken, clips, tmp_path, monkeypatch):
    def no_room(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        at_step(patch, 3, lambda _: patch.setattr("os.fsync", no_room))
        assert "No space left" in refused("train", clips, "--out", tmp_path, *FLAGS, "--save-every", 0)
    assert run("train", clips, "--out", tmp_path, "--resume", "--json").json["resumed_from_step"] == 3
    assert weights(tmp_path) == weights(unbroken)


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_state(clips, tmp_path, monkeypatch):
    at_step(monkeypatch, 3, lambda train_step: train_step.model.head.bias.data.fill_(torch.nan))
    assert "lower --lr" in refused("train", clips, "--out", tmp_path, *FLAGS, "--save-every", 0)
    assert all(tensor.isfinite().all() for tensor in load_file(tmp_path / "state.safetensors").values())


@pytest.mark.parametrize(
    ("step", "advice"),
    [
        (0, "--batch-size 2"),
        (0, "--resume --batch-size 2 --size 16"),
        (7, "--resume --accumulate 2 --checkpointing --precision bf16"),
        (7, "--overwrite --frames 2"),
    ],
)
def test_the_advice_on_running_out_of_memory_can_be_followed(step, advice, clips, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        at_step(patch, step, lambda _: torch.empty(2**50))
        message = refused("train", clips, "--out", tmp_path, *FLAGS)
    assert all(flag in message for flag in advice.split() if flag[:2] == "--" and flag != "--precision")
    scores = run("train", clips, "--out", tmp_path, *FLAGS, *advice.split(), "--json").json
    assert scores["resumed_from_step"] == (5 if "accumulate" in advice else 0)


def test_a_video_that_goes_bad_in_mid_run_is_named_and_counts_for_nothing(own_clips, tmp_path, monkeypatch):
    victim = own_clips / "train/left/left-02.mp4"
    at_step(monkeypatch, 9, lambda _: victim.write_text("gone"))
    scores = run("train", own_clips, "--out", tmp_path / "run", *FLAGS, "--json").json
    assert [entry["video"] for entry in scores["unreadable"]] == [str(victim)]


def test_a_run_resumes_past_a_video_that_has_gone_bad(own_clips, tmp_path, monkeypatch):
    interrupted(monkeypatch, 1, own_clips, "--out", tmp_path / "run", *FLAGS)
    (own_clips / "train/left/left-02.mp4").write_text("gone")
    scores = run("train", own_clips, "--out", tmp_path / "run", "--resume", "--json").json
    assert (scores["resumed_from_step"], len(scores["unreadable"])) == (2, 1)


def test_a_newer_format_and_a_damaged_file_are_refused(unbroken, clips, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    (folder / "config.json").write_text(json.dumps({"format": 99}))
    assert "newer Kinema" in refused("train", clips, "--out", folder, "--resume")
    save_file({}, folder / "model.safetensors", {"kinema": json.dumps({"format": 99})})
    with pytest.raises(kinema.KinemaError, match="newer Kinema"):
        kinema.load(folder)
    (folder / "model.safetensors").write_bytes(weights(unbroken)[:50_000])
    assert "damaged" in refused("predict", folder, clips)
