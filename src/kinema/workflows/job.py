"""A job for several processes: the private folder through which they talk to the launcher, and their work.

Files carry every message, since they need no port and behave alike on every system. A thread that waited
on a pipe would make Windows hang at the next import of a compiled library.
"""

import json
import logging
import os
import pickle
import pkgutil
import shutil
import signal
import sys
import textwrap
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import cloudpickle
import psutil

from kinema import progress
from kinema.errors import KinemaError, UsageError, first_line
from kinema.files import read_json, write_json

POLL_SECONDS = 0.1
_LONGEST_MESSAGE = 600


class Failure(NamedTuple):
    """The exception that ended a process. It has a traceback unless it was a KinemaError."""

    time: float
    message: str
    exit_code: int
    traceback: str


class Job:
    """The launcher calls `write` and reads what comes back, and each process calls `work`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rendezvous = folder / "rendezvous"
        self._header, self._arguments, self._result = folder / "job", folder / "arguments", folder / "result"
        self._stop, self._log = folder / "stop", folder / "log"
        self._log_position = 0

    def write(self, function: str, arguments: dict[str, Any]) -> None:
        """Stores the call. What the user's script defines is stored by value, so the script is not rerun."""
        header = {
            "function": function,
            "launcher": os.getpid(),
            "log_level": progress.log.getEffectiveLevel(),
            "relay_log": not progress.logs_to_terminal(),
        }
        write_json(self._header, header)
        self._log.touch()
        with self._arguments.open("wb") as file:
            pickler = cloudpickle.Pickler(file)  # one for all, so that what they share stays shared
            for name, value in arguments.items():
                try:
                    pickler.dump((name, value))
                except OSError:
                    raise
                except Exception as error:  # an object's own pickling may raise anything
                    raise _cannot_send(f"{name!r}", error) from error
            pickler.dump(None)

    def request_stop(self) -> None:
        """Asks every process to act as on SIGTERM, which on Windows no other process can send."""
        self._stop.touch()

    def relay_log(self) -> None:
        """Logs here the lines that the main process has logged since the last call."""
        with self._log.open("rb") as file:
            file.seek(self._log_position)
            lines = [line for line in file if line.endswith(b"\n")]
        for line in lines:
            self._log_position += len(line)
            progress.log.log(*json.loads(line))

    def result(self) -> Any:
        """Returns what the function returned in the main process."""
        return pickle.loads(self._result.read_bytes())

    def failure(self, rank: int) -> Failure | None:
        """Returns the exception that a process reported, if it did."""
        path = self.folder / f"failure-{rank}"
        return Failure(**read_json(path)) if path.exists() else None

    def work(self) -> NoReturn:
        """Calls the function, stores its result or its exception, and ends this process."""
        header, rank, status = read_json(self._header), int(os.environ["RANK"]), 0
        threading.Thread(target=self._watch, args=[header["launcher"]], daemon=True).start()
        if rank == 0:
            logger = logging.getLogger(progress.LOGGER_NAME)
            logger.setLevel(header["log_level"])
            if header["relay_log"]:
                logger.handlers = [_RelayHandler(self._log, encoding="utf-8")]
        try:
            result = pkgutil.resolve_name(header["function"])(**self._read_arguments())
            if rank == 0:
                self._result.write_bytes(cloudpickle.dumps(result))
        except BaseException as error:
            status = 1
            write_json(self.folder / f"failure-{rank}", _described(error, rank)._asdict())
        finally:
            with suppress(OSError):
                sys.stdout.flush()
        os._exit(status)  # an orderly exit can wait for ever on a process that has gone

    def _read_arguments(self) -> dict[str, Any]:
        with self._arguments.open("rb") as file:
            try:
                return dict(iter(pickle.Unpickler(file).load, None))
            except Exception as error:  # such as a class from a module that cannot be imported by its name
                raise _cannot_send("an argument", error) from error

    def _watch(self, launcher_pid: int) -> None:
        """Passes on a request to stop, and ends this process when the launcher has gone, however it went."""
        was_told = False
        with suppress(psutil.NoSuchProcess):
            launcher = psutil.Process(launcher_pid)
            while launcher.is_running() and launcher.status() != psutil.STATUS_ZOMBIE:
                if not was_told and self._stop.exists():
                    was_told = True
                    signal.raise_signal(signal.SIGTERM)
                time.sleep(POLL_SECONDS)
        shutil.rmtree(self.folder, ignore_errors=True)
        os._exit(1)


class _RelayHandler(logging.FileHandler):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps([record.levelno, record.getMessage()])


def _cannot_send(what: str, error: Exception) -> UsageError:
    return UsageError(
        f"{what} cannot be sent to other processes ({first_line(error)}); "
        "use devices=1, or start the script with torchrun"
    )


def _described(error: BaseException, rank: int) -> Failure:
    if isinstance(error, KinemaError):
        return Failure(time.time(), str(error), error.exit_code, "")
    # All its lines are kept, since NCCL gives the cause in the last.
    text = textwrap.shorten(f"{type(error).__name__}: {error}", _LONGEST_MESSAGE)
    return Failure(time.time(), f"process {rank} failed: {text}", 1, traceback.format_exc())
