"""Running videos through an engine: views are batched across videos, and merged by video."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby, islice
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from kinema.config.clip import parse_views
from kinema.errors import UnreadableVideo
from kinema.inference.engine import Engine, Floats, Outputs
from kinema.inference.familiarity import Familiarity
from kinema.preprocess.cropping import scoring_canvas, scoring_crops
from kinema.preprocess.reader import ClipReader, Source, cut, frame_range, stack_clips
from kinema.preprocess.sampling import View, piece_seconds
from kinema.runs.metadata import ModelMetadata
from kinema.video import Video
from kinema.video.picture import Pixels

Key = TypeVar("Key")
_PIXELS_A_BATCH = {"cpu": 2**20, "mps": 2**22, "cuda": 2**24}
_FEWEST_BYTES_A_READ, _MOST_BYTES_A_READ = 2**23, 2**26


class VideoOutput(NamedTuple):
    """What a model says of one video, over all its views."""

    probabilities: Floats
    embedding: Floats
    frame_votes: NDArray[np.int64]
    """For each class, this counts the sampled frames that picked it."""
    view_probabilities: Floats
    unfamiliar: bool | None
    """Whether no view is like the training footage; None for a model that cannot tell."""


def plan_clips(
    reader: ClipReader, source: Source, views: str | None = None, *, covers: bool
) -> tuple[Video, list[list[int]]]:
    """Returns the video and the frame numbers of each of its views.

    With `covers`, a video that is longer than the views cover is cut into pieces, and each gets all of them.
    """
    video, frames = reader.open(source)
    clips = parse_views(views or reader.settings.views)[0]
    longest = piece_seconds(reader.settings, frame_range(video, frames).duration) if covers else None
    pieces = cut(video, frames, longest)
    return video, [
        reader.frame_numbers(video, piece, View(n, clips)) for piece in pieces for n in range(clips)
    ]


class Predictor:
    """Joins an engine to the preprocessing that its model was trained with."""

    def __init__(self, engine: Engine, metadata: ModelMetadata, reader: ClipReader | None = None) -> None:
        self.engine, self.metadata, self.reader = engine, metadata, reader or ClipReader(metadata.clip)
        self.familiarity = Familiarity(metadata.prototypes) if metadata.prototypes else None
        self._clip_pixels = metadata.clip.frames * metadata.clip.segment * metadata.clip.size**2

    def run(
        self, clips: Iterable[tuple[Key, Pixels | None]], live: bool = False
    ) -> Iterator[tuple[Key, Outputs | None]]:
        """Yields each clip's outputs, in order; None passes through. With `live`, none waits for a batch."""
        size = 1 if live else max(1, _PIXELS_A_BATCH[self.engine.placement.device] // self._clip_pixels)
        stream = iter(clips)
        while batch := list(islice(stream, size)):
            present = [pixels for _, pixels in batch if pixels is not None]
            rows = deque(zip(*self.engine(stack_clips(present)), strict=True) if present else ())
            yield from ((key, None if pixels is None else Outputs(*rows.popleft())) for key, pixels in batch)

    def plan(self, source: Source, views: str | None = None) -> tuple[Video, list[list[int]]]:
        """Returns the video and the frame numbers of each clip that is scored."""
        return plan_clips(self.reader, source, views, covers=self._covers(views))

    def outputs(
        self, sources: Iterable[Source], views: str | None = None
    ) -> Iterator[VideoOutput | UnreadableVideo]:
        """Yields each video's output, or the error that it could not be read with."""
        settings, placement = self.metadata.clip, self.engine.placement
        clips, crops = parse_views(views or settings.views)
        budget = min(max(6 * clips * self._clip_pixels, _FEWEST_BYTES_A_READ), _MOST_BYTES_A_READ)
        failures: dict[int, UnreadableVideo] = {}

        def read(source: Source) -> Iterable[Pixels] | UnreadableVideo:
            try:
                video, planned = self.plan(source, views)
                height, width = size = scoring_canvas(video.size, settings, crops)
                fits = 3 * height * width * sum(map(len, planned)) <= budget
                return (self.reader.read if fits else self.reader.stream)(video, planned, size)
            except UnreadableVideo as error:
                return error

        def cropped(number: int, found: Iterable[Pixels] | UnreadableVideo) -> Iterator[Pixels | None]:
            try:
                if isinstance(found, UnreadableVideo):
                    raise found
                yield from (crop for clip in found for crop in scoring_crops(clip, settings, crops))
            except UnreadableVideo as error:
                failures[number] = error
                yield None

        parallelism, on_cpu = placement.parallelism, placement.device == "cpu"
        parallelism = parallelism if self.reader.is_thread_safe else replace(parallelism, workers=0)
        videos = parallelism.map(read, sources, 8 * parallelism.workers, item_bytes=budget, on_cpu=on_cpu)
        stream = ((number, crop) for number, found in enumerate(videos) for crop in cropped(number, found))
        for number, results in groupby(self.run(stream), key=lambda result: result[0]):
            found = [output for _, output in results if output is not None]
            yield (
                failures.pop(number)
                if number in failures
                else self.merge(found, clips * crops, self._covers(views))
            )

    def _covers(self, views: str | None) -> bool:
        return self.metadata.covers_long_clips and views is None

    def merge(self, outputs: list[Outputs], views_a_piece: int, covers: bool) -> VideoOutput:
        """Joins the outputs of one video's views."""
        metadata = self.metadata
        probabilities, logits, frame_logits, embeddings = map(np.stack, zip(*outputs, strict=True))

        def mean(chosen: np.ndarray) -> Floats:
            if metadata.clip.merge == "probabilities":
                return probabilities[chosen].mean(0)
            merged = logits[chosen].mean(0)
            return np.exp(
                -np.logaddexp(0, -merged) if metadata.multi_label else merged - np.logaddexp.reduce(merged)
            )

        every = np.arange(len(outputs))
        unfamiliar = self.familiarity.is_unfamiliar(embeddings) if self.familiarity else None
        # Views of something that the model has never seen must not outvote those that it knows.
        known = every[~unfamiliar] if covers and unfamiliar is not None and not unfamiliar.all() else every
        if metadata.multi_label:  # a class is in the video if it is in any piece of it
            merged = np.max(
                [mean(piece) for piece in every.reshape(-1, views_a_piece) if np.isin(piece, known).any()], 0
            )
        else:
            # A video in which something happens is of that class, however long nothing happens around it.
            active = known[probabilities[known].argmax(1) != metadata.background_index]
            merged = mean(active if len(active) and covers else known)
        votes = np.bincount(frame_logits.argmax(-1).ravel(), minlength=len(metadata.classes))
        return VideoOutput(
            merged,
            embeddings.mean(0),
            votes,
            probabilities,
            None if unfamiliar is None else bool(unfamiliar.all()),
        )
