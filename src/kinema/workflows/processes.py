"""`--devices N`: the same job in N processes on this machine, as torchrun would start them.

They are fresh interpreters that run this module, so the caller's script is never imported again and
needs no `__main__` guard.
"""

import json
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

from kinema.errors import KinemaError, UsageError
from kinema.training.interrupts import stop_requests

_GRACE_SECONDS = 2  # for the others to say what went wrong, once one process has failed


def started_by_launcher() -> bool:
    return "WORLD_SIZE" in os.environ and "RANK" in os.environ


def launch(function: str, arguments: dict[str, Any], count: int) -> Any:
    """Calls `module:function` in each process and returns the leader's result."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    with tempfile.TemporaryDirectory() as folder, stop_requests() as stop_requested:
        Path(folder, "job").write_text(json.dumps([function, arguments], default=os.fspath))
        workers = []
        try:
            for rank in range(count):
                own = {
                    name: str(value) for name, value in (shared | {"RANK": rank, "LOCAL_RANK": rank}).items()
                }
                command = [sys.executable, "-P", "-m", __name__, folder]
                # In a session of their own, Ctrl-C reaches them only as the one SIGTERM sent below.
                workers.append(
                    subprocess.Popen(
                        command, env=os.environ | own, stdin=subprocess.PIPE, start_new_session=True
                    )
                )
            told = False
            while (codes := [worker.poll() for worker in workers]).count(None) and not any(codes):
                if stop_requested() and not told:
                    told = True
                    for worker in workers:
                        worker.terminate()
                time.sleep(0.1)
            time.sleep(_GRACE_SECONDS if None in codes else 0)
        finally:
            for worker in workers:
                worker.kill()
                worker.communicate()
        return _outcome(Path(folder), codes)


def _outcome(folder: Path, codes: list[int | None]) -> Any:
    if not any(codes):
        return json.loads((folder / "result").read_text())
    for report in sorted(folder.glob("error-*")):
        message, exit_code = json.loads(report.read_text())
        raise (UsageError if exit_code == UsageError.exit_code else KinemaError)(message)
    code, rank = min((code, rank) for rank, code in enumerate(codes) if code)
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"failed with exit status {code}"
    raise KinemaError(
        f"process {rank} {how}, which ends the job; training goes on from its last save with --resume"
    )


def _end_with_parent() -> None:
    os.read(0, 1)  # returns when the parent's end of the pipe closes, however it died
    os._exit(1)


def _work(folder: Path) -> int:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    function, arguments = json.loads((folder / "job").read_text())
    try:
        result = pkgutil.resolve_name(function)(**arguments)
    except KinemaError as error:
        (folder / f"error-{os.environ['RANK']}").write_text(json.dumps([str(error), error.exit_code]))
        return 1
    except RuntimeError as error:
        if "gloo" not in str(error).lower() and "nccl" not in str(error).lower():
            raise
        return 1  # another process has gone, and the parent will say which
    if os.environ["RANK"] == "0":
        (folder / "result").write_text(json.dumps(result))
    return 0


if __name__ == "__main__":
    os._exit(_work(Path(sys.argv[1])))
