"""Random access to a video's frames."""

import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from kinema.errors import UnreadableVideo
from kinema.files import PathLike
from kinema.video.clock import check_fps
from kinema.video.failures import reading
from kinema.video.index_cache import index_of
from kinema.video.picture import Pixels, Size, to_pixels
from kinema.video.seeking import chosen_frames
from kinema.video.sequence import sequence_frames

if TYPE_CHECKING:
    import torch


class Video:
    """A video file, a TIFF stack or a folder of frames. It holds no file open, and threads may share it.

    `fps` is the frame rate of footage that states none, such as numbered frames. Other footage keeps its own.
    """

    def __init__(self, path: PathLike, fps: float | None = None) -> None:
        if fps is not None:
            check_fps(fps)
        self.path, self.given_fps = os.fspath(path), fps
        self.index = index = index_of(self.path)
        if fps and index.assumed_fps:
            slower = index.assumed_fps / fps
            self.index = replace(index, times=index.times * slower, duration=index.duration * slower)

    def __len__(self) -> int:
        return len(self.index.times)

    def __repr__(self) -> str:
        return f"Video({self.path!r}, {len(self)} frames, {self.duration:.2f} s)"

    @property
    def duration(self) -> float:
        return self.index.duration

    @property
    def fps(self) -> float:
        """The mean frame rate."""
        return len(self) / self.duration

    @property
    def size(self) -> Size:
        """Height and width, as a player shows them."""
        return self.index.height, self.index.width

    @property
    def times(self) -> NDArray[np.float64]:
        """When each frame appears, in seconds from the first."""
        return self.index.times

    def between(self, start: float | None, end: float | None) -> range:
        """The numbers of the frames shown from `start` up to `end`, in seconds."""
        if start is not None and start >= self.duration:
            raise UnreadableVideo(self.path, f"a span starts at {start:g} s; it ends at {self.duration:g} s")
        first = int(np.searchsorted(self.times, (start or 0) + 1e-4, side="right")) - 1
        stop = len(self) if end is None else int(np.searchsorted(self.times, end - 1e-4))
        return range(max(first, 0), max(stop, first + 1, 1))

    def frames(self, numbers: Iterable[int], size: Size | None = None) -> "torch.Tensor":
        """uint8 RGB of shape (T, 3, H, W). Frames may come in any order and more than once."""
        import torch

        return torch.from_numpy(self.pixels(numbers, size)).permute(0, 3, 1, 2)

    def pixels(self, numbers: Iterable[int], size: Size | None = None) -> Pixels:
        """The same as a NumPy array of shape (T, H, W, 3)."""
        places: dict[int, list[int]] = {}
        for place, number in enumerate(map(operator.index, numbers)):
            if not -len(self) <= number < len(self):
                raise IndexError(f"{self.path} has {len(self)} frames, so there is no frame {number}")
            places.setdefault(number % len(self), []).append(place)
        with reading(self.path):
            clip = np.empty((sum(map(len, places.values())), *(size or self.size), 3), np.uint8)
        wanted = sorted(places)
        for number, picture in zip(wanted, self.stream(wanted, size), strict=True):
            for place in places[number]:
                clip[place] = picture
        return clip

    def stream(self, numbers: Sequence[int], size: Size | None = None) -> Iterator[Pixels]:
        """Frames one at a time; their numbers must rise."""
        if not len(numbers):
            return
        with reading(self.path):
            if self.index.pictures is not None or self.index.pages is not None:
                yield from sequence_frames(self.path, self.index, numbers, size or self.size)
            else:
                for frame in chosen_frames(self.path, self.index, numbers):
                    yield to_pixels(frame, size or self.size, self.index.display)
