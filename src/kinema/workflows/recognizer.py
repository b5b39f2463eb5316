"""A trained model together with its classes and preprocessing."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kinema.config.data import DataSettings
from kinema.config.keywords import takes_settings
from kinema.config.machine import MachineSettings
from kinema.config.timeline import TimelineSettings
from kinema.errors import KinemaError, UnreadableVideo, UsageError, needing_full_package, some
from kinema.files import PathLike
from kinema.inference.engine import Engine
from kinema.inference.predictor import Predictor, VideoOutput
from kinema.inference.segments import Scored, Segment, SegmentRules, segments, smoothed
from kinema.inference.windows import TimeBin, windows
from kinema.preprocess.cropping import scoring_canvas
from kinema.preprocess.reader import Excerpt, Source
from kinema.progress import log, track
from kinema.report import text
from kinema.report.results import Metrics
from kinema.runs.metadata import ModelMetadata, weights_file
from kinema.sharding import ONE_PROCESS, ProcessGroup
from kinema.video import Video
from kinema.video.memory import MemoryVideo, arriving
from kinema.video.scan import Damage, TimedFrame, claimed_seconds, scan
from kinema.workflows.zero_shot import is_model_name, load_with_labels

if TYPE_CHECKING:
    from torch import nn

    from kinema.models.base import VideoModel

VideoLike = Any
"""A path, a `Video`, or frames in memory: uint8 RGB of shape (T, 3, H, W) or (T, H, W, 3)."""
_MEMORY_FPS = 30.0


class Prediction(NamedTuple):
    label: str
    probability: float


class Predictions(list[Prediction]):
    """The likeliest classes of one video, best first."""

    unfamiliar: bool | None = None
    """Whether the video is unlike the training footage; None for a model that cannot tell."""


class Interval(NamedTuple):
    start: float
    end: float


class Timeline(list[Segment]):
    """Segments in the order of their starts, and the stretches that could not be read."""

    def __init__(self) -> None:
        self.damaged: list[Damage] = []
        self.unfamiliar: list[Interval] | None = None
        """The stretches that are unlike the training footage; None for a model that cannot tell."""
        self._judged_seconds = 0.0

    @property
    def unfamiliar_fraction(self) -> float | None:
        if self.unfamiliar is None:
            return None
        return sum(end - start for start, end in self.unfamiliar) / self._judged_seconds

    def note(self, time_bin: TimeBin, is_unfamiliar: bool) -> None:
        """Records what the model says of one window's familiarity."""
        self.unfamiliar, (start, end) = self.unfamiliar or [], time_bin[:2]
        self._judged_seconds += max(end - start, 1e-9)
        if is_unfamiliar:
            joins = self.unfamiliar and start - self.unfamiliar[-1].end < 1e-3
            self.unfamiliar.append(
                Interval(self.unfamiliar.pop().start if joins else round(start, 3), round(end, 3))
            )

    def document(self, video: str) -> dict[str, Any]:
        """Returns the entry that `kinema predict --timeline --json` prints for this video."""
        return {
            "video": video,
            "segments": [segment._asdict() for segment in sorted(self)],
            "damaged": [stretch._asdict() for stretch in self.damaged],
            "unfamiliar": self.unfamiliar and [stretch._asdict() for stretch in self.unfamiliar],
            "unfamiliar_fraction": self.unfamiliar_fraction,
        }

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text("\n".join(text.timeline(self.document("Timeline"))))


