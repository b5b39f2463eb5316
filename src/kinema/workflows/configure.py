"""From what a user gave to the settings that a run saves."""

import statistics
from pathlib import Path
from typing import Any

from kinema import recipes
from kinema.clips.sampling import seconds_spanned
from kinema.datasets.selection import Selection
from kinema.errors import KinemaError, UsageError, some
from kinema.models.tsn import timm_normalisation
from kinema.progress import log
from kinema.runs.card import Card, card_of, weights_file
from kinema.runs.folder import RunFolder
from kinema.runtime import Runtime
from kinema.settings import Settings

MAY_CHANGE_ON_RESUME = frozenset({"devices", "device", "workers", "root", "classes", "save_every"})
_CLIPS_WORTH_COMPILING = 200_000
_PIXELS = ("input", "mean", "std", "channels")
_CLIPS = ("frames", "size", "sampling", "frame_step", "views", "head")


def starting_card(settings: Settings) -> Card | None:
    """What the run that `init` names says about itself."""
    return None if settings.init in ("pretrained", "none") else card_of(weights_file(Path(settings.init)))


def run_settings(given: dict[str, Any]) -> Settings:
    settings = recipes.resolve(given)
    if card := starting_card(settings):
        parent, names = card.clip.flat(), list(_PIXELS)
        if settings.recipe not in recipes.paper_figures():
            names += _CLIPS
            if given.get("model", card.clip.model) == card.clip.model:
                names += ["model", "backbone", *(name for name in parent if name.startswith("deformer."))]
        settings = recipes.resolve(given, {name: parent[name] for name in names})
    elif settings.backbone:
        settings = recipes.resolve(given, timm_normalisation(settings.backbone))
    return settings


def resumed_settings(run: RunFolder, given: dict[str, Any]) -> Settings:
    """The saved settings. Those given again must agree with them."""
    config = run.read_config()
    if "imported" in config:
        raise KinemaError(
            f"{run.path}: was imported, so there is nothing to resume; train from it with --init"
        )
    saved = Settings.parse(config["settings"]).replace(devices=1)
    wanted = saved.replace(**{name: value for name, value in given.items() if value not in (None, "auto")})
    before, now = saved.flat(), wanted.flat()
    changed = [name for name in before if before[name] != now[name] and name not in MAY_CHANGE_ON_RESUME]
    if changed:
        changes = some(f"{name} was {before[name]}, not {now[name]}" for name in changed)
        raise KinemaError(f"cannot resume {run.path} with other settings: {changes}")
    return wanted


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
