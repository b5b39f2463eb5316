"""From the settings that were asked for to those that are decided, given the data and the machine."""

import statistics
from dataclasses import dataclass
from typing import Any, NamedTuple

from kinema.config import recipes
from kinema.config.resolved import BatchSettings, InitSettings, LoopSettings, StepSettings
from kinema.config.settings import Settings
from kinema.datasets.sample import held_out_split
from kinema.datasets.selection import Selection
from kinema.errors import UsageError
from kinema.preprocess.sampling import piece_seconds, window_seconds
from kinema.progress import log
from kinema.runtime import Runtime
from kinema.training.batches import visits_an_epoch

_CLIPS_WORTH_COMPILING = 200_000


class LongClips(NamedTuple):
    """What is done with a clip that is longer than the views cover. A run's config.json keeps both."""

    covers_long_clips: bool = False
    """Whether it gets more views when it is scored."""
    repeats_long_clips: bool = False
    """Whether it is visited more often in training."""

    @classmethod
    def of(cls, settings: Settings, given: dict[str, Any]) -> "LongClips":
        """Views that were given, and those of a published protocol, are kept as they are."""
        usual = "3x1" if settings.sampling == "window" else "1x1"
        is_kinemas = settings.recipe == "default" or settings.fit == "whole"
        covers = is_kinemas and settings.views == usual and given.get("views") is None
        return cls(covers, covers)


@dataclass(frozen=True)
class Plan:
    """A run as it was decided. `settings` are what is saved, and each part gets its own from them."""

    settings: Settings
    init: InitSettings
    batches: BatchSettings
    step: StepSettings
    loop: LoopSettings
    long_clips: LongClips
    pieces: list[int]
    """For each training clip, how many clips of the length that the views cover it holds."""
    watched: str | None
    """The split that is scored after each epoch."""
    headline: str | None
    """The split that the run's scores come from."""


def decide(asked: Settings, selection: Selection, runtime: Runtime, long_clips: LongClips) -> Plan:
    """Decides all that the settings leave open."""
    if asked.batch_size < runtime.processes:
        raise UsageError(
            f"batch_size = {asked.batch_size}: each of {runtime.processes} processes needs a video"
        )
    training = selection.of("train")
    fps = statistics.median(selection.audit.videos[sample.path].fps for sample in training)
    window = asked.span or round(window_seconds(asked, *selection.median_seconds(), fps), 4)
    windowed, repeats = asked.replace(span=window), long_clips.repeats_long_clips
    durations = map(selection.audit.seconds, training)
    pieces = [
        max(1, int(seconds / piece_seconds(windowed, seconds))) if repeats else 1 for seconds in durations
    ]
    visits = sum(map(visits_an_epoch, pieces))
    epochs = recipes.epochs_for(asked, visits)
    settings = asked.replace(
        epochs=epochs,
        compile="on" if _compiles(asked.compile, epochs * visits, runtime) else "off",
        span=window,
        fold=selection.dataset.fold or asked.fold,
        precision=runtime.precision,
        threads=runtime.threads,
    )
    return Plan(
        settings,
        InitSettings.of(settings),
        BatchSettings.of(settings),
        StepSettings.of(settings),
        LoopSettings.of(settings),
        long_clips,
        pieces,
        *_scored_splits(selection, settings.keep),
    )


def _compiles(wanted: str, clips: int, runtime: Runtime) -> bool:
    is_long = runtime.device.type == "cuda" and clips / runtime.processes >= _CLIPS_WORTH_COMPILING
    if wanted == "off" or (wanted == "auto" and not is_long):
        return False
    if not (works := runtime.can_compile()):
        log.warning("torch.compile does not work on this machine, so training goes on without it")
    return works


def _scored_splits(selection: Selection, keep: str) -> tuple[str | None, str | None]:
    if keep == "last":
        return (held_out_split(selection.samples),) * 2
    if not (selection.of("val") and selection.of("test")):
        raise UsageError(
            "keep = best chooses an epoch on val and scores it on test, so the data needs both splits"
        )
    return "val", "test"