class Recognizer:
    """Labels videos with a trained model. `kinema.load` and `kinema.train` return one."""

    def __init__(
        self, engine: Engine, metadata: ModelMetadata, file: Path, group: ProcessGroup = ONE_PROCESS
    ) -> None:
        self.metadata, self.file, self.group = metadata, file, group
        self.predictor = Predictor(engine, metadata)

    def __repr__(self) -> str:
        return f"Recognizer({self.metadata.clip.model}, classes: {some(self.classes)})"

    @property
    def classes(self) -> list[str]:
        return list(self.metadata.classes)

    @property
    def model(self) -> Any:
        """The torch module, from normalised clips to logits that are not yet divided by the temperature."""
        return getattr(self.video_model, "module", self.video_model)

    @property
    def video_model(self) -> "VideoModel":
        """The same, with the user's own module inside the wrapper that gives it an encoder and a head."""
        if (model := getattr(self.predictor.engine, "model", None)) is None:
            raise KinemaError("this needs the PyTorch model: give the run folder, not the exported file")
        return model

    def predict(
        self, video: VideoLike, top: int = 5, *, views: str | int | None = None, fps: float | None = None
    ) -> Any:
        """Returns the likeliest classes, best first; for several paths, a list of those.

        `fps` is the rate of frames in memory or in a folder, which is 30 unless given.
        """
        outputs, many = self._outputs(video, views, fps)
        ranked = [self.ranked(output, top) for output in outputs]
        return ranked if many else ranked[0]

    def embed(self, video: VideoLike, *, views: str | int | None = None, fps: float | None = None) -> Any:
        """Returns the vector that the classifier reads, averaged over frames and views.

        Several paths give a row each. The result is a tensor, or a NumPy array if torch is not installed.
        """
        outputs, many = self._outputs(video, views, fps)
        rows = [output.embedding for output in outputs]
        vectors = (np.stack(rows) if many else rows[0]) if rows else np.zeros((0, 0), np.float32)
        try:
            import torch
        except ImportError:
            return vectors
        return torch.from_numpy(vectors)

    @takes_settings(DataSettings)
    def evaluate(
        self, data: Any, split: str | None = None, views: str | int | None = None, **settings: Any
    ) -> Metrics:
        """Scores the clips of `data` that the model has not seen, as `kinema evaluate` does."""
        with needing_full_package("evaluate"):
            from kinema.workflows.evaluate import score_data

            scores, _, _ = score_data(self, data, split, views_text(views), DataSettings.parse(settings))
            return Metrics(scores.summary())

    @takes_settings(TimelineSettings)
    def timeline(self, video: VideoLike, *, fps: float | None = None, **settings: Any) -> Timeline:
        """Says when each action happens in a video of any length."""
        found = Timeline()
        self.fill_timeline(
            found, video, SegmentRules.of(self.metadata, TimelineSettings.parse(settings)), fps
        )
        return found

    @takes_settings(TimelineSettings)
    def stream(self, frames: Iterable[Any], fps: float = _MEMORY_FPS, **settings: Any) -> Iterator[Segment]:
        """Does the same on frames as they arrive: uint8 RGB at `fps`, or (seconds, frame) pairs.

        Each segment comes out once it has ended.
        """
        rules = SegmentRules.of(self.metadata, TimelineSettings.parse(settings))
        return segments(self.window_scores(frames, rules, fps, live=True), self.metadata, rules)

    def fill_timeline(
        self,
        found: Timeline,
        video: VideoLike,
        rules: SegmentRules,
        fps: float | None = None,
        go_on: Callable[[Scored], bool] = lambda _: True,
    ) -> None:
        """Adds segments as they are found, for as long as `go_on` says so after each window."""
        source = self._source(video, fps) if _is_path(video) else None
        seconds = (
            (source.end or claimed_seconds(source.path, source.fps)) if isinstance(source, Excerpt) else 0
        )
        scored = self.window_scores(video, rules, fps, found)
        scored = track(takewhile(go_on, scored), "Scanning", round(seconds / rules.stride))
        try:
            for segment in segments(scored, self.metadata, rules):
                found.append(segment)
        finally:
            found.sort()

    def window_scores(
        self,
        video: VideoLike,
        rules: SegmentRules,
        fps: float | None = None,
        timeline: Timeline | None = None,
        live: bool = False,
    ) -> Iterator[Scored]:
        """Yields smoothed probabilities over time. Damaged and unfamiliar stretches go to `timeline`."""
        notes, familiarity = Timeline() if timeline is None else timeline, self.predictor.familiarity

        def frames() -> Iterator[TimedFrame | Damage]:
            for item in self._frames(video, fps):
                if isinstance(item, Damage):
                    log.warning(f"{video}: damaged from {item.start:.2f} s to {item.end:.2f} s")
                    notes.damaged.append(item)
                yield item

        def scores() -> Iterator[Scored]:
            for time_bin, found in self.predictor.run(
                windows(frames(), self.metadata.clip, rules.stride), live
            ):
                if found and familiarity and timeline is not None:
                    timeline.note(time_bin, bool(familiarity.is_unfamiliar(found.embeddings)))
                if found:
                    yield time_bin, found.probabilities

        return smoothed(scores(), rules)

    def ranked(self, output: VideoOutput, top: int) -> Predictions:
        """Names the `top` likeliest classes, best first."""
        if top < 1:
            raise UsageError(f"top = {top}: must be at least 1")
        order = np.argsort(-output.probabilities, kind="stable")[:top]
        ranked = Predictions(
            Prediction(self.metadata.classes[n], float(output.probabilities[n])) for n in order
        )
        ranked.unfamiliar = output.unfamiliar
        return ranked

    def excerpt(self, path: PathLike, fps: float | None = None) -> Excerpt:
        """Reads a path that may end in an interval. Frames in a folder have the rate given in training."""
        if fps is not None and not fps > 0:
            raise UsageError(f"fps = {fps}: must be above 0")
        return Excerpt.parse(os.fspath(path), fps or self.metadata.fps)

    def _source(self, video: VideoLike, fps: float | None) -> Source:
        if _is_path(video):
            return self.excerpt(video, fps)
        return video if isinstance(video, Video) else MemoryVideo(video, _MEMORY_FPS if fps is None else fps)

    def _frames(self, video: VideoLike, fps: float | None) -> Iterator[TimedFrame | Damage]:
        size_for = partial(scoring_canvas, settings=self.metadata.clip)
        if isinstance(video, Video):
            yield from scan(video.path, size_for, video.given_fps)
        elif not _is_path(video):
            yield from arriving(_iterable(video), _MEMORY_FPS if fps is None else fps, size_for)
        else:
            path, start, end, rate = self.excerpt(video, fps)
            for item in scan(path, size_for, rate):
                if end is not None and item[0] >= end:
                    return
                if (item.end if isinstance(item, Damage) else item.time) >= (start or 0):
                    yield item

    def _outputs(
        self, video: VideoLike, views: str | int | None, fps: float | None
    ) -> tuple[list[VideoOutput], bool]:
        """Also says whether `video` stands for several videos, as any iterable of paths does."""
        many = False
        if not (_is_path(video) or isinstance(video, Video) or hasattr(_iterable(video), "shape")):
            items = iter(video)
            first = list(islice(items, 1))
            many = not first or _is_path(first[0]) or isinstance(first[0], Video)
            video = chain(first, items)
        outputs = []
        sources = [self._source(one, fps) for one in (video if many else [video])]
        for output in self.predictor.outputs(sources, views_text(views)):
            if isinstance(output, UnreadableVideo):
                raise output
            outputs.append(output)
        return outputs, many


