"""`--devices N`: the same job in N processes on this machine, started and watched by torch's launcher.

They are fresh interpreters, so the caller's script is never imported again and needs no `__main__` guard.
This uses the process layer of torch.distributed.elastic without its agent, whose store would listen on
every network interface. The processes meet through a file and talk over loopback.
"""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from kinema import machine
from kinema.errors import KinemaError, UsageError
from kinema.training.interrupts import stop_requests
from kinema.workflows.job import POLL_SECONDS, Job

if TYPE_CHECKING:
    from torch.distributed.elastic.multiprocessing import PContext

_PROGRAM = "from kinema.cli.process import run_worker; run_worker()"
_GRACE_SECONDS = 2  # for the others to tidy up, once one process has failed


def started_by_launcher() -> bool:
    """Tells whether torchrun or `launch` started this process."""
    return "WORLD_SIZE" in os.environ and "RANK" in os.environ


def launch(function: str, arguments: dict[str, Any], count: int) -> Any:
    """Calls `module:function` in `count` new processes, and returns what it returns in the first.

    Each process gets its own copy of the arguments. If one fails, all are ended and a KinemaError says why.
    """
    with tempfile.TemporaryDirectory(prefix="kinema-") as folder, _launcher_silenced():
        job, statuses = Job(Path(folder)), dict[int, int]()
        job.write(function, arguments)
        processes = _processes(job, count, statuses)
        with stop_requests() as stop_requested:
            try:
                # Started from the main thread, the launcher would replace the signal handlers for good.
                with ThreadPoolExecutor(1) as other_thread:
                    other_thread.submit(processes.start).result()
                while processes.wait(0) is None:
                    if stop_requested():
                        job.request_stop()
                    job.relay_log()
                    time.sleep(POLL_SECONDS)
            finally:
                processes.close()
        job.relay_log()
        _raise_first_failure(job, statuses, stop_requested())
        return job.result()


def _processes(job: Job, count: int, statuses: dict[int, int]) -> "PContext":
    """Prepares the processes. `statuses` receives the exit status of each that ends by itself."""
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SubprocessContext

    class Processes(SubprocessContext):
        is_closed = False

        def close(self, death_sig: signal.Signals | None = None, timeout: int = 30) -> None:
            # The launcher's own SIGTERM would only ask for a save, which cannot be made without every
            # process, and on Windows it sends Ctrl-C to the whole console.
            if self.is_closed:
                return
            self.is_closed, deadline = True, time.monotonic() + _GRACE_SECONDS
            try:
                for rank, handler in self.subprocess_handlers.items():
                    with suppress(subprocess.TimeoutExpired):
                        statuses[rank] = handler.proc.wait(max(0, deadline - time.monotonic()))
            finally:
                for handler in self.subprocess_handlers.values():
                    handler.proc.kill()
                    handler.proc.wait()
                super().close(death_sig, timeout)

    loopback = _loopback_interface()
    shared = machine.child_environment() | {
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        machine.RENDEZVOUS_VARIABLE: str(job.rendezvous),
    }
    return Processes(
        name="kinema",
        entrypoint=sys.executable,
        args=dict.fromkeys(range(count), ("-P", "-c", _PROGRAM, str(job.folder))),
        envs={rank: shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(count)},
        logs_specs=DefaultLogsSpecs(str(job.folder)),
    )


def _loopback_interface() -> str:
    for name, addresses in psutil.net_if_addrs().items():
        if any(entry.address in ("127.0.0.1", "::1") for entry in addresses):
            return name
    raise KinemaError("several processes need a loopback interface, and this machine has none")


@contextmanager
def _launcher_silenced() -> Iterator[None]:
    """Drops the launcher's own account of a failure, in whose place one short error is raised."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    with ExitStack() as restore:
        for module in ("api", "redirects"):
            logger = logging.getLogger(f"torch.distributed.elastic.multiprocessing.{module}")
            logger.addFilter(drop)
            restore.callback(logger.removeFilter, drop)
        yield


def _raise_first_failure(job: Job, statuses: dict[int, int], was_stopped: bool) -> None:
    """Once one process has failed, the others fail for having lost it, so only the first cause is told."""
    failures = {rank: job.failure(rank) for rank, status in statuses.items() if status}
    reported = sorted(filter(None, failures.values()))
    silent = [rank for rank, failure in failures.items() if failure is None]
    if was_stopped and failures:
        reported = [failure for failure in reported if not failure.traceback]
        if not reported:
            raise KinemaError("interrupted")
    elif silent:
        raise KinemaError(
            f"process {silent[0]} {_how_it_ended(statuses[silent[0]])}, which ends the job; "
            "training goes on from its last save with --resume"
        )
    if reported:
        first = reported[0]
        error = (UsageError if first.exit_code == UsageError.exit_code else KinemaError)(first.message)
        raise error from (RuntimeError(f"in that process:\n{first.traceback}") if first.traceback else None)


def _how_it_ended(status: int) -> str:
    names = {-number: number.name for number in signal.Signals}
    return f"was killed by {names[status]}" if status in names else f"failed with exit status {status}"
