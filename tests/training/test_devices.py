"""The GPU path, which `make gpu` runs, and compilation."""

import json
import os
import platform
import subprocess

import psutil
import pytest
import torch

import kinema
from kinema.models import BUILT_IN
from support import KINEMA, TINY, refused, run

needs_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]


def saved(folder):
    return json.loads((folder / "config.json").read_text())["settings"]


@pytest.mark.parametrize("name", [pytest.param(name, marks=needs_gpu) for name in BUILT_IN])
def test_the_gpu_gives_the_cpus_logits(name, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model = kinema.create_model(name, 5, frames=4, size=64).eval()
    clips = torch.randn(2, 20 if name == "tdn_r50" else 4, 3, 64, 64)
    with torch.no_grad():
        expected = model(clips)
        assert (model.cuda()(clips.cuda()).cpu() - expected).abs().max() < 1e-3 * expected.abs().max()


@pytest.mark.parametrize(
    "flags",
    [
        "--device cpu",
        pytest.param("--device cpu --precision fp16", marks=pytest.mark.sweep),
        pytest.param("--device cpu --compile on", marks=pytest.mark.sweep),
        *(
            pytest.param(f"--device cuda --precision {flags}", marks=needs_gpu)
            for flags in (
                "bf16",
                "fp16",
                "bf16 --compile on",
                "bf16 --model geodeformer_xs",
                "bf16 --model tsm_r18",
            )
        ),
    ],
)
def test_training_lowers_the_loss(flags, clips, tmp_path):
    """It is held against a run that cannot learn, whose loss also moves from epoch to epoch."""

    def epoch_losses(folder, *more):
        common = [*TINY, "--init", "none", "--augment.mixup", 0.1, "--augment.still-only", 0]
        run("train", clips, "--out", folder, *common, "--validate-every", 99, *flags.split(), *more)
        lines = (folder / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line)["train_loss"] for line in lines]

    losses = epoch_losses(tmp_path, "--epochs", 16)
    frozen_losses = epoch_losses(tmp_path / "frozen", "--epochs", 3, "--lr", 1e-12)
    assert min(losses[-3:]) < 0.85 * min(frozen_losses)
    assert saved(tmp_path)["compile"] == ("on" if "compile" in flags else "off")


@pytest.mark.sweep
def test_a_machine_without_a_compiler_still_trains(clips, tmp_path):
    command = [*KINEMA, "train", clips, "--out", tmp_path / "run", *TINY, "--epochs", "1"]
    bare = {"CXX": str(tmp_path / "none"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    done = subprocess.run(
        [*command, "--compile", "on", "--device", "cpu"],
        env=os.environ | bare,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0
    assert "goes on without it" in done.stderr
    assert saved(tmp_path / "run")["compile"] == "off"


def test_a_device_that_is_not_there_is_refused(trained, clips, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no such device" in refused("evaluate", trained, clips, "--device", "cuda", code=2)


def test_a_containers_limits_are_respected(tmp_path, monkeypatch):
    from kinema import machine

    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000")
    assert machine.cores() == len(os.sched_getaffinity(0))
    (tmp_path / "cpu.max").write_text("50000 100000")
    (tmp_path / "memory.max").write_text("1000000")
    assert (machine.cores(), machine.memory()) == (1, 1_000_000)


def test_tensorboard_gets_each_epoch(clips, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run("train", clips, "--out", tmp_path, *TINY, "--epochs", 3, "--validate-every", 2, "--tensorboard")
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [[event.step for event in events.Scalars(tag)] for tag in ("train/loss", "val/top1")] == [
        [1, 2, 3],
        [2, 3],
    ]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_the_command_trains_in_the_same_process_without_glibcs_thread_cache(clips, tmp_path):
    command = [*KINEMA, "train", clips, "--out", tmp_path, *TINY, "--epochs", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stderr.readline()
        tunables = psutil.Process(process.pid).environ()["GLIBC_TUNABLES"]
        scores = json.loads(process.communicate()[0])
    assert "tcache_count=0" in tunables
    assert scores["videos"] == 9
