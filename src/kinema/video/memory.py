"""Frames that are already in memory, behind the same calls as a file."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any

import av
import numpy as np

from kinema.errors import UsageError
from kinema.video.clock import Clock, check_fps
from kinema.video.index import Index
from kinema.video.picture import Pixels, Size, to_pixels
from kinema.video.reader import Video
from kinema.video.scan import TimedFrame


def as_pixels(frame: Any) -> Pixels:
    """(H, W, 3) from a uint8 RGB array or tensor of that shape or (3, H, W), or from a PIL image."""
    pixels = np.asarray(frame.convert("RGB") if hasattr(frame, "convert") else frame)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or 3 not in (pixels.shape[0], pixels.shape[2]):
        raise UsageError(
            f"a frame must be uint8 RGB, (H, W, 3) or (3, H, W), not {pixels.dtype} {pixels.shape}"
        )
    return pixels if pixels.shape[2] == 3 else pixels.transpose(1, 2, 0)


def resized(pixels: Pixels, size: Size) -> Pixels:
    if pixels.shape[:2] == size:
        return pixels
    return to_pixels(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24"), size)


def arriving(frames: Iterable[Any], fps: float, size_for: Callable[[Size], Size]) -> Iterator[TimedFrame]:
    """Times frames that come at a steady rate, or as (seconds, frame) pairs, whose first time is kept."""
    check_fps(fps)

    def copied() -> Iterator[tuple[float | None, Pixels]]:
        size = None
        for item in frames:
            time, frame = item if isinstance(item, tuple) and len(item) == 2 else (None, item)
            pixels = as_pixels(frame)
            size = size or size_for(pixels.shape[:2])
            yield _seconds(time), resized(pixels, size).copy()  # a camera may reuse its buffer

    return starmap(TimedFrame, Clock(1.0, 1 / fps, from_zero=False).timed(copied()))


def _seconds(time: Any) -> float | None:
    try:
        return None if time is None or not math.isfinite(time) else float(time)
    except TypeError:
        raise UsageError(f"a frame's time must be a number of seconds, not {type(time).__name__}") from None


class MemoryVideo(Video):
    """Frames at a steady rate. Those of an iterator are copied as they arrive, as it may reuse its buffer."""

    def __init__(self, frames: Iterable[Any], fps: float) -> None:
        check_fps(fps)
        is_stored = isinstance(frames, list | tuple) or hasattr(frames, "shape")
        held: Any = frames if is_stored else [as_pixels(frame).copy() for frame in frames]
        if len(held) == 0:
            raise UsageError("frames in memory need at least one frame")
        self.path, self.given_fps, self._frames = "<frames>", fps, held
        height, width, _ = as_pixels(held[0]).shape
        times = Clock(1.0, 1 / fps).times([None] * len(held))
        self.index = Index(times, len(held) / fps, height, width, "memory", "")

    def stream(self, numbers: Sequence[int], size: Size | None = None) -> Iterator[Pixels]:
        return (resized(as_pixels(self._frames[number]), size or self.size) for number in numbers)
