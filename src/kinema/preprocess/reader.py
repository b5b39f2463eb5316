"""The one path from a video to uint8 clips, for training and for scoring."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import numpy as np

from kinema.config.clip import ClipSettings
from kinema.errors import UsageError
from kinema.preprocess.cropping import scoring_canvas, scoring_crops
from kinema.preprocess.frame_cache import FrameCache
from kinema.preprocess.sampling import Draw, FrameRange, View, choose_frames
from kinema.video import Video
from kinema.video.picture import Pixels, Size

_SECONDS = r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)?"
_FRAGMENT = re.compile(rf"(.+)#t={_SECONDS}(?:,{_SECONDS})?", re.DOTALL)


class Excerpt(NamedTuple):
    """A video, or the part of it from `start` to `end`, in seconds."""

    path: str
    start: float | None = None
    end: float | None = None
    fps: float | None = None
    """The frame rate of footage that has no clock of its own, such as a folder of frames."""

    @classmethod
    def parse(cls, name: str, fps: float | None = None) -> "Excerpt":
        """Reads a path that may end in a media fragment, as in `a.mp4#t=3,6`."""
        match = _FRAGMENT.fullmatch(name)
        if not match or os.path.lexists(name):
            return cls(name, fps=fps)
        start, end = (float(seconds) if seconds else None for seconds in match.groups()[1:])
        if end is not None and end <= (start or 0):
            raise UsageError(f"{name}: the interval must end after it starts")
        return cls(match[1], start, end, fps)


class ExcerptLike(Protocol):
    """Anything with an excerpt's fields, such as a data set's sample."""

    @property
    def path(self) -> str: ...
    @property
    def start(self) -> float | None: ...
    @property
    def end(self) -> float | None: ...
    @property
    def fps(self) -> float | None: ...


Source = ExcerptLike | Video


def frame_range(video: Video, frames: range) -> FrameRange:
    end = video.times[frames.stop] if frames.stop < len(video) else video.duration
    return FrameRange(video.times[frames.start : frames.stop], end - video.times[frames.start])


def cut(video: Video, frames: range, longest: float | None) -> list[range]:
    """Cuts a range of frames into the fewest equal pieces of at most `longest` seconds."""
    times, duration = frame_range(video, frames)
    count = int(np.ceil(duration / longest - 1e-2)) if longest else 1
    edges = frames.start + np.searchsorted(times, times[0] + np.arange(1, count) * duration / count - 1e-6)
    return [range(*ends) for ends in pairwise(sorted({frames.start, *edges.tolist(), frames.stop}))]


def stack_clips(clips: Sequence[Pixels]) -> Pixels:
    """Joins clips (T, 3, H, W) into a batch (B, T, 3, H, W) that is held channels-last."""
    return np.stack([np.asarray(clip).transpose(0, 2, 3, 1) for clip in clips]).transpose(0, 1, 4, 2, 3)


def as_bytes(pixels: np.ndarray) -> Pixels:
    """The clips of a user's own `Dataset` may be floats on the scale of pixels."""
    return pixels if pixels.dtype == np.uint8 else pixels.round().clip(0, 255).astype(np.uint8)


class ClipReader:
    """Decodes the frames that the settings' sampling rule chooses, as clips of shape (T, 3, H, W)."""

    is_thread_safe = True

    def __init__(self, settings: ClipSettings, cache: FrameCache | None = None) -> None:
        self.settings, self.cache = settings, cache or FrameCache()

    def open(self, source: Source) -> tuple[Video, range]:
        """Returns the video and the numbers of the frames that the source stands for."""
        if isinstance(source, Video):
            return source, range(len(source))
        video = Video(source.path, source.fps)
        return video, video.between(source.start, source.end)

    def frame_numbers(self, video: Video, frames: range, draw: Draw) -> list[int]:
        """Returns the numbers of one clip's frames, chosen from the given range."""
        return (frames.start + choose_frames(frame_range(video, frames), self.settings, draw)).tolist()

    def read(
        self, video: Video, clips: Sequence[list[int]], size: Size, expected: Sequence[int] = ()
    ) -> list[Pixels]:
        """Decodes the clips with these frame numbers all at once, through the cache."""
        pixels = self.cache.pixels(video, [number for clip in clips for number in clip], size, expected)
        return np.split(pixels.transpose(0, 3, 1, 2), len(clips))

    @staticmethod
    def stream(video: Video, clips: Sequence[list[int]], size: Size) -> Iterator[Pixels]:
        """Decodes the same in one pass, holding only the frames that a later clip still needs."""
        wanted = sorted({number for clip in clips for number in clip})
        decoded = zip(wanted, video.stream(wanted, size), strict=True)
        earliest = list(accumulate(map(min, reversed(clips)), min))
        held: dict[int, Pixels] = {}
        for clip, first in zip(clips, reversed(earliest), strict=True):
            held = {number: frame for number, frame in held.items() if number >= first}
            while max(clip) not in held:
                held.update([next(decoded)])
            yield np.stack([held[number] for number in clip]).transpose(0, 3, 1, 2)

    def centre_view(self, source: Source) -> Pixels:
        """Returns the centre crop of the middle clip, as pages show it."""
        video, frames = self.open(source)
        numbers = self.frame_numbers(video, frames, View())
        (clip,) = self.read(video, [numbers], scoring_canvas(video.size, self.settings))
        return as_bytes(scoring_crops(clip, self.settings)[0])
