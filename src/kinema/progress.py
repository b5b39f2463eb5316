"""Notes and progress on standard error: bars on a terminal, plain lines elsewhere.

`logging.getLogger("kinema").setLevel("WARNING")` leaves only the warnings. In a program that has set up
logging handlers, the lines go to those instead. No logger is configured here.
"""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from importlib.util import find_spec
from typing import TypeVar

Item = TypeVar("Item")
LOGGER_NAME = "kinema"
SECONDS_BETWEEN_LINES = 20
_is_silenced = ContextVar("is_silenced", default=False)


def printable(text: str) -> str:
    """Escapes the control codes in users' text, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


class _StderrHandler(logging.Handler):
    """Writes to whatever `sys.stderr` is at the moment, since a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr, flush=True)


class _Log(logging.Logger):
    """Passes records to the `kinema` logger, and supplies a level and a handler where that has none.

    It stands outside the tree of loggers, which belongs to the program that imports Kinema.
    """

    def getEffectiveLevel(self) -> int:
        if level := logging.getLogger(self.name).level:
            return level
        if os.environ.get("RANK", "0") != "0":  # of many processes, only the first speaks
            return logging.ERROR
        # WARNING is the root's level when nobody has chosen one, and progress shows by default.
        return logging.INFO if logging.root.level == logging.WARNING else logging.root.level

    def isEnabledFor(self, level: int) -> bool:
        is_off = (
            _is_silenced.get()
            or logging.getLogger(self.name).disabled
            or level <= logging.root.manager.disable
        )
        return not is_off and level >= self.getEffectiveLevel()

    def handle(self, record: logging.LogRecord) -> None:
        record.msg, record.args = printable(record.getMessage()), ()
        logger = logging.getLogger(self.name)
        if logger.hasHandlers():
            logger.handle(record)
        elif logger.filter(record):
            stderr_handler.handle(record)


stderr_handler = _StderrHandler()
log = _Log(LOGGER_NAME)
_bar_is_showing = False


@contextmanager
def silenced() -> Iterator[None]:
    """Keeps this thread's notes and progress back within the block."""
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def logs_to_terminal() -> bool:
    """Tells whether the lines go straight to a terminal, and not to a pipe or the program's own handlers."""
    logger = logging.getLogger(LOGGER_NAME)
    return sys.stderr.isatty() and (stderr_handler in logger.handlers or not logger.hasHandlers())


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def task(title: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each piece of work."""
    if _bar_is_showing or not total or not log.isEnabledFor(logging.INFO):
        yield lambda: None
    elif sys.stderr.isatty() and find_spec("rich"):  # kinema-runtime does without it
        with _bar(title, total, done) as advance:
            yield advance
    else:
        yield _plain_lines(title, total, done)


def track(items: Iterable[Item], title: str, total: int) -> Iterator[Item]:
    with task(title, total) as advance:
        for item in items:
            yield item
            advance()


@contextmanager
def _bar(title: str, total: int, done: int) -> Iterator[Callable[[], None]]:
    from rich import progress
    from rich.console import Console

    global _bar_is_showing
    columns = title, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()
    console = Console(stderr=True)
    # Rich would otherwise move results that are printed meanwhile from a pipe onto the terminal.
    with progress.Progress(
        *columns,
        "left",
        console=console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=sys.stdout.isatty(),
    ) as bar:
        job = bar.add_task(title, total=total, completed=done)
        _bar_is_showing = True
        try:
            yield lambda: bar.advance(job)
        finally:
            _bar_is_showing = False


def _plain_lines(title: str, total: int, first: int) -> Callable[[], None]:
    started = last_line = time.monotonic()
    done = first

    def advance() -> None:
        nonlocal done, last_line
        done, now = done + 1, time.monotonic()
        if now - last_line >= SECONDS_BETWEEN_LINES:
            last_line = now
            left = (now - started) / (done - first) * max(0, total - done)
            log.info(f"{title}: {done}/{total}, {clock(left)} left")

    return advance
