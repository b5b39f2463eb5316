"""The cores and memory that this process may use, and spreading work over them. Needs no torch."""

import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, TypeVar

import psutil

if TYPE_CHECKING:
    from kinema.config.machine import MachineSettings

Item = TypeVar("Item")
Result = TypeVar("Result")
CGROUP = Path("/sys/fs/cgroup")
PROC = Path("/proc/self")
READ_AHEAD_BYTES = 512 * 2**20
RENDEZVOUS_VARIABLE = "KINEMA_RENDEZVOUS"  # names the file through which the processes of `--devices` meet
_MOST_WORKERS = 32


def cores() -> int:
    """Counts the cores that this process may use, within the quotas of its container or job."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups("cpu"):
        quota = _limits(group, "cpu.max") or _limits(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:
            counts.append(math.ceil(quota[0] / quota[1]))
    return min(counts)


def memory() -> int:
    """Returns the bytes that this process may still take, within the limits of its container or job."""
    free = [psutil.virtual_memory().available]
    for group in _control_groups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            free += [limit - _memory_in_use(group) for limit in _limits(group, name)]
    return max(0, min(free))


def local_processes() -> int:
    """Counts the processes of this job that share the machine, as torchrun and `--devices` report them."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def child_environment() -> dict[str, str]:
    """Returns an environment in which a new interpreter finds the modules that this one finds."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def _control_groups(controller: str) -> list[Path]:
    """Lists the folders of this process's cgroup and its ancestors, all of whose limits bind it."""
    memberships = [line.split(":", 2) for line in _read(PROC / "cgroup").splitlines()]
    paths = {name: path for _, names, path in memberships for name in names.split(",")}
    mounted = {fields[4]: fields[3] for fields in map(str.split, _read(PROC / "mountinfo").splitlines())}
    groups = []
    for name in ("", controller):  # version 2 has one hierarchy, and version 1 has one for each controller
        top = (CGROUP / name).resolve()
        # A container is often shown only its own branch of the hierarchy.
        own, branch = PurePosixPath(paths.get(name, "/")), mounted.get(str(top), "/")
        is_visible = own.is_relative_to(branch) and ".." not in own.parts
        parts = own.relative_to(branch).parts if is_visible else ()
        groups += [top.joinpath(*parts[:depth]) for depth in range(len(parts) + 1)]
    return groups


def _memory_in_use(group: Path) -> int:
    """Leaves out cached files, which the kernel drops before it enforces a limit."""
    used = _read(group / "memory.current") or _read(group / "memory.usage_in_bytes") or 0
    stats = dict(line.split() for line in _read(group / "memory.stat").splitlines())
    cached = [stats.get(f"total_{name}", stats.get(name, 0)) for name in ("active_file", "inactive_file")]
    return max(0, int(used) - sum(map(int, cached)))


def _limits(group: Path, *names: str) -> list[int]:
    """Reads the numbers in a cgroup's files. There are none where it says `max` or -1, for no limit."""
    words = [word for name in names for word in _read(group / name).split()]
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


@dataclass(frozen=True)
class Parallelism:
    """How many threads run the model's arithmetic, and how many workers read video for it."""

    threads: int
    workers: int

    @classmethod
    def choose(cls, wanted: "MachineSettings", most_threads: int | None = None) -> "Parallelism":
        """Fills in what the settings leave open, from this process's fraction of the cores.

        `most_threads` caps the default number of threads. Without it the cap is OMP_NUM_THREADS or the
        number of physical cores, as in torch.
        """
        own_cores = max(1, cores() // local_processes())
        return cls(
            wanted.threads or min(own_cores, most_threads or _usual_threads()),
            min(own_cores, _MOST_WORKERS) if wanted.workers is None else wanted.workers,
        )

    def map(
        self,
        work: Callable[[Item], Result],
        items: Iterable[Item],
        batch: int,
        *,
        item_bytes: int = 0,
        on_cpu: bool = True,
        initializer: Callable[[], None] | None = None,
    ) -> Iterator[Result]:
        """Runs `work` over the items on the workers, in order, for a model that takes `batch` at a time.

        A GPU gets a few batches read ahead. A CPU's arithmetic needs every core, and reading beside it
        would only make its threads wait for each other, so there the two take turns.
        Given `item_bytes`, the size of one result, at most READ_AHEAD_BYTES are read ahead, or one result.
        """
        ahead = batch if on_cpu else max(3 * batch, 2 * self.workers)
        if item_bytes:
            ahead = min(ahead, max(1, READ_AHEAD_BYTES // item_bytes))
        return parallel_map(work, items, self.workers, ahead, initializer, in_turns=on_cpu)


def _usual_threads() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(asked) if asked.isdigit() else 0) or psutil.cpu_count(logical=False) or cores()


def parallel_map(
    work: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int,
    ahead: int | None = None,
    initializer: Callable[[], None] | None = None,
    *,
    in_turns: bool = False,
) -> Iterator[Result]:
    """Yields the results of `work` in order, with at most `ahead` of them under way.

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
