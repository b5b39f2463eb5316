"""A decoded frame as a player would show it: RGB, upright, with square pixels, at any size."""

import threading
from typing import Any

import numpy as np
from av.video import VideoFrame
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image, ImageOps

from kinema.errors import UnreadableVideo, first_line
from kinema.video.container import check_size
from kinema.video.tones import tone_mapped

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # height, width


class _Scaler(threading.local):
    """Setting a scaler up costs more than a small frame does, so each thread keeps its own."""

    def __init__(self) -> None:
        self.reformat = VideoReformatter().reformat


_scaler = _Scaler()


def to_pixels(frame: VideoFrame, size: Size, turns: int = 0, hdr: int | None = None) -> Pixels:
    """(height, width, 3) after `turns` quarter turns counter-clockwise. `hdr` is an HDR transfer function."""
    height, width = size[::-1] if turns % 2 else size
    layout = "rgb48le" if hdr else "rgb24"
    if frame.interlaced_frame:
        # One field alone has no combing and, unlike a deinterlacer, needs no neighbouring frames.
        both_fields: Any = _scaler.reformat(frame, format=layout, threads=1).to_ndarray()
        frame = VideoFrame.from_ndarray(both_fields[::2].copy(), layout)
    scaled: Any = _scaler.reformat(frame, width, height, layout, threads=1).to_ndarray()
    pixels = tone_mapped(scaled, hdr) if hdr else scaled
    return np.rot90(pixels, turns) if turns else pixels


def read_picture(path: str, size: Size | None = None) -> Pixels:
    try:
        with Image.open(path) as image:
            check_size(path, *image.size)
            if size:
                image.draft("RGB", (max(size), max(size)))  # JPEG can skip detail while it decodes
            upright = ImageOps.exif_transpose(image)
            if upright.mode.startswith("I;16"):  # convert() would clip these to white
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            upright = upright.convert("RGB")
            return np.asarray(upright.resize(size[::-1], Image.Resampling.BILINEAR) if size else upright)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UnreadableVideo(path, f"not a readable picture ({first_line(error)})") from None
