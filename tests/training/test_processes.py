"""Real processes, over gloo on this machine's loopback."""

import json
import socket
import subprocess
import sys
import time

import psutil
import pytest
import torch
from safetensors.torch import load_file

from support import KINEMA, TINY, run

# Without the mixing of scenes, which stays within each process's share.
FLAGS = [*TINY, "--batch-size", "5", "--optimizer", "sgd", "--lr", "0.03", "--augment.scene-swap", "0"]
FLAGS += ["--augment.still-only", "0", "--ghost.probability", "0.7", "--epochs", "2", "--threads", "1"]


@pytest.fixture(scope="module")
def alone(clips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    run("train", clips, "--out", folder, *FLAGS)
    return folder


def assert_same_run(one, other):
    torch.testing.assert_close(
        *(load_file(folder / "model.safetensors") for folder in (one, other)), atol=2e-5, rtol=0
    )
    scores = [json.loads((folder / "scores.json").read_text()) for folder in (one, other)]
    assert (scores[0]["videos"], scores[0]["ece"]) == (
        scores[1]["videos"],
        pytest.approx(scores[1]["ece"], abs=1e-4),
    )


def test_two_processes_take_the_same_steps_and_score_each_video_once(alone, clips, tmp_path):
    run("train", clips, "--out", tmp_path, *FLAGS, "--devices", 2)
    assert_same_run(alone, tmp_path)
    one, two = (
        run("evaluate", alone, clips, "--precision", "fp32", "--devices", n, "--json").json for n in (1, 2)
    )
    assert (two["videos"], two["per_class"], two["ece"]) == (
        9,
        one["per_class"],
        pytest.approx(one["ece"], abs=1e-6),
    )


@pytest.mark.sweep
def test_with_batch_norm_the_number_of_processes_changes_the_weights(clips, tmp_path):
    flags = [*FLAGS, "--model", "tsm_r18", "--init", "none", "--dropout", "0", "--epochs", "1"]
    for count in (1, 2):
        run("train", clips, "--out", tmp_path / str(count), *flags, "--devices", count)
    one, two = (load_file(tmp_path / name / "model.safetensors") for name in "12")
    assert max((one[name] - two[name]).abs().max() for name in one if name.endswith("weight")) > 1e-3


@pytest.mark.sweep
def test_two_nodes_under_torchrun(alone, clips, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    job = ["-m", "kinema", "train", clips, "--out", tmp_path, *FLAGS, "--json"]
    nodes = [
        subprocess.Popen([*torchrun, f"--node-rank={n}", *job], stdout=subprocess.PIPE, text=True)
        for n in (0, 1)
    ]
    try:
        leader, other = (node.communicate(timeout=240)[0] for node in nodes)
    finally:
        for node in nodes:
            node.terminate()
    assert (json.loads(leader)["videos"], other) == (9, "")
    assert_same_run(alone, tmp_path)


def started(clips, folder, *flags):
    """A job of two processes, once it has saved for the first time."""
    command = [*KINEMA, "train", clips, "--out", folder, *FLAGS, "--devices", "2", "--save-every", "0"]
    job = subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    while job.poll() is None and not (folder / "state.safetensors").exists():
        time.sleep(0.005)
    return job


@pytest.mark.parametrize("victim", ["worker", pytest.param("job", marks=pytest.mark.sweep)])
def test_a_killed_process_ends_the_job_and_another_count_resumes_it(victim, alone, clips, tmp_path):
    job = started(clips, tmp_path)
    workers = psutil.Process(job.pid).children()
    workers[1].kill() if victim == "worker" else job.terminate()
    error = job.communicate(timeout=120)[1]
    assert job.returncode == 1
    assert ("killed by SIGKILL" if victim == "worker" else "stopped and saved") in error
    assert "Traceback" not in error
    assert not any(worker.is_running() for worker in workers)
    assert run("train", clips, "--out", tmp_path, "--resume", "--json").json["resumed_from_step"] > 0
    assert_same_run(alone, tmp_path)


@pytest.mark.sweep
def test_a_file_that_fails_late_in_one_process_stalls_none(own_clips, tmp_path):
    job = started(own_clips, tmp_path / "run", "--epochs", "8", "--json")
    while job.poll() is None and len(_epochs(tmp_path / "run")) < 4:
        time.sleep(0.005)
    (own_clips / "train/left/left-03.mp4").write_text("gone")
    scores = json.loads(job.communicate(timeout=240)[0])
    assert [entry["video"] for entry in scores["unreadable"]] == [str(own_clips / "train/left/left-03.mp4")]


def _epochs(folder):
    return (folder / "metrics.jsonl").read_text().splitlines() if (folder / "metrics.jsonl").exists() else []


@pytest.mark.sweep
def test_a_script_needs_no_main_guard_where_processes_are_spawned(clips, tmp_path):
    (tmp_path / "script.py").write_text(
        "import multiprocessing, kinema\n"
        "multiprocessing.set_start_method('spawn')\n"
        "print('begins')\n"
        f"print(kinema.train({str(clips)!r}, out='run', model='mvitv2_xs', size=32, "
        "epochs=1, workers=2, devices=2).classes)\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == ["begins", "['grow', 'left', 'right']"]
