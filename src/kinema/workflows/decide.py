"""The settings that follow from the data and the machine."""

import math
import statistics
from typing import Any

from kinema.config import recipes
from kinema.config.settings import Settings
from kinema.datasets.selection import Selection
from kinema.errors import UsageError
from kinema.preprocess.sampling import seconds_covered, window_seconds
from kinema.progress import log
from kinema.runtime import Runtime
from kinema.training.batches import visits_an_epoch

_CLIPS_WORTH_COMPILING = 200_000


def covers_long_clips(settings: Settings, given: dict[str, Any]) -> bool:
    """Tells whether long clips get more views. Given views, and those of a published protocol, are kept."""
    usual = "3x1" if settings.sampling == "window" else "1x1"
    is_kinemas = settings.recipe == "default" or settings.fit == "whole"
    return is_kinemas and settings.views == usual and given.get("views") is None


def pieces_of(selection: Selection, settings: Settings) -> list[int]:
    """Returns how many clips of the length that the views cover each training clip holds."""
    longest = seconds_covered(settings) or math.inf
    return [max(1, int(selection.audit.seconds(sample) / longest)) for sample in selection.of("train")]


def completed(
    settings: Settings, selection: Selection, runtime: Runtime, repeats_long_clips: bool = False
) -> Settings:
    """Fills in all that follows from the data and the machine, so that it is decided once."""
    if settings.batch_size < runtime.processes:
        raise UsageError(
            f"batch_size = {settings.batch_size}: each of {runtime.processes} processes needs a video"
        )
    training = selection.of("train")
    fps = statistics.median(selection.audit.videos[sample.path].fps for sample in training)
    window = settings.span or round(window_seconds(settings, *selection.median_seconds(), fps), 4)
    pieces = (
        pieces_of(selection, settings.replace(span=window)) if repeats_long_clips else [1] * len(training)
    )
    visits = sum(map(visits_an_epoch, pieces))
    epochs = recipes.epochs_for(settings, visits)
    is_long = runtime.device.type == "cuda" and epochs * visits / runtime.processes >= _CLIPS_WORTH_COMPILING
    compiles = settings.compile == "on" or (settings.compile == "auto" and is_long)
    if compiles and not runtime.can_compile():
        log.warning("torch.compile does not work on this machine, so training goes on without it")
        compiles = False
    return settings.replace(
        epochs=epochs,
        compile="on" if compiles else "off",
        span=window,
        fold=selection.dataset.fold or settings.fold,
        precision=runtime.precision,
        threads=runtime.threads,
    )
