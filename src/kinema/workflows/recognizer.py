"""A trained model together with its classes and preprocessing."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kinema.acceleration.engine import Engine, torch_engine
from kinema.acceleration.export import read_onnx
from kinema.config.data import DataSettings
from kinema.config.machine import MachineSettings
from kinema.config.timeline import TimelineSettings
from kinema.datasets import Sample, read_dataset
from kinema.datasets.sample import class_key
from kinema.datasets.selection import Selection, for_scoring, warn_each
from kinema.errors import KinemaError, UnreadableVideo, UsageError, some
from kinema.evaluation.metrics import Scores
from kinema.files import PathLike
from kinema.inference.scoring import Scorer, VideoOutput
from kinema.inference.segments import Rules, Scored, Segment, segments, smoothed
from kinema.inference.windows import windows
from kinema.models import build
from kinema.models.base import VideoModel
from kinema.models.weights import WithoutRandomStart, load_weights
from kinema.preprocess.cropping import scoring_canvas
from kinema.preprocess.reader import ClipReader, Source
from kinema.progress import log, track
from kinema.runs.metadata import ModelMetadata, weights_file
from kinema.runs.tensors import read_tensors
from kinema.runtime import Runtime
from kinema.video import Video
from kinema.video.memory import MemoryVideo, arriving
from kinema.video.scan import Damage, TimedFrame, claimed_seconds, scan

Footage = Any
"""A path, a `Video`, or frames in memory: uint8 RGB of shape (T, 3, H, W) or (T, H, W, 3)."""


class Prediction(NamedTuple):
    label: str
    probability: float


class Timeline(list[Segment]):
    """Segments in the order of their starts, and the stretches that could not be read."""

    def __init__(self) -> None:
        self.damaged: list[Damage] = []


class Recognizer:
    def __init__(self, metadata: ModelMetadata, runtime: Runtime, network: VideoModel | Engine) -> None:
        self.metadata, self.runtime = metadata, runtime
        self._model = network if isinstance(network, VideoModel) else None
        engine = torch_engine(network, metadata, runtime) if isinstance(network, VideoModel) else network
        self.scorer = Scorer(engine, metadata, runtime, ClipReader(metadata.clip))

    def __repr__(self) -> str:
        return f"Recognizer({self.metadata.clip.model}, classes: {some(self.classes)})"

    @property
    def classes(self) -> list[str]:
        return list(self.metadata.classes)

    @property
    def model(self) -> VideoModel:
        """The torch module: normalised clips → logits, not yet divided by τ."""
        if self._model is None:
            raise KinemaError("this needs the PyTorch model: give the run folder, not the exported file")
        return self._model

    def predict(self, video: Footage, top: int = 5, *, views: str | None = None, fps: float = 30) -> Any:
        """The likeliest classes, best first; for a list of paths, a list of those.

        `fps` is the rate of frames that are given in memory.
        """
        ranked = [self.ranked(verdict, top) for verdict in self._verdicts(video, views, fps)]
        return ranked if _is_many(video) else ranked[0]

    def embed(self, video: Footage, *, views: str | None = None, fps: float = 30) -> Tensor:
        """The vector that the classifier reads, averaged over frames and views; for a list, a row each."""
        vectors = torch.stack([verdict.embedding for verdict in self._verdicts(video, views, fps)])
        return vectors if _is_many(video) else vectors[0]

    def evaluate(
        self, data: PathLike, split: str | None = None, views: str | None = None, **settings: Any
    ) -> dict[str, Any]:
        """The measures of `kinema evaluate --json`. `settings` are the data settings, such as fold."""
        return self.score(self.select(data, split, DataSettings.parse(settings)), views).summary()

    def timeline(self, video: Footage, *, fps: float = 30, **settings: Any) -> Timeline:
        """When each action happens in a video of any length.

        `settings` are stride, smoothing, shortest and merge_gap in seconds, threshold and background.
        """
        rules, found = Rules.of(self.metadata, TimelineSettings.parse(settings)), Timeline()
        windows_expected = claimed_seconds(os.fspath(video)) / rules.stride if _is_path(video) else 0
        scored = track(
            self.window_scores(video, rules, fps, found.damaged), "Scanning", round(windows_expected)
        )
        found += sorted(segments(scored, self.metadata, rules))
        return found

    def stream(self, frames: Iterable[Any], fps: float = 30, **settings: Any) -> Iterator[Segment]:
        """The same on frames as they arrive: uint8 RGB at `fps`, or (seconds, frame) pairs.

        Each segment comes out once it has ended.
        """
        rules = Rules.of(self.metadata, TimelineSettings.parse(settings))
        return segments(self.window_scores(frames, rules, fps, live=True), self.metadata, rules)

    def window_scores(
        self,
        video: Footage,
        rules: Rules,
        fps: float = 30,
        damaged: list[Damage] | None = None,
        live: bool = False,
    ) -> Iterator[Scored]:
        """Smoothed probabilities over time. Damaged stretches are added to `damaged`."""
        size_for = partial(scoring_canvas, settings=self.metadata.clip)
        video = video.path if isinstance(video, Video) else video

        def frames() -> Iterator[TimedFrame | Damage]:
            for item in (
                scan(os.fspath(video), size_for) if _is_path(video) else arriving(video, fps, size_for)
            ):
                if isinstance(item, Damage):
                    log.warning(f"{video}: damaged from {item.start:.2f} s to {item.end:.2f} s")
                    (damaged if damaged is not None else []).append(item)
                yield item

        outputs = self.scorer.run(windows(frames(), self.metadata.clip, rules.stride), live)
        return smoothed(((cell, found.probabilities.numpy()) for cell, found in outputs if found), rules)

    def select(self, data: PathLike, split: str | None, settings: DataSettings) -> Selection:
        """The clips of `data` that may be scored. Classes are matched by name."""
        if split not in (None, "train", "val", "test"):
            raise UsageError(f"split = {split!r}: choose train, val or test")
        dataset = read_dataset(
            data, settings.replace(multi_label=settings.multi_label or self.metadata.multi_label)
        )
        known = set(map(class_key, self.classes))
        if not known & set(map(class_key, dataset.classes)):
            raise KinemaError(
                f"{data}: has none of the model's classes ({some(self.classes)}), but {some(dataset.classes)}"
            )
        selection = for_scoring(dataset, split, set(self.metadata.trained), set(self.metadata.leaked))
        foreign = {
            s: [label for label in s.labels if class_key(label) not in known] for s in selection.samples
        }
        selection.leave_out(
            {s: f"the model has no class {labels[0]!r}" for s, labels in foreign.items() if labels}
        )
        return selection

    def score(self, selection: Selection, views: str | None = None) -> Scores:
        return scores_of(self.scorer, selection, selection.samples, views)

    def ranked(self, verdict: VideoOutput, top: int) -> list[Prediction]:
        if top < 1:
            raise UsageError(f"top = {top}: must be at least 1")
        order = verdict.probabilities.argsort(descending=True, stable=True)[:top].tolist()
        return [
            Prediction(self.metadata.classes[number], float(verdict.probabilities[number]))
            for number in order
        ]

    def _verdicts(self, video: Footage, views: str | None, fps: float) -> Iterator[VideoOutput]:
        sources = [as_source(one, fps) for one in (video if _is_many(video) else [video])]
        for verdict in self.scorer.verdicts(sources, views):
            if isinstance(verdict, UnreadableVideo):
                raise verdict
            yield verdict


def scores_of(
    scorer: Scorer, selection: Selection, samples: Sequence[Sample], views: str | None = None
) -> Scores:
    """The samples' scores, with all that the selection had to skip."""
    scores = scorer.scores(samples, views)
    warn_each([f"skipped {name}: {reason}" for name, reason in scores.unreadable.items()])
    scores.unreadable = selection.unreadable() | scores.unreadable
    scores.left_out = {sample.name: reason for sample, reason in selection.left_out.items()}
    return scores


