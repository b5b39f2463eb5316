"""Opening a data set's videos: which are missing or unreadable, and which footage each sample shows."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

from kinema import machine
from kinema.datasets.overlap import Copies, Footage, Recording
from kinema.datasets.sample import Dataset, Sample
from kinema.errors import UnreadableVideo
from kinema.progress import track
from kinema.sharding import ONE_PROCESS, ProcessGroup, sharded
from kinema.video import Video
from kinema.video.fingerprint import Fingerprint, fingerprint_of
from kinema.video.picture import Size

Value = TypeVar("Value")
Depth = Literal["index", "fingerprint", "every frame"]
"""How far each video is read. Fingerprints take every frame too, but leave damage to those who meet it."""
_OVERRUN_SECONDS, _OVERRUN_FRACTION = 2, 0.1  # annotations often end a little after their recording


class VideoInfo(NamedTuple):
    """What is kept of each video of a large set."""

    digest: str
    duration: float
    fps: float
    size: Size
    codec: str

    @property
    def pixels(self) -> float:
        return self.duration * self.fps * self.size[0] * self.size[1]


Known = Mapping[str, VideoInfo]
"""What an earlier audit found, by relative path."""


@dataclass
class Audit:
    dataset: Dataset
    videos: dict[str, VideoInfo] = field(default_factory=dict)
    fingerprints: dict[str, Fingerprint] = field(default_factory=dict)
    readable: list[Sample] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    """The reasons, by the sample's name."""

    def seconds(self, sample: Sample) -> float:
        duration = self.videos[sample.path].duration
        return min(sample.end or duration, duration) - (sample.start or 0)

    def footage(self, samples: Iterable[Sample]) -> dict[Sample, Footage]:
        return {
            sample: Footage(self._recording(sample.path), start, start + self.seconds(sample))
            for sample in samples
            for start in [sample.start or 0]
        }

    @cached_property
    def copies(self) -> Copies:
        return Copies(map(self._recording, self.videos), files=self.fingerprints)

    def overlaps(
        self, samples: Sequence[Sample], others: Sequence[Sample] | None = None
    ) -> dict[Sample, Sample]:
        """Pairs each sample with one of the others that shows the same footage, or with an earlier one."""
        own, theirs = self.footage(samples), None if others is None else self.footage(others)
        found = self.copies.overlaps(list(own.values()), None if theirs is None else list(theirs.values()))
        first, second = list(own), list(own if theirs is None else theirs)
        return {first[number]: second[other] for number, other in found.items()}

    def _recording(self, path: str) -> Recording:
        return Recording(self.videos[path].digest, self.videos[path].duration, self.fingerprints.get(path))


def audit(
    dataset: Dataset,
    samples: list[Sample] | None = None,
    *,
    depth: Depth = "fingerprint",
    known: Known | None = None,
    group: ProcessGroup = ONE_PROCESS,
) -> Audit:
    """Opens the videos of the samples, by default all of the data set's, sharing the work within the group.

    A `known` video keeps its samples even if it has gone bad since, so that a run can be resumed past it.
    """
    samples = dataset.samples if samples is None else samples
    result, known = Audit(dataset), known or {}
    present = []
    for path, sample in {sample.path: sample for sample in samples}.items():
        if path in dataset.item_shapes or os.path.exists(path):
            present.append(sample)
        else:
            result.missing.append(path)

    def probe(sample: Sample) -> tuple[VideoInfo | str, Fingerprint | None]:
        if sample.path in dataset.item_shapes:
            digest, (frames, height, width, _) = dataset.item_shapes[sample.path]
            return VideoInfo(digest, frames / 30, 30, (height, width), "tensors"), None
        info = known.get(dataset.relative(sample.path))
        try:
            video = Video(sample.path, sample.fps)
            info = VideoInfo(video.index.digest, video.duration, video.fps, video.size, video.index.codec)
            return info, None if depth == "index" else fingerprint_of(video)
        except UnreadableVideo as error:
            return info if info and depth != "every frame" else error.reason, None

    outcomes = dict(zip((s.path for s in present), _each(probe, present, group), strict=True))
    for sample in samples:
        info, fingerprint = outcomes.get(sample.path, (None, None))
        if isinstance(info, str):
            result.unreadable[sample.name] = info
        elif info and (problem := _beyond_the_end(sample, info, dataset.relative(sample.path) in known)):
            result.unreadable[sample.name] = problem
        elif info:
            result.videos[sample.path] = info
            result.readable.append(sample)
            if fingerprint:
                result.fingerprints[sample.path] = fingerprint
    return result


def _each(work: Callable[[Sample], Value], samples: list[Sample], group: ProcessGroup) -> list[Value]:
    def over(shard: Sequence[Sample]) -> list[Value]:
        workers = max(1, machine.cores() // min(group.processes, machine.local_processes()))
        return list(track(machine.parallel_map(work, shard, workers), "Checking videos", len(shard)))

    return sharded(over, samples, group)


def _beyond_the_end(sample: Sample, video: VideoInfo, accepted_before: bool) -> str | None:
    if (sample.start or 0) >= video.duration:
        return f"the span starts after the video's end at {video.duration:.2f} s"
    overrun = (sample.end or 0) - video.duration
    if overrun > max(_OVERRUN_SECONDS, _OVERRUN_FRACTION * video.duration) and not accepted_before:
        return (
            f"the span ends at {sample.end:g} s, but the video at {video.duration:.2f} s; "
            "are the times frames or milliseconds?"
        )
    return None
