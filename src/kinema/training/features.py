"""Features of frozen extractors, computed once and kept in the cache."""

import os
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from kinema.config.clip import ClipSettings
from kinema.config.probe import Extractor
from kinema.datasets.scenes import scene_colours
from kinema.errors import UnreadableVideo
from kinema.models.motion import STEPS
from kinema.models.probe import REVISION, Extractors
from kinema.preprocess.cropping import scoring_canvas
from kinema.preprocess.reader import ClipReader, Source, stack_clips
from kinema.progress import clock, log, task
from kinema.runtime import Runtime
from kinema.sharding import sharded
from kinema.video import Video, cache

_KIND = "features"
_WORTH_AN_ESTIMATE = 8
_CLIPS_A_BATCH = {"cpu": 4, "mps": 8, "cuda": 32}


class Clip(NamedTuple):
    """Some frames of a source, under a key that stands for their content."""

    source: Source
    frames: list[int]
    key: str

    @classmethod
    def of(cls, source: Source, video: Video, frames: list[int]) -> "Clip":
        # A prepared copy has its original's digest, but other pixels.
        size = os.path.getsize(video.path) if os.path.isfile(video.path) else 0
        return cls(source, frames, repr((video.index.digest, video.size, size, frames)))


class Extracted(NamedTuple):
    features: list[np.ndarray]
    """For each extractor, float16 of shape (STEPS, width)."""
    scene: np.ndarray


class FeatureStore:
    """Gives the features of clips from the cache, and computes and stores those that it lacks."""

    def __init__(
        self, extractors: Extractors, revisions: Sequence[str], settings: ClipSettings, runtime: Runtime
    ) -> None:
        """`revisions` tell each extractor's weights from any others."""
        self.extractors, self.runtime, self.reader = extractors, runtime, ClipReader(settings)
        self._names = [
            repr((REVISION, one.model_dump_json(), revision, settings.size, runtime.precision))
            for one, revision in zip(extractors.extractors, revisions, strict=True)
        ]
        self._names.append(repr((REVISION, "scene", settings.size)))
        self.batch_size = _CLIPS_A_BATCH[runtime.device.type]
        self.waited = 0.0
        """The seconds that were spent waiting for decoding."""

    def get(self, clips: Sequence[Clip], more: float = 0) -> list[Extracted | str]:
        """Returns each clip's features, or why it cannot be read. The processes share the work.

        The estimate of the time allows for `more` clips to come for each of these.
        """
        return sharded(partial(self.get_own, more=more), clips, self.runtime)

    def seconds_a_clip(self) -> float:
        """Times the arithmetic on a blank clip."""
        settings = self.reader.settings
        blank = np.zeros((settings.frames, 3, settings.size, settings.size), np.uint8)
        for _ in range(2):  # the first sets kernels up
            started = time.perf_counter()
            self._compute([blank], self.extractors.extractors)
        return time.perf_counter() - started

    def get_own(self, clips: Sequence[Clip], more: float | None = None) -> list[Extracted | str]:
        """Does the same in this process alone."""
        parts = [[cache.read(_KIND, name + clip.key) for name in self._names] for clip in clips]
        parts = [[part if _is_whole(part) else None for part in own] for own in parts]
        lacking = [number for number, own in enumerate(parts) if None in own]
        failures: dict[int, str] = {}
        if more is not None and len(lacking) > _WORTH_AN_ESTIMATE:
            log.info(
                f"Computing features for {len(lacking)} clips ({len(clips) - len(lacking)} are cached); "
                f"the run should take about {clock(len(lacking) * (1 + more) * self.seconds_a_clip())}"
            )
        with task("Computing features", len(lacking)) as advance:
            for batch in self._decoded(clips, lacking, failures, advance):
                wanted = [
                    n for n in range(len(self._names) - 1) if any(parts[own][n] is None for own in batch)
                ]
                computed = self._compute(
                    list(batch.values()), [self.extractors.extractors[n] for n in wanted]
                )
                for row, (number, pixels) in enumerate(batch.items()):
                    new = {n: found[row] for n, found in zip(wanted, computed, strict=True)}
                    for n, array in (new | {-1: scene_colours(pixels)}).items():
                        parts[number][n] = content = _sealed(array)
                        cache.write(_KIND, self._names[n] + clips[number].key, content)
        return [failures.get(number) or _extracted(own) for number, own in enumerate(parts)]

    def _decoded(
        self, clips: Sequence[Clip], numbers: list[int], failures: dict[int, str], advance: Callable[[], None]
    ) -> Iterator[dict[int, np.ndarray]]:
        def read(number: int) -> np.ndarray | str:
            try:
                video, _ = self.reader.open(clips[number].source)
                return self.reader.read(
                    video, [clips[number].frames], scoring_canvas(video.size, self.reader.settings)
                )[0]
            except UnreadableVideo as error:
                return error.reason

        size, batch = self.batch_size, {}
        started = time.perf_counter()
        for number, found in zip(numbers, self.runtime.map(read, numbers, 2 * size), strict=True):
            if isinstance(found, str):
                failures[number] = found
            else:
                batch[number] = found
            if batch and (len(batch) == size or number == numbers[-1]):
                self.waited += time.perf_counter() - started
                yield batch
                batch, started = {}, time.perf_counter()
            advance()

    def _compute(self, clips: list[np.ndarray], extractors: Sequence[Extractor]) -> list[np.ndarray]:
        with torch.no_grad(), self.runtime.autocast():
            batch = self.runtime.to_device(torch.from_numpy(stack_clips(clips))) * (1 / 255)
            return [self.extractors.extract(batch, extractor).cpu().numpy() for extractor in extractors]


def _sealed(array: np.ndarray) -> bytes:
    content = np.nan_to_num(array).clip(-6e4, 6e4).astype(np.float16).tobytes()
    return content + zlib.crc32(content).to_bytes(4)


def _is_whole(entry: bytes | None) -> bool:
    """A damaged entry is computed again."""
    return bool(entry and len(entry) > 4 and zlib.crc32(entry[:-4]).to_bytes(4) == entry[-4:])


def _extracted(entries: list[bytes | None]) -> Extracted:
    *features, scene = (np.frombuffer(entry or b"", np.float16)[:-2] for entry in entries)
    return Extracted([part.reshape(STEPS, -1) for part in features], scene)
