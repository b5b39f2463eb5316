"""The one path from a video to uint8 clips, for training and for scoring."""

import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from kinema.augment.per_clip import change_colours, hide_parts
from kinema.config.clip import ClipSettings
from kinema.config.training import AugmentSettings
from kinema.datasets import Sample
from kinema.errors import UnreadableVideo
from kinema.preprocess.cropping import scoring_canvas, scoring_crops, training_canvas, training_crop
from kinema.preprocess.sampling import Draw, FrameRange, View, choose_frames
from kinema.video import Video
from kinema.video.picture import Pixels, Size

Source = Sample | Video


def stacked(clips: Sequence[Tensor]) -> Tensor:
    """(B, T, 3, H, W), held channels-last."""
    return torch.stack([clip.permute(0, 2, 3, 1) for clip in clips]).permute(0, 1, 4, 2, 3)


class FrameCache:
    """Scaled frames, kept until a budget of bytes is spent. It changes the time taken and nothing else.

    Nothing is evicted: under a shuffled order, what was used last is no likelier to be used next.
    """

    def __init__(self, budget: int = 0) -> None:
        self._room = budget
        self._frames: dict[tuple[str, Size], dict[int, Pixels]] = {}
        self._lock = threading.Lock()

    def pixels(self, video: Video, numbers: list[int], size: Size, expected: Sequence[int] = ()) -> Pixels:
        """`expected` are frames that later calls will want, so that they come from the same decoding."""
        kept = self._frames.get((video.path, size), {})
        lacking = sorted(set(numbers) - kept.keys())
        if lacking and expected and not kept.keys() & {expected[0], expected[-1]}:
            with suppress(UnreadableVideo):  # the damage may lie outside this clip
                kept = self._with(video, expected, size) or kept
            lacking = [number for number in lacking if number not in kept]
        if lacking:
            kept = self._with(video, lacking, size) or kept | self._decoded(video, lacking, size)
        return np.stack([kept[number] for number in numbers])

    def _with(self, video: Video, numbers: Sequence[int], size: Size) -> dict[int, Pixels] | None:
        """The video's kept frames, with these added; None if there is no room for them."""
        cost = len(numbers) * size[0] * size[1] * 3
        with self._lock:
            if cost > self._room:
                return None
            self._room -= cost
        decoded = self._decoded(video, numbers, size)
        with self._lock:
            kept = self._frames[video.path, size] = self._frames.get((video.path, size), {}) | decoded
        return kept

    @staticmethod
    def _decoded(video: Video, numbers: Sequence[int], size: Size) -> dict[int, Pixels]:
        return dict(zip(numbers, video.pixels(numbers, size), strict=True))


class ClipReader:
    def __init__(self, settings: ClipSettings, cache: FrameCache | None = None) -> None:
        self.settings, self.cache = settings, cache or FrameCache()

    def views(self, source: Source, views: Sequence[View], crops: int = 1) -> list[Tensor]:
        """Each view's crops, as (T, 3, H, W)."""
        video, within = self.open(source)
        clips = self._read(video, within, views, scoring_canvas(video.size, self.settings, crops))
        return [crop for clip in clips for crop in scoring_crops(clip, self.settings, crops)]

    def training_clips(
        self, sample: Sample, augment: AugmentSettings, rng: np.random.Generator, visits: int = 1
    ) -> list[Tensor]:
        """`augment.repeats` changed copies of one random clip. `visits` is how often the run will ask."""
        settings = self.settings
        video, within = self.open(sample)
        # Reaching a clip's frames decodes many of their neighbours anyway, so a few visits repay all.
        expected = (
            within if len(within) <= 4 * visits * settings.frames * settings.segment and visits > 1 else ()
        )
        (clip,) = self._read(
            video, within, [rng], training_canvas(video.size, settings, augment.crop), expected
        )
        cropped = (training_crop(clip, settings, augment.crop, rng) for _ in range(augment.repeats))
        changed = (change_colours(copy, augment, rng) for copy in cropped)
        return [hide_parts(copy, augment, settings.mean, settings.std, rng) for copy in changed]

    @staticmethod
    def open(source: Source) -> tuple[Video, range]:
        if isinstance(source, Video):
            return source, range(len(source))
        video = Video(source.path)
        return video, video.between(source.start, source.end)

    def numbers(self, video: Video, within: range, draw: Draw) -> list[int]:
        end = video.times[within.stop] if within.stop < len(video) else video.duration
        stretch = FrameRange(video.times[within.start : within.stop], end - video.times[within.start])
        return (within.start + choose_frames(stretch, self.settings, draw)).tolist()

    def _read(
        self, video: Video, within: range, draws: Sequence[Draw], size: Size, expected: Sequence[int] = ()
    ) -> tuple[Tensor, ...]:
        numbers = [number for draw in draws for number in self.numbers(video, within, draw)]
        return (
            torch.from_numpy(self.cache.pixels(video, numbers, size, expected))
            .permute(0, 3, 1, 2)
            .chunk(len(draws))
        )
