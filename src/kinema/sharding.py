"""Dividing work among the processes of a job."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")


class ProcessGroup(Protocol):
    @property
    def rank(self) -> int: ...
    @property
    def processes(self) -> int: ...

    def gather(self, value: Value) -> list[Value]:
        """Returns every process's value, by rank."""
        ...


class _OneProcess:
    rank, processes = 0, 1

    def gather(self, value: Value) -> list[Value]:
        return [value]


ONE_PROCESS: ProcessGroup = _OneProcess()


def sharded(
    work: Callable[[Sequence[Item]], list[Value]], items: Sequence[Item], group: ProcessGroup
) -> list[Value]:
    """Runs `work` on this process's shard of the items, and returns all processes' results in order."""
    shards = group.gather(work(items[group.rank :: group.processes]))
    return [shards[number % group.processes][number // group.processes] for number in range(len(items))]
