"""A decoded frame as a player would show it: RGB, upright, with square pixels, at any size."""

import threading

import numpy as np
from av.video import VideoFrame
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter
from numpy.typing import NDArray
from PIL import Image, ImageOps

from kinema.errors import UnreadableVideo, first_line
from kinema.video.container import check_size

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # height, width
_HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)


class _Scalers(threading.local):
    """Setting a scaler up costs more than a small frame does, so each thread keeps its own."""

    def __init__(self) -> None:
        self.plain, self.tones = VideoReformatter(), VideoReformatter()


_scalers = _Scalers()


def to_pixels(frame: VideoFrame, size: Size, turns: int) -> Pixels:
    """(height, width, 3) after `turns` quarter turns counter-clockwise."""
    height, width = size[::-1] if turns % 2 else size
    if frame.interlaced_frame:
        # One field alone has no combing and, unlike a deinterlacer, needs no neighbouring frames.
        both_fields = _scalers.plain.reformat(frame, format="rgb24", threads=1).to_ndarray()
        frame = VideoFrame.from_ndarray(np.ascontiguousarray(both_fields[::2]), "rgb24")
    if frame.color_trc in _HDR:
        scaled = _scalers.tones.reformat(
            frame, width, height, "rgb24", threads=1,
            dst_color_trc=ColorTrc.BT709, dst_color_primaries=ColorPrimaries.BT709,
        )  # fmt: skip
    else:
        scaled = _scalers.plain.reformat(frame, width, height, "rgb24", threads=1)
    pixels = scaled.to_ndarray().view(np.uint8)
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
