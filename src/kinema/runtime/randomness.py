"""Sharing torch's global generators between threads, and with the program that uses Kinema.

Dropout and the initialisation of layers take no generator of their own, so threads that train must take
turns with the global ones. A turn ends just before the next seeding, when their state no longer matters.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

import torch

CPU = torch.device("cpu")
_queue: deque[int] = deque()  # threads in order of arrival; the first has the generators
_queue_changed = threading.Condition()


class _Reservations(threading.local):
    """The `reserved` blocks that a thread is in, from the outermost to the innermost."""

    def __init__(self) -> None:
        self.blocks: list[tuple[ExitStack, torch.device]] = []


_own = _Reservations()


@contextmanager
def reserved(device: torch.device = CPU) -> Iterator[None]:
    """Keeps other threads' blocks off the generators of the CPU and `device`, and restores their state."""
    with ExitStack() as stack:
        stack.enter_context(_restoring(device) if _own.blocks else _turn(device))
        _own.blocks.append((stack, device))
        try:
            yield
        finally:
            _own.blocks.pop()


def seed(value: int, device: torch.device = CPU) -> None:
    """Seeds the generators of the CPU and `device` alone, where `torch.manual_seed` visits every backend."""
    # Within a nested block the outer one may still need the state, so the turn goes on.
    if len(_own.blocks) == 1 and len(_queue) > 1:
        stack, reserved_device = _own.blocks[0]
        stack.close()
        stack.enter_context(_turn(reserved_device))
    torch.default_generator.manual_seed(value)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(value)
    elif device.type == "mps":
        torch.mps.manual_seed(value)


@contextmanager
def _turn(device: torch.device) -> Iterator[None]:
    """Waits for the threads that came earlier. A plain lock would let one thread take every turn."""
    thread = threading.get_ident()
    with _queue_changed:
        _queue.append(thread)
    try:
        with _queue_changed:
            _queue_changed.wait_for(lambda: _queue[0] == thread)
        with _restoring(device):
            yield
    finally:
        with _queue_changed:
            _queue.remove(thread)
            _queue_changed.notify_all()


def _restoring(device: torch.device) -> AbstractContextManager[None]:
    if device.type in ("cuda", "mps"):
        return torch.random.fork_rng([device], device_type=device.type)
    return torch.random.fork_rng([])
