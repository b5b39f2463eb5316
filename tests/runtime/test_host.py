"""The library leaves its host alone, and the command sets up its own process."""

import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

import kinema
from kinema import allocator
from kinema.cli.process import text_output
from kinema.config.machine import MachineSettings
from kinema.progress import log
from kinema.runtime import Runtime
from support import KINEMA

SMALL = {"model": "mvitv2_xs", "size": 32, "frames": 4, "batch_size": 4, "precision": "fp32", "device": "cpu"}


def python(program, **environment):
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)


def changes_made_by(*uses):
    command = [sys.executable, Path(__file__).with_name("snapshots.py"), *uses]
    changes = json.loads(subprocess.check_output(command).splitlines()[-1])
    assert list(changes) == list(uses)
    return {use: changed for use, changed in changes.items() if changed}


def test_importing_loading_predicting_and_training_leave_the_process_as_it_was(trained, clips, tmp_path):
    control = "import random, torch; random.random(); torch.set_num_threads(2)"
    assert changes_made_by(
        "import kinema; [getattr(kinema, name) for name in kinema.__all__]",
        "from kinema.allocator import keeping_freed_memory\n"
        "with keeping_freed_memory(): assert not maps_large_blocks()",
        f"model = kinema.load({str(trained)!r}, threads=1, workers=2)",
        f"model.predict({str(clips / 'val/left/left-00.mp4')!r})",
        f"kinema.train({str(clips)!r}, {str(tmp_path)!r}, epochs=1, threads=1, workers=2, **{SMALL})",
        "from kinema.cli import main; main(['train', '--no-such-flag'])",
        control,
    ) == {control: ["threads", "Python's generator"]}


@pytest.mark.sweep
def test_starting_processes_leaves_the_process_as_it_was():
    launch = "from kinema.workflows.processes import launch; launch('builtins:dict', {}, 2)"
    assert changes_made_by(launch) == {}


@pytest.fixture
def mallopt(monkeypatch):
    """The parameters as they were last set, on a stand-in for glibc."""
    if (real := allocator._glibc()) is None:
        pytest.skip("needs glibc")
    values = {}
    libc = SimpleNamespace(mallopt=values.__setitem__, malloc_trim=lambda pad: None, strtoul=real.strtoul)
    monkeypatch.setattr(allocator, "_glibc", lambda: libc)
    monkeypatch.setattr(allocator, "_users", 0)
    for name in ("GLIBC_TUNABLES", "MALLOC_MMAP_MAX_", "MALLOC_TRIM_THRESHOLD_"):
        monkeypatch.delenv(name, raising=False)
    return values


def test_the_allocator_is_restored_after_the_last_training_even_one_that_fails(mallopt):
    runtime = Runtime.choose(MachineSettings(device="cpu"))
    assert mallopt == {}
    with pytest.raises(ZeroDivisionError), runtime.training():
        with runtime.training():
            pass
        assert mallopt == {-4: 0, -1: -1, 1: 0}
        raise ZeroDivisionError
    assert mallopt == {-4: 65536, -1: 131072, 1: 128}


def test_the_allocator_goes_back_to_the_environments_values(mallopt, monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_MAX_", "100")
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "5")
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.trim_threshold=0x1000:glibc.malloc.mxfast=0")
    with allocator.keeping_freed_memory():
        pass
    assert mallopt == {-4: 100, -1: 4096, 1: 0}


def test_threads_that_draw_take_turns_and_get_their_own_numbers():
    runtime = Runtime.choose(MachineSettings(device="cpu"))
    both_ready, order = threading.Barrier(2), []

    def draws(first_seed, wait=both_ready.wait):
        wait()
        found = []
        with runtime.own_randomness():
            for seed in range(first_seed, first_seed + 50):
                runtime.seed(seed)
                order.append(first_seed)
                found += [torch.rand(20_000).sum().item() for _ in range(3)]
        return found

    before = torch.get_rng_state()
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(draws, [0, 100]))
    assert order not in (sorted(order), sorted(order, reverse=True))
    assert together == [draws(seed, wait=lambda: None) for seed in (0, 100)]
    assert torch.equal(torch.get_rng_state(), before)


def test_two_trainings_in_threads_give_what_they_give_alone(clips, tmp_path):
    def weights(name, seed):
        kinema.train(clips, tmp_path / name, **SMALL, epochs=1, dropout=0.5, seed=seed, threads=1)
        return load_file(tmp_path / name / "model.safetensors")

    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(weights, "ab", [1, 2]))
    torch.testing.assert_close(together, list(map(weights, "cd", [1, 2])), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("set_up", "out", "err"),
    [
        ("", "", "note\nwarning: odd \\x1b\n"),
        ("logging.getLogger('kinema').setLevel('WARNING')", "", "warning: odd \\x1b\n"),
        ("logging.basicConfig(stream=sys.stdout)", "INFO:kinema:note\nWARNING:kinema:odd \\x1b\n", ""),
        ("logging.basicConfig(format='%(message)s!')", "", "note!\nodd \\x1b!\n"),
        ("logging.basicConfig(level='ERROR')", "", ""),
        (
            "logging.getLogger('kinema').addHandler(logging.StreamHandler(sys.stdout))",
            "note\nodd \\x1b\n",
            "",
        ),
        ("logging.disable()", "", ""),
    ],
)
def test_each_line_goes_once_to_where_the_program_wants_it(set_up, out, err):
    lines = "log.debug('detail'); log.info('note'); log.warning('odd \\x1b')"
    done = python(f"import logging, sys; from kinema.progress import log\n{set_up}\n{lines}")
    assert (done.stdout, done.stderr) == (out, err)


def test_the_command_prints_its_lines_itself_whatever_handlers_there_are(caplog, capsys):
    with text_output():
        log.info("inside")
    log.info("outside")
    assert (capsys.readouterr().err, caplog.messages) == ("inside\n", ["outside"])


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "cp932"])
def test_the_command_writes_to_a_pipe_of_any_encoding(encoding):
    narrow = os.environ | {"PYTHONIOENCODING": encoding}
    assert b"--epochs" in subprocess.check_output([*KINEMA, "train", "--help"], env=narrow)
    program = "from kinema.cli.process import text_output\nwith text_output(): print('a\\u0939')"
    assert python(program, PYTHONIOENCODING=encoding).stdout == "a\\u0939\n"
