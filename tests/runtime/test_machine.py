"""The cores and memory that a process finds, on made-up cgroup trees, and how far workers read ahead."""

import os
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kinema import machine
from kinema.config.machine import MachineSettings

GB = 10**9


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """A machine of 64 cores and 500 GB. The function lays out its cgroups."""
    top = tmp_path.resolve() / "cgroup"
    monkeypatch.setattr(machine, "CGROUP", top)
    monkeypatch.setattr(machine, "PROC", tmp_path / "proc")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=500 * GB))

    def lay_out(membership, files, branches=()):
        mounts = "".join(f"37 36 0:33 {root} {top / name} rw - cgroup cgroup rw\n" for name, root in branches)
        for name, text in (files | {"../proc/cgroup": membership, "../proc/mountinfo": mounts}).items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{text}".strip() + "\n" * bool(text))
        return machine.cores(), machine.memory()

    return lay_out


def test_without_cgroups_the_whole_machine_is_there(cgroups):
    assert (machine.cores(), machine.memory()) == (64, 500 * GB)


def test_the_tightest_ancestor_binds_in_version_2_less_what_it_uses(cgroups):
    files = {
        "slurm/cpu.max": "1600000 100000",
        "slurm/job/cpu.max": "250000 100000",
        "slurm/job/step/cpu.max": "max 100000",
        "slurm/other/cpu.max": "100000 100000",
        "slurm/job/memory.max": 16 * GB,
        "slurm/job/memory.current": 15 * GB,
        "slurm/job/memory.stat": f"anon {6 * GB}\nactive_file {4 * GB}\ninactive_file {5 * GB}",
        "slurm/job/step/memory.max": 12 * GB,
        "slurm/job/step/memory.high": "max",
        "slurm/job/step/memory.current": GB,
    }
    assert cgroups("0::/slurm/job/step", files) == (3, 10 * GB)


def test_the_tightest_ancestor_binds_in_version_1_less_what_it_uses(cgroups):
    files = {
        "cpu/job/cpu.cfs_quota_us": 400000,
        "cpu/job/cpu.cfs_period_us": 100000,
        "cpu/job/step/cpu.cfs_quota_us": -1,
        "cpu/job/step/cpu.cfs_period_us": 100000,
        "memory/uid/memory.limit_in_bytes": 8 * GB,
        "memory/uid/memory.usage_in_bytes": 5 * GB,
        "memory/uid/memory.stat": f"inactive_file 0\ntotal_inactive_file {2 * GB}",
        "memory/uid/task/memory.limit_in_bytes": 9223372036854771712,
    }
    assert cgroups("4:memory:/uid/task\n2:cpu,cpuacct:/job/step\n0::/", files) == (4, 5 * GB)


def test_a_container_that_sees_only_its_own_branch(cgroups):
    files = {"memory/memory.limit_in_bytes": 8 * GB, "memory/inner/memory.limit_in_bytes": 2 * GB}
    assert cgroups("4:memory:/docker/abc/inner", files, [("memory", "/docker/abc")]) == (64, 2 * GB)


def test_a_group_over_its_soft_limit_has_no_memory_left(cgroups):
    assert cgroups("0::/job", {"job/memory.high": GB, "job/memory.current": 2 * GB}) == (64, 0)


def test_processes_divide_the_cores_and_given_counts_stand(cgroups, monkeypatch):
    def chosen(**given):
        parallelism = machine.Parallelism.choose(MachineSettings(**given))
        return parallelism.threads, parallelism.workers

    monkeypatch.setenv("OMP_NUM_THREADS", "48")
    assert chosen() == (48, 32)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    assert chosen() == (8, 8)
    assert chosen(threads=20, workers=0) == (20, 0)


def test_choosing_threads_imports_no_torch():
    script = (
        "import sys; from kinema import machine; from kinema.config.machine import MachineSettings\n"
        "print(machine.Parallelism.choose(MachineSettings(threads=3)).threads, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["3", "False"]


@given(st.integers(1, 4), st.integers(1, 40), st.integers(2**20, 2**30), st.booleans())
def test_reading_ahead_keeps_the_order_and_stays_within_its_bytes(workers, batch, item_bytes, on_cpu):
    taken = []
    items = (taken.append(number) or number for number in range(150))
    results = machine.Parallelism(1, workers).map(str, items, batch, item_bytes=item_bytes, on_cpu=on_cpu)
    for used, result in enumerate(results):
        assert result == str(used)
        assert (len(taken) - used) * item_bytes <= max(machine.READ_AHEAD_BYTES, item_bytes)
    assert used == 149
