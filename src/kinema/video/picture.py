"""A decoded frame as a player would show it: RGB, upright, with square pixels, at any size."""

import threading
from typing import Any, NamedTuple

import numpy as np
from av.video import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from kinema.video.levels import Levels, grey_values, to_8_bits
from kinema.video.tones import tone_mapped

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # height, width


class Display(NamedTuple):
    """How a video's stored frames become the picture that is shown."""

    mirrored: bool = False
    """Whether left and right are swapped, before any turning."""
    turns: int = 0
    """Quarter turns counter-clockwise."""
    hdr: int | None = None
    """The HDR transfer function."""
    levels: Levels | None = None
    """The values that become black and white, for deep frames."""


AS_STORED = Display()


class _Scaler(threading.local):
    """Setting a scaler up costs more than a small frame does, so each thread keeps its own."""

    def __init__(self) -> None:
        self.reformat = VideoReformatter().reformat


_scaler = _Scaler()


def to_pixels(frame: VideoFrame, size: Size, display: Display = AS_STORED) -> Pixels:
    """Returns the frame as it is shown, with the shape (height, width, 3)."""
    mirrored, turns, hdr, levels = display
    height, width = size[::-1] if turns % 2 else size
    if levels:
        grey = to_8_bits(grey_values(frame), levels)
        frame = VideoFrame.from_ndarray(grey[::2].copy() if frame.interlaced_frame else grey, "gray")
    layout = "rgb48le" if hdr else "rgb24"
    if frame.interlaced_frame:
        # One field alone has no combing and, unlike a deinterlacer, needs no neighbouring frames.
        both_fields: Any = _scaler.reformat(frame, format=layout, threads=1).to_ndarray()
        frame = VideoFrame.from_ndarray(both_fields[::2].copy(), layout)
    scaled: Any = _scaler.reformat(frame, width, height, layout, threads=1).to_ndarray()
    pixels = tone_mapped(scaled, hdr) if hdr else scaled
    pixels = pixels[:, ::-1] if mirrored else pixels
    return np.rot90(pixels, turns) if turns else pixels
