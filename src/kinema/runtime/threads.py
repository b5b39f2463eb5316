"""Setting torch's number of threads for one Python thread, without changing it for any other.

OpenMP keeps a count for each thread. But `torch.set_num_threads` also changes the count that every
thread starts with from then on, which belongs to the program that uses Kinema.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import torch

_lock = threading.RLock()
_last_set = threading.local()


def count() -> int:
    """Returns the number of threads that torch uses for the calling thread."""
    with _lock:  # a thread's first call fixes its count, so it must not fall within another's `set_count`
        return torch.get_num_threads()


def set_count(threads: int) -> None:
    """Sets the number of threads that torch uses for the calling thread."""
    if count() == threads == getattr(_last_set, "threads", None):
        return
    with _lock, ThreadPoolExecutor(1) as new_thread:
        starting_count = new_thread.submit(torch.get_num_threads).result()
        torch.set_num_threads(threads)
        new_thread.submit(torch.set_num_threads, starting_count).result()
    _last_set.threads = threads


@contextmanager
def using(threads: int) -> Iterator[None]:
    """Sets the calling thread's count within the block."""
    before = count()
    set_count(threads)
    try:
        yield
    finally:
        set_count(before)
