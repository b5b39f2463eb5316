"""Frames that are already in memory, behind the same calls as a file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import av
import numpy as np

from kinema.errors import UsageError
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
    """From frames at a steady rate, or from (seconds, frame) pairs."""
    if not fps > 0:
        raise UsageError(f"fps = {fps}: must be above 0")
    size, last = None, -np.inf
    for number, item in enumerate(frames):
        time, frame = item if isinstance(item, tuple) else (number / fps, item)
        if not time >= last:
            raise UsageError(f"frames must come in the order of their times, but {time} follows {last}")
        pixels, last = as_pixels(frame), time
        size = size or size_for(pixels.shape[:2])
        yield TimedFrame(float(time), resized(pixels, size).copy())  # a camera may reuse its buffer


def collected(frames: Iterable[Any]) -> Any:
    """Returns frames that can be indexed, copying those of an iterator, which may reuse its buffer."""
    if hasattr(frames, "__len__") and hasattr(frames, "__getitem__"):
        return frames
    return [as_pixels(frame).copy() for frame in frames]


class MemoryVideo(Video):
    def __init__(self, frames: Iterable[Any], fps: float) -> None:
        held = collected(frames)
        if len(held) == 0 or not fps > 0:
            raise UsageError("frames in memory need at least one frame, and an fps above 0")
        self.path, self._frames = "<frames>", held
        height, width, _ = as_pixels(held[0]).shape
        self.index = Index(np.arange(len(held)) / fps, len(held) / fps, height, width, "memory", "", [])

    def stream(self, numbers: Sequence[int], size: Size | None = None) -> Iterator[Pixels]:
        return (resized(as_pixels(self._frames[number]), size or self.size) for number in numbers)
