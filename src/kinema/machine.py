"""What this machine, or the container in it, may use, and spreading work over it."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import psutil

Item = TypeVar("Item")
Result = TypeVar("Result")
CGROUP = Path("/sys/fs/cgroup")


def _cgroup_numbers(*names: str) -> list[int]:
    """The numbers in some control-group files; none where there is no such file or no limit."""
    try:
        numbers = [int(word) for name in names for word in (CGROUP / name).read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if all(number > 0 for number in numbers) else []


def cores() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _cgroup_numbers("cpu.max") or _cgroup_numbers("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(count, math.ceil(quota[0] / quota[1])) if quota else count


def memory() -> int:
    """Bytes that are free to be used."""
    limits = _cgroup_numbers("memory.max") + _cgroup_numbers("memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *limits])


def parallel_map(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int,
    ahead: int | None = None,
    initializer: Callable[[], None] | None = None,
    *,
    in_turns: bool = False,
) -> Iterator[Result]:
    """Results in order, with at most `ahead` under way.

    With `in_turns`, that many are made at a time, and nothing runs while the caller uses them.
    The workers are threads: decoding and resizing release the GIL, and threads need no
    `__main__` guard and share one cache of frames.
    """
    if workers == 0:
        yield from map(work, items)
        return
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(workers, "kinema", initializer)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= (ahead or 4 * workers):
                yield from [pending.popleft().result() for _ in range(len(pending) if in_turns else 1)]
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
