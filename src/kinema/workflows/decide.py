"""The settings that follow from the data and the machine."""

import statistics

from kinema.config import recipes
from kinema.config.settings import Settings
from kinema.datasets.selection import Selection
from kinema.errors import UsageError
from kinema.preprocess.sampling import seconds_spanned
from kinema.progress import log
from kinema.runtime import Runtime

_CLIPS_WORTH_COMPILING = 200_000


def completed(settings: Settings, selection: Selection, runtime: Runtime) -> Settings:
    """With all that follows from the data and the machine filled in, so that it is decided once."""
    if settings.batch_size < runtime.processes:
        raise UsageError(
            f"batch_size = {settings.batch_size}: each of {runtime.processes} processes needs a video"
        )
    training = selection.of("train")
    fps = statistics.median(selection.audit.facts[sample.path].fps for sample in training)
    epochs = recipes.epochs_for(settings, len(training))
    is_long = (
        runtime.device.type == "cuda" and epochs * len(training) / runtime.processes >= _CLIPS_WORTH_COMPILING
    )
    compiles = settings.compile == "on" or (settings.compile == "auto" and is_long)
    if compiles and not runtime.can_compile():
        log.warning("torch.compile does not work on this machine, so training goes on without it")
        compiles = False
    return settings.replace(
        epochs=epochs,
        compile="on" if compiles else "off",
        span=settings.span or round(seconds_spanned(settings, selection.median_seconds(), fps), 4),
        precision=runtime.precision,
        threads=runtime.threads,
    )