def _is_path(video: Footage) -> bool:
    return isinstance(video, str | os.PathLike)


def _is_many(video: Footage) -> bool:
    return isinstance(video, list | tuple) and bool(video) and isinstance(video[0], str | os.PathLike | Video)


def as_source(video: Footage, fps: float) -> Source:
    if _is_path(video):
        return Sample(os.fspath(video))
    if isinstance(video, Video):
        return video
    if not isinstance(video, Iterable):
        raise UsageError(f"expected a path or frames, not {type(video).__name__}")
    return MemoryVideo(list(video), fps)


def load(model: PathLike, **settings: Any) -> Recognizer:
    """From a run folder, its model.safetensors or an exported .onnx file.

    `settings` are precision, device, workers and threads.
    """
    return load_on(Path(model), Runtime.choose(MachineSettings.parse(settings)))


def load_on(model: Path, runtime: Runtime) -> Recognizer:
    path = weights_file(model)
    if path.suffix == ".onnx":
        metadata, engine = read_onnx(path, runtime)
        return Recognizer(metadata, runtime, engine)
    weights, document = read_tensors(path)
    metadata = ModelMetadata.stored(document, path)
    # Loading leaves the caller's random stream as it was.
    with torch.random.fork_rng(devices=[]), WithoutRandomStart():
        network = build(metadata.clip, len(metadata.classes))
    load_weights(network, weights, origin=str(path))
    return Recognizer(metadata, runtime, network.eval())
