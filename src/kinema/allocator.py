"""Making glibc's allocator reuse the memory of large tensors. With another C library these do nothing."""

import ctypes
import os
import platform
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

# Aligning a tensor leaves slivers beside it. A thread's cache holds on to them, so that freed tensors
# cannot be joined, and a training step takes up to 40% more memory.
NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"
_RESTARTED = "KINEMA_RESTARTED"
_LARGEST_INT = 2**31 - 1


class _Parameter(NamedTuple):
    """A parameter of `mallopt`, under the name that GLIBC_TUNABLES has for it."""

    name: str
    number: int
    variable: str | None
    default: int
    for_reuse: int


_PARAMETERS = (
    _Parameter("mmap_max", -4, "MALLOC_MMAP_MAX_", 65536, 0),
    _Parameter("trim_threshold", -1, "MALLOC_TRIM_THRESHOLD_", 128 * 1024, -1),
    # Small freed blocks would stand between the large ones.
    _Parameter("mxfast", 1, None, 16 * ctypes.sizeof(ctypes.c_size_t), 0),
)
_lock = threading.Lock()
_users = 0


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@cache
def keep_freed_memory() -> None:
    """Stops glibc, for the rest of the process, from handing each large tensor back to the kernel.

    The next step would otherwise fault the same memory in again. This is for a process of Kinema's own.
    """
    _count_user(+1)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Keeps freed memory within the block, then returns it and restores the allocator's parameters.

    glibc cannot report its parameters, so they go back to the environment's values or to its defaults,
    and not to values that the program set with `mallopt`. Nor can its automatic adjustment of the mmap
    and trim thresholds be switched on again: the mmap threshold stays where it had got to.
    """
    _count_user(+1)
    try:
        yield
    finally:
        _count_user(-1)
        return_freed_memory()


def _count_user(change: int) -> None:
    """Sets the parameters for the first user and restores them after the last, in whichever threads."""
    global _users
    with _lock:
        before, _users = _users, _users + change
        if (libc := _glibc()) and not (before and _users):
            for parameter in _PARAMETERS:
                libc.mallopt(parameter.number, parameter.for_reuse if _users else _value_at_start(parameter))


def _value_at_start(parameter: _Parameter) -> int:
    tunables = dict(entry.partition("=")[::2] for entry in os.environ.get("GLIBC_TUNABLES", "").split(":"))
    text = tunables.get(f"glibc.malloc.{parameter.name}") or os.environ.get(parameter.variable or "")
    if not text or not (libc := _glibc()):
        return parameter.default
    libc.strtoul.restype = ctypes.c_ulong  # glibc also takes octal and hexadecimal numbers
    return min(libc.strtoul(os.fsencode(text), None, 0), _LARGEST_INT)


def return_freed_memory() -> None:
    """Hands the memory that is free now back to the kernel. It changes no parameter."""
    if libc := _glibc():
        libc.malloc_trim(0)


def restart_without_thread_cache() -> None:
    """Begins this process again, since glibc reads that setting only at the start."""
    if _glibc() and _RESTARTED not in os.environ:
        tunables = ":".join(filter(None, [NO_THREAD_CACHE, os.environ.get("GLIBC_TUNABLES")]))
        environment = os.environ | {"GLIBC_TUNABLES": tunables, _RESTARTED: "1"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
