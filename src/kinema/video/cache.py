"""A cache of small results on disk, shared by processes. It may be deleted at any time."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from kinema.errors import KinemaError
from kinema.files import cache_folder, replacing

MAX_BYTES = 2 * 2**30
"""The size limit for each kind of entry. The entries that were used longest ago go first."""
_BLOCK = 4096  # what the smallest file takes on disk


def read(kind: str, key: str) -> bytes | None:
    """Returns what was written under this key, or None if it is not there."""
    entry = _entry(kind, key)
    try:
        content = entry.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(entry)  # many file systems keep no time of access
    return content


def write(kind: str, key: str, content: bytes) -> None:
    """Stores the content if it can: a full disk or a read-only home costs time and nothing else."""
    entry = _entry(kind, key)
    # Listing the cache on every write would take quadratic time, and a counter would need a lock. So the
    # key's hash draws lots, which lists it about once for each 64th of the limit that is written.
    if int(entry.name[-8:], 16) / 16**8 < 64 * _on_disk(len(content)) / MAX_BYTES:
        _evict(kind, MAX_BYTES * 3 // 4 - len(content))
    with suppress(KinemaError), replacing(entry, durable=False) as scratch:
        scratch.write_bytes(content)


def _entry(kind: str, key: str) -> Path:
    name = hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
    return cache_folder(kind) / name[:2] / name


def _on_disk(size: int) -> int:
    return (size // _BLOCK + 1) * _BLOCK


def _evict(kind: str, room: int) -> None:
    """Keeps as many of the most recently used entries as fit into `room` bytes."""
    entries = []
    with suppress(OSError):
        for path in cache_folder(kind).glob("??/" + "[0-9a-f]" * 32):  # only names that `_entry` gives
            with suppress(OSError):
                found = path.stat()
                entries.append((found.st_mtime_ns, found.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        room -= _on_disk(size)
        if room < 0:
            with suppress(OSError):
                path.unlink()