def views_text(views: str | int | None) -> str | None:
    """A number of views means that many clips of one crop."""
    return None if views is None else f"{views}x1" if str(views).isdecimal() else str(views)


def _is_path(video: VideoLike) -> bool:
    return isinstance(video, str | os.PathLike)


def _iterable(video: VideoLike) -> Iterable[Any]:
    if not isinstance(video, Iterable):
        raise UsageError(f"expected a path or frames, not {type(video).__name__}")
    return video


@takes_settings(MachineSettings)
def load(
    model: PathLike,
    *,
    labels: Sequence[str] | None = None,
    module: "nn.Module | None" = None,
    **settings: Any,
) -> Recognizer:
    """Loads a run folder, its model.safetensors, an exported .onnx file, or a run at hf:OWNER/NAME.

    With `labels`, `model` names a pretrained model that reads them as text, such as xclip_b32.
    A run that trained your own module needs that `module`, which gets the run's weights, unless the model
    has been registered.
    """
    wanted = MachineSettings.parse(settings)
    if labels is None:
        return load_recognizer(Path(model), wanted, module=module)
    if not is_model_name(os.fspath(model)):
        weights_file(Path(model))
        raise UsageError(f"{model}: has classes of its own; labels as text need a model such as xclip_b32")
    return Recognizer(*load_with_labels(os.fspath(model), labels, wanted), Path(model))


def as_recognizer(model: "PathLike | Recognizer", **settings: Any) -> Recognizer:
    """Loads a model with these settings. One that is loaded already may hold the user's own module."""
    if not isinstance(model, Recognizer):
        return load(model, **settings)
    if is_model_name(str(model.file)):
        return load(model.file, labels=model.classes, **settings)
    module = getattr(model.video_model, "module", None)
    return load(model.file, module=copy.deepcopy(module), **settings)


def load_recognizer(
    model: Path,
    wanted: MachineSettings,
    *,
    shared: bool = False,
    module: "nn.Module | None" = None,
    find_labels: Callable[[], Sequence[str]] | None = None,
) -> Recognizer:
    """With `shared`, scoring is divided among the processes that torchrun or `--devices` started.

    `find_labels` is called if `model` has not been trained, and so needs its classes as text.
    """
    if is_model_name(name := model.as_posix()):
        with needing_full_package(f"loading {name}"):
            from kinema.workflows.sharing import pushed_weights

        if pushed := pushed_weights(name):
            model = pushed
        elif find_labels:
            engine, metadata = load_with_labels(name, find_labels(), wanted, shared=shared)
            return Recognizer(engine, metadata, model, engine.runtime)
        else:
            raise UsageError(f"{name}: has no classes yet; train it, or give `predict` some --labels")
    path = weights_file(model)
    if path.suffix.lower() == ".onnx":
        from kinema.inference.onnx import OnnxEngine

        group = ONE_PROCESS
        if shared and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            from kinema.runtime import Runtime

            group = Runtime.choose(wanted, shared=True)
        exported = OnnxEngine(path, wanted)
        return Recognizer(exported, exported.metadata, path, group)
    with needing_full_package(f"loading {model}"):
        from kinema.acceleration.engine import load_engine
        from kinema.runtime import Runtime

    runtime = Runtime.choose(wanted, shared=shared)
    return Recognizer(*load_engine(path, runtime, module), path, runtime)
