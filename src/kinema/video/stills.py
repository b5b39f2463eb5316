"""Reading one picture file, as a frame of a video."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import av
import numpy as np
from PIL import Image, ImageOps

from kinema.errors import first_line
from kinema.suffixes import is_tiff_name
from kinema.video.container import check_size
from kinema.video.failures import unreadable
from kinema.video.levels import Levels, full_range, to_8_bits
from kinema.video.picture import Pixels, Size
from kinema.video.tiff import open_tiff


def read_picture(path: str, size: Size | None = None, levels: Levels | None = None) -> Pixels:
    """Returns upright RGB. A deep picture is scaled by `levels`, or else by the range of its number type."""
    if levels and is_tiff_name(path) and (values := deep_values(path)) is not None:
        return from_values(values, size, levels)
    with _open_picture(path) as image:
        if (values := _deep_values(path, image)) is not None:
            return from_values(values, size, levels)
        if size:
            image.draft("RGB", (max(size), max(size)))  # JPEG can skip detail while it decodes
        return _as_rgb(ImageOps.exif_transpose(image), size)


def deep_values(path: str) -> np.ndarray | None:
    """The picture's values as (H, W) or (H, W, 3), or None if they are ordinary 8-bit ones."""
    if is_tiff_name(path):
        with open_tiff(path) as tiff:
            if tiff.first.dtype in (np.uint8, bool):
                return None
            values = tiff.page(0)
            return _deep_colour(path, "tiff") if values.dtype == np.uint8 else values
    with _open_picture(path) as image:
        return _deep_values(path, image)


def from_values(values: np.ndarray, size: Size | None, levels: Levels | None) -> Pixels:
    if values.dtype != np.uint8:
        values = to_8_bits(values, levels or full_range(values.dtype))
    return _as_rgb(Image.fromarray(values), size)


def _as_rgb(image: Image.Image, size: Size | None) -> Pixels:
    image = image.convert("RGB")
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR) if size else image)


def _deep_values(path: str, image: Image.Image) -> np.ndarray | None:
    if image.mode.startswith(("I", "F")):
        values = np.asarray(ImageOps.exif_transpose(image))
        # Pillow widens the 16 bits of PNG and PGM files to 32.
        return values.astype(np.uint16) if image.mode == "I" else values
    if image.format == "PNG" and ";16" in image.tile[0][3]:  # type: ignore[attr-defined]
        return _deep_colour(path, "png")
    return None


def _deep_colour(path: str, codec: Literal["png", "tiff"]) -> np.ndarray:
    """FFmpeg decodes 16-bit colour, of which Pillow would keep only the upper 8 bits."""
    decoder: Any = av.CodecContext.create(codec, "r")
    decoder.thread_count = 1
    return decoder.decode(av.Packet(Path(path).read_bytes()))[0].to_ndarray(format="rgb48le", threads=1)


@contextmanager
def _open_picture(path: str) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            check_size(path, *image.size)
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise unreadable(path, f"not a readable picture ({first_line(error)})", error) from None
