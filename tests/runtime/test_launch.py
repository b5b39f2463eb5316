"""The launcher of `--devices`, on small functions in real processes."""

import ipaddress
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from kinema.errors import KinemaError, UsageError
from kinema.workflows.processes import launch

JOBS = """
import os, pathlib, psutil, signal, time
from kinema.errors import KinemaError, UsageError
from kinema.progress import log
from kinema.training.interrupts import stop_requests

RANK = int(os.environ["RANK"])

def end(how):
    peer = pathlib.Path(__file__).with_name("peer")
    if RANK == 1:
        peer.symlink_to(str(os.getpid()))
    else:  # it hangs, or it loses its peer as it would in a collective operation
        while how == "exit" or not peer.is_symlink() or psutil.pid_exists(int(os.readlink(peer))):
            time.sleep(0.02)
        raise RuntimeError("gloo: Connection closed by peer")
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "exit":
        os._exit(3)
    raise UsageError("bad setting") if how == "usage" else RuntimeError("NCCL error\\nLast error:\\nno shm")

def speak():
    log.info(f"note from {RANK}")
    log.warning(f"warning from {RANK}")

def wait(folder, saves):
    def idle(stop_requested):
        pathlib.Path(folder, str(os.getpid())).touch()
        while not stop_requested():
            time.sleep(0.02)
    if not saves:
        idle(lambda: False)
    with stop_requests() as stop_requested:
        idle(stop_requested)
    raise KinemaError("stopped and saved")

def listening():
    from kinema import allocator
    from kinema.config.machine import MachineSettings
    from kinema.runtime import Runtime
    runtime = Runtime.choose(MachineSettings(device="cpu"), shared=True)
    sockets = [c for p in (psutil.Process(), psutil.Process().parent()) for c in p.net_connections()]
    own = [c.laddr.ip for c in sockets if c.status == "LISTEN"]
    return runtime.gather((own, allocator._users, os.environ.get("GLIBC_TUNABLES", "")))

def use(model, pairs, same_pairs, callback):
    return callback(model(len(pairs))), pairs is same_pairs
"""


@pytest.fixture(autouse=True)
def jobs(tmp_path, monkeypatch):
    (tmp_path / "jobs.py").write_text(JOBS)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize(
    ("how", "kind", "message"),
    [
        ("nccl", KinemaError, "process 1 failed: RuntimeError: NCCL error Last error: no shm"),
        ("usage", UsageError, "bad setting"),
        ("kill", KinemaError, "process 1 was killed by SIGKILL"),
        ("exit", KinemaError, "process 1 failed with exit status 3"),
    ],
)
def test_the_first_cause_of_a_failure_arrives_as_one_error(how, kind, message, capfd):
    before = psutil.Process().children()
    with pytest.raises(kind, match=f"^{message}") as raised:
        launch("jobs:end", {"how": how}, 2)
    assert ("jobs.py" in str(raised.value.__cause__)) == (how == "nccl")
    assert psutil.Process().children() == before
    assert capfd.readouterr().err == ""


def test_the_first_process_logs_through_the_callers_logger_from_any_thread(caplog):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(launch, "jobs:speak", {}, 2).result()
    assert caplog.messages == ["note from 0", "warning from 0"]
    caplog.clear()
    with caplog.at_level(logging.WARNING, "kinema"):
        launch("jobs:speak", {}, 2)
    assert caplog.messages == ["warning from 0"]


def test_the_processes_listen_on_loopback_only_and_are_set_up_like_the_command():
    found = launch("jobs:listening", {}, 2)
    assert len(found) == 2
    for addresses, allocator_users, tunables in found:
        assert addresses
        assert all(ipaddress.ip_address(address).is_loopback for address in addresses)
        assert allocator_users == 1
        assert "tcache_count=0" in tunables or sys.platform != "linux"


def test_a_scripts_own_classes_and_functions_arrive_without_running_it_again(tmp_path):
    (tmp_path / "script.py").write_text(
        "from pathlib import Path\n"
        "from kinema.workflows.processes import launch\n"
        "print('begins')\n"
        "class Double:\n"
        "    def __call__(self, x): return 2 * x\n"
        "pairs, offset = [(Path('a.mp4'), 'left'), ('b.mp4', 'right')], 10\n"
        "given = dict(model=Double(), pairs=pairs, same_pairs=pairs, callback=lambda x: x + offset)\n"
        "print(launch('jobs:use', given, 2))\n"
    )
    lines = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True).splitlines()
    assert lines == ["begins", "(14, True)"]


def test_an_argument_that_cannot_be_sent_is_named():
    with pytest.raises(UsageError, match=r"^'callbacks' cannot be sent to other processes .*lock"):
        launch("jobs:use", {"pairs": [], "callbacks": [threading.Lock()]}, 2)


def test_an_argument_that_cannot_be_received_gets_a_short_error():
    class FromNowhere:
        def __reduce__(self):
            return __import__, ("no_such_module",)

    with pytest.raises(UsageError, match=r"cannot be sent to other processes .*no_such_module"):
        launch("jobs:use", {"model": FromNowhere()}, 2)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("number", "saves", "said"),
    [
        (signal.SIGKILL, True, ""),
        pytest.param(signal.SIGINT, True, "stopped and saved", marks=pytest.mark.sweep),
        pytest.param(signal.SIGTERM, False, "interrupted", marks=pytest.mark.sweep),
    ],
)
def test_a_signal_to_the_launcher_leaves_no_process_or_file_behind(number, saves, said, tmp_path):
    pids, scratch = tmp_path / "pids", tmp_path / "scratch"
    pids.mkdir()
    scratch.mkdir()
    program = (
        "from kinema.workflows.processes import launch\n"
        f"try: launch('jobs:wait', dict(folder='pids', saves={saves}), 2)\n"
        "except Exception as error: print(error, end='')"
    )
    environment = os.environ | {"TMPDIR": str(scratch)}
    command = [sys.executable, "-c", program]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as parent:
        while parent.poll() is None and len(list(pids.iterdir())) < 2:
            time.sleep(0.02)
        workers = [psutil.Process(int(path.name)) for path in pids.iterdir()]
        parent.send_signal(number)
        assert parent.communicate(timeout=60)[0] == said  # the pipe closes when the last process ends
    psutil.wait_procs(workers, 1)
    assert list(map(has_ended, workers)) == [True, True]
    assert list(scratch.glob("kinema-*")) == []
