"""Notes and progress on standard error: bars on a terminal, plain lines elsewhere.

`logging.getLogger("kinema").setLevel("WARNING")` leaves only the warnings.
"""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 20


def printable(text: str) -> str:
    """Users' text without the control codes that a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


class _ToCurrentStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr, flush=True)


log = logging.getLogger("kinema")
log.addHandler(_ToCurrentStderr())
log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
_bar_is_showing = False


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def task(title: str, total: int, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each piece of work."""
    if _bar_is_showing or not total or not log.isEnabledFor(logging.INFO):
        yield lambda: None
    elif sys.stderr.isatty():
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
