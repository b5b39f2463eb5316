"""Telling a damaged file from a machine that has run out of memory, disk space or file handles."""

import errno
import mmap
from collections.abc import Iterator
from contextlib import contextmanager

import av

from kinema.errors import KinemaError, UnreadableVideo

_EXHAUSTED = (errno.ENOSPC, errno.EMFILE, errno.ENFILE, errno.EAGAIN)
_SPARE_BYTES, _BYTES_A_PIXEL = 64 * 2**20, 16


def unreadable(path: str, reason: str, error: Exception | None = None, pixels: int = 0) -> UnreadableVideo:
    """Returns the error that blames the file, or raises a plain KinemaError if the machine is to blame.

    Error codes cannot tell: a decoder that lacks memory reports invalid data, and a damaged header can ask
    for more memory than there is. So this tries whether a few more frames of so many pixels would fit.
    """
    if isinstance(error, OSError) and error.errno in _EXHAUSTED:
        raise KinemaError(f"cannot read {path} on this machine: {str(error.strerror).lower()}") from None
    try:
        mmap.mmap(-1, _SPARE_BYTES + _BYTES_A_PIXEL * pixels, access=mmap.ACCESS_COPY).close()
    except (OSError, MemoryError):
        raise _out_of_memory(path) from None
    return UnreadableVideo(path, reason)


def from_ffmpeg(path: str, error: av.FFmpegError, cause: str = "damaged", pixels: int = 0) -> UnreadableVideo:
    return unreadable(path, f"{cause} ({(error.strerror or 'no reason given').lower()})", error, pixels)


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turns FFmpeg's errors and a lack of memory in the block into errors that name the file."""
    try:
        yield
    except av.FFmpegError as error:
        raise from_ffmpeg(path, error) from None
    except MemoryError:
        raise _out_of_memory(path) from None


def _out_of_memory(path: str) -> KinemaError:
    return KinemaError(f"not enough memory to read {path}; free some, or raise the memory limit")
