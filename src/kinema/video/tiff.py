"""TIFF files as laboratory software writes them: deep pictures, and stacks with a frame on each page."""

import json
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from kinema.errors import KinemaError, UnreadableVideo, first_line
from kinema.video.container import check_size, status
from kinema.video.failures import unreadable

if TYPE_CHECKING:
    from tifffile import TiffFile

_SECONDS = {
    "ns": 1e-9, "us": 1e-6, "µs": 1e-6, "\\u00b5s": 1e-6, "usec": 1e-6, "ms": 1e-3, "msec": 1e-3,
    "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600,
    "d": 86400, "day": 86400,
}  # fmt: skip
_CUT_SHORT = "cut short: its header lists frames that are not in the file"
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_MOST_CHANNELS = 3


def is_stack(path: str) -> bool:
    """Whether the file holds several frames. A picture with a thumbnail, or in several channels, does not."""
    try:
        with open_tiff(path) as tiff:
            return tiff.is_stack()
    except UnreadableVideo:
        return False


@contextmanager
def open_tiff(path: str) -> Iterator["Tiff"]:
    """Opens the file. Errors in the block name it."""
    import tifffile  # slow to import, and most data has no TIFF

    status(path)
    try:
        with ExitStack() as stack:
            yield Tiff(path, stack.enter_context(tifffile.TiffFile(path)), stack)
    except KinemaError:
        raise
    except Exception as error:  # on damaged tags, tifffile raises errors of every kind
        raise unreadable(path, f"not a readable TIFF file ({first_line(error)})", error) from None


