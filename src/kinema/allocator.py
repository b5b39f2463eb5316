"""Making glibc's allocator reuse the memory of large tensors. Elsewhere these do nothing."""

import ctypes
import os
import platform
import sys
from functools import cache

# Aligning a tensor leaves slivers beside it. A thread's cache holds on to them, so that freed tensors
# cannot be joined, and a training step takes up to 40% more memory.
NO_THREAD_CACHE = "glibc.malloc.tcache_count=0"
_RESTARTED = "KINEMA_RESTARTED"


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@cache
def keep_freed_memory() -> None:
    """Stops glibc from handing each large tensor back to the kernel, to fault it in again next step."""
    if libc := _glibc():
        max_fast, trim_threshold, mmap_max = 1, -1, -4
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, -1)
        libc.mallopt(max_fast, 0)  # small freed blocks would stand between the large ones


def return_freed_memory() -> None:
    if libc := _glibc():
        libc.malloc_trim(0)


def restart_without_thread_cache() -> None:
    """Begins this process again, since glibc reads that setting only at the start."""
    if _glibc() and _RESTARTED not in os.environ:
        tunables = ":".join(filter(None, [NO_THREAD_CACHE, os.environ.get("GLIBC_TUNABLES")]))
        environment = os.environ | {"GLIBC_TUNABLES": tunables, _RESTARTED: "1"}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
