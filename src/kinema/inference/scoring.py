"""Running videos through an engine: views batched across videos, and merged by video."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from kinema.acceleration.engine import Engine, Outputs, probabilities_of
from kinema.config.clip import parse_views
from kinema.datasets import Sample
from kinema.datasets.sample import class_key
from kinema.errors import UnreadableVideo
from kinema.evaluation.metrics import Scores
from kinema.preprocess.reader import ClipReader, Source, stacked
from kinema.preprocess.sampling import View
from kinema.progress import track
from kinema.runs.metadata import ModelMetadata
from kinema.runtime import Runtime

Key = TypeVar("Key")
_PIXELS_A_BATCH = {"cpu": 2**20, "mps": 2**22, "cuda": 2**24}
_CLIPS_A_READ = 5  # bounds the memory of many views, yet lets a few share one decoding


class VideoOutput(NamedTuple):
    """For one video, over all its views."""

    probabilities: Tensor
    embedding: Tensor
    frame_votes: Tensor
    """For each class, how many sampled frames picked it."""


@dataclass
class Scorer:
    engine: Engine
    metadata: ModelMetadata
    runtime: Runtime
    reader: ClipReader

    def run(
        self, clips: Iterable[tuple[Key, Tensor | None]], live: bool = False
    ) -> Iterator[tuple[Key, Outputs | None]]:
        """Each clip's outputs, in order; None passes through. With `live`, none waits for a full batch."""
        clip, stream = self.metadata.clip, iter(clips)
        size = max(
            1, _PIXELS_A_BATCH[self.runtime.device.type] // (clip.frames * clip.segment * clip.size**2)
        )
        while batch := list(islice(stream, 1 if live else size)):
            present = [pixels for _, pixels in batch if pixels is not None]
            with self.runtime.active():
                rows = deque(zip(*self.engine(stacked(present)), strict=True) if present else ())
            yield from ((key, None if pixels is None else Outputs(*rows.popleft())) for key, pixels in batch)

    def verdicts(
        self, sources: Sequence[Source], views: str | None = None
    ) -> Iterator[VideoOutput | UnreadableVideo]:
        clips, crops = parse_views(views or self.metadata.clip.views)
        reads = [
            [View(n, clips) for n in range(clips)][at : at + _CLIPS_A_READ]
            for at in range(0, clips, _CLIPS_A_READ)
        ]
        failures: dict[int, UnreadableVideo] = {}

        def read(job: tuple[int, list[View]]) -> Sequence[tuple[int, Tensor | None]]:
            number, chosen = job
            try:
                return [(number, clip) for clip in self.reader.views(sources[number], chosen, crops)]
            except UnreadableVideo as error:
                failures.setdefault(number, error)
                return [(number, None)]

        jobs = ((number, chosen) for number in range(len(sources)) for chosen in reads)
        stream = (view for found in self.runtime.map(read, jobs, 8 * self.runtime.workers) for view in found)
        for number, results in groupby(self.run(stream), key=lambda result: result[0]):
            outputs = [output for _, output in results if output is not None]
            yield failures.pop(number) if number in failures else self._merged(outputs)

    def _merged(self, views: list[Outputs]) -> VideoOutput:
        probabilities, logits, frame_logits, embeddings = (
            torch.stack(part) for part in zip(*views, strict=True)
        )
        by_logits = self.metadata.clip.merge == "logits"
        return VideoOutput(
            probabilities_of(logits.mean(0), self.metadata) if by_logits else probabilities.mean(0),
            embeddings.mean(0),
            frame_logits.argmax(-1).flatten().bincount(minlength=len(self.metadata.classes)),
        )

    def scores(self, samples: Sequence[Sample], views: str | None = None) -> Scores:
        """Each process scores its share of the videos, unpadded; every process gets the whole table."""
        runtime, metadata = self.runtime, self.metadata
        share = samples[runtime.rank :: runtime.processes]
        verdicts = track(self.verdicts(share, views), "Scoring", len(share))
        mine = [
            found.reason
            if isinstance(found, UnreadableVideo)
            else (found.probabilities.numpy(), found.frame_votes.numpy())
            for found in verdicts
        ]
        shares = runtime.gather(mine)
        outcomes = [
            shares[number % runtime.processes][number // runtime.processes] for number in range(len(samples))
        ]
        scored = [
            (sample, found)
            for sample, found in zip(samples, outcomes, strict=True)
            if isinstance(found, tuple)
        ]

        columns = {class_key(name): column for column, name in enumerate(metadata.classes)}
        shape = len(scored), len(metadata.classes)
        probabilities, labels, votes = (
            np.zeros(shape, np.float32),
            np.zeros(shape, bool),
            np.zeros(shape, np.int32),
        )
        for row, (sample, found) in enumerate(scored):
            probabilities[row], votes[row] = found
            labels[row, [columns[class_key(label)] for label in sample.labels]] = True
        by_frame = bool(scored) and metadata.clip.scores_frames and not metadata.multi_label
        return Scores(
            metadata.classes,
            [sample.name for sample, _ in scored],
            probabilities,
            labels,
            metadata.multi_label,
            float(votes[labels].sum() / votes.sum()) if by_frame else None,
            {
                sample.name: found
                for sample, found in zip(samples, outcomes, strict=True)
                if isinstance(found, str)
            },
        )