class Tiff:
    """An open TIFF file. It leaves tifffile's `series` alone, which would open the files that it names."""

    def __init__(self, path: str, file: "TiffFile", stack: ExitStack) -> None:
        self.path, self.file, self.stack = path, file, stack
        self.first: Any = file.pages.first
        check_size(path, self.first.imagewidth, self.first.imagelength)
        if self.first.samplesperpixel > 4 or self.first.imagedepth > 1 or not self.first.size:
            raise UnreadableVideo(path, "its pages are neither grey nor RGB pictures")

    def is_stack(self) -> bool:
        if self.sizes:
            return math.prod(size for axis, size in self.sizes.items() if axis != "C") > 1
        return sum(page.shape == self.first.shape for page in islice(self.file.pages, 3)) > 1

    @cached_property
    def ome(self) -> dict[str, Any]:
        """The attributes of OME's Pixels element, and under "Plane" those of each plane."""
        pixels = (
            ElementTree.fromstring(self.first.description).find(".//{*}Pixels") if self.first.is_ome else None
        )
        if pixels is None:
            return {}
        return {**pixels.attrib, "Plane": [plane.attrib for plane in pixels.findall("{*}Plane")]}

    @cached_property
    def stated(self) -> dict[str, Any]:
        """What ImageJ or tifffile wrote into the description."""
        shaped = self.first.shaped_description or ""
        return self.file.imagej_metadata or (json.loads(shaped) if shaped.startswith("{") else {})

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The stated axes that run over the pages, slowest first; empty if they are a plain series."""
        stated = self.stated
        if self.ome:
            sizes = {axis: int(self.ome[f"Size{axis}"]) for axis in self.ome["DimensionOrder"][:1:-1]}
            sizes["C"] //= self.first.samplesperpixel
        elif "ImageJ" in stated:
            names = {"T": "frames", "Z": "slices", "C": "channels"}
            sizes = {axis: int(stated.get(name, 1)) for axis, name in names.items()}
            if math.prod(sizes.values()) == 1:
                sizes = {"T": int(stated.get("images", 1))}
        else:
            shape = stated.get("shape", [])[: -len(self.first.shape)]
            sizes = dict(zip(stated.get("axes", "TCZ"), shape, strict=False))
        sizes = {axis: size for axis, size in sizes.items() if size > 1}
        # Writers take the first axis of a plain array for channels or slices, though it is time.
        return {"T": sizes["C"]} if list(sizes) == ["C"] and sizes["C"] > 4 else sizes

    def frame_pages(self) -> NDArray[np.int64]:
        """The numbers of the pages, with the shape (frames, channels)."""
        if not self.is_stack():
            raise UnreadableVideo(self.path, "one picture is not a video; give its folder of frames")
        sizes, channels = self.sizes, self.sizes.get("C", 1)
        if len(sizes.keys() - {"C"}) > 1:
            raise UnreadableVideo(self.path, "it has several slices for each moment; project them into one")
        if channels > (_MOST_CHANNELS if self.first.samplesperpixel == 1 else 1):
            raise UnreadableVideo(self.path, f"it has {channels} channels; keep at most three grey ones")
        count = math.prod(sizes.values())
        if not self._is_one_block:
            pages = self._full_pages()
        elif self.first.dataoffsets[0] + count * self.first.nbytes <= self.file.filehandle.size:
            pages = np.arange(count)
        else:
            raise UnreadableVideo(self.path, _CUT_SHORT)
        # OME may spread a recording over several files, each of which states the sizes of the whole.
        if len(pages) < (channels if self.ome else count):
            raise UnreadableVideo(self.path, _CUT_SHORT)
        pages = pages[: len(pages) // channels * channels]
        return pages.reshape(channels, -1).T if list(sizes)[:1] == ["C"] else pages.reshape(-1, channels)

    def _full_pages(self) -> NDArray[np.int64]:
        """The numbers of all pages but thumbnails."""
        numbers = []
        for number, page in enumerate(self.file.pages):
            if (page.shape, page.dtype) == (self.first.shape, self.first.dtype):
                numbers.append(number)
            elif not page.aspage().is_reduced:
                raise UnreadableVideo(self.path, f"page {number + 1} differs from the first in size or type")
        # Each page points to the next, and the last to 0. tifffile stops quietly where the chain breaks.
        self.file.filehandle.seek(self.file.pages.next_page_offset or 0)
        if any(self.file.filehandle.read(self.file.tiff.offsetsize)):
            raise UnreadableVideo(self.path, _CUT_SHORT)
        return np.array(numbers)

    def frame_times(self, count: int) -> list[float] | None:
        """The seconds of each frame, if the stack states them or its frame interval."""
        planes = [
            plane for plane in self.ome.get("Plane", []) if plane.get("TheC") == "0" and "DeltaT" in plane
        ]
        if len(planes) == count and len({plane["DeltaT"] for plane in planes}) > 1:
            return [self._seconds(plane["DeltaT"], plane.get("DeltaTUnit", "s")) for plane in planes]
        interval = (
            self._seconds(self.ome.get("TimeIncrement", 0), self.ome.get("TimeIncrementUnit", "s"))
            or self._seconds(self.stated.get("finterval", 0), self.stated.get("tunit", "s"))
            or 1 / float(self.stated.get("fps") or math.inf)
        )
        return [number * interval for number in range(count)] if 0 < interval < math.inf else None

    def _seconds(self, value: Any, unit: str) -> float:
        factor = _SECONDS.get(unit.lower()) or _SECONDS.get(unit.lower().removesuffix("s"))
        if float(value) and not factor:
            raise UnreadableVideo(self.path, f"its frame interval has the unknown unit {unit!r}")
        return float(value) * (factor or 0)

    def frame(self, pages: list[int]) -> np.ndarray:
        """One frame as (H, W) or (H, W, 3). Channels on pages of their own become red, green and blue."""
        planes = [self.page(number) for number in pages]
        return planes[0] if len(planes) == 1 else np.stack([*planes, np.zeros_like(planes[0])][:3], -1)

    def page(self, number: int) -> np.ndarray:
        """One page as (H, W) or (H, W, 3), in its own number type."""
        from tifffile import TIFF

        stored: Any = self.first if self._is_one_block else self.file.pages[number]
        page = stored.keyframe
        if self._is_one_block:
            self.file.filehandle.seek(page.dataoffsets[0] + number * page.nbytes)
            values = self.file.filehandle.read_array(self.file.byteorder + page.dtype.char, page.size)
            values = values.reshape(page.shape)
        elif (
            page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB)
            and page.bitspersample in (8, 16, 32, 64)
            and page.compression in TIFF.DECOMPRESSORS
            and page.predictor in TIFF.UNPREDICTORS
        ):
            values = stored.asarray(maxworkers=1)
        else:  # tifffile needs a large extra package for LZW and JPEG
            self._image.seek(number)
            is_deep = self._image.mode.startswith(("I", "F"))
            return np.asarray(self._image if is_deep else self._image.convert("RGB"))
        if "S" in page.axes:
            values = np.moveaxis(values, page.axes.index("S"), -1)
            values = values[..., :3] if values.shape[-1] >= 3 else values[..., 0]
        if page.photometric == _WHITE_IS_ZERO:
            return -values if values.dtype.kind == "f" else ~values
        return values

    @cached_property
    def _image(self) -> Image.Image:
        return self.stack.enter_context(Image.open(self.path))

    @cached_property
    def _is_one_block(self) -> bool:
        """Whether all frames follow the only page's header, as ImageJ saves stacks of over 4 GB."""
        return not self.file.pages.is_multipage and bool(self.sizes) and not self.ome and self.first.is_final
