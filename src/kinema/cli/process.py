"""The one place where Kinema sets up a process of its own: the command's, or one that `--devices` starts."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from kinema import allocator, progress


def set_up(*, trains: bool) -> None:
    """Makes the changes that last as long as the process. One that trains is first started again."""
    if trains:
        allocator.restart_without_thread_cache()
    allocator.keep_freed_memory()
    atexit.register(gc.freeze)  # else Python sifts all of torch's objects on the way out


@contextmanager
def text_output() -> Iterator[None]:
    """Sends the log to standard error, and escapes the characters that a stream's encoding lacks."""
    logger = logging.getLogger(progress.LOGGER_NAME)
    with ExitStack() as restore:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper) and stream.errors != "backslashreplace":
                restore.callback(_restore_errors, stream, stream.errors)
                stream.reconfigure(errors="backslashreplace")
        restore.callback(setattr, logger, "propagate", logger.propagate)
        restore.callback(logger.setLevel, logger.level)
        restore.callback(logger.removeHandler, progress.stderr_handler)
        logger.propagate = False
        logger.setLevel(progress.log.getEffectiveLevel())
        logger.addHandler(progress.stderr_handler)
        yield


def _restore_errors(stream: io.TextIOWrapper, errors: str | None) -> None:
    with suppress(OSError):  # this flushes the stream, whose reader may have gone
        stream.reconfigure(errors=errors)


def run_worker() -> None:
    """Runs one of the processes that `--devices` starts. Its one argument is the job's folder."""
    set_up(trains=True)
    from kinema.workflows.job import Job

    with text_output():
        Job(Path(sys.argv[1])).work()
