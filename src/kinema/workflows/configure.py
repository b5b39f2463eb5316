"""From what a user gave to the settings that a run saves."""

from pathlib import Path
from typing import Any

from kinema.config import recipes
from kinema.config.clip import InputSettings
from kinema.config.settings import Settings
from kinema.errors import KinemaError, some
from kinema.files import read_json
from kinema.models.tsn import timm_normalisation
from kinema.runs.folder import RunFolder
from kinema.runs.metadata import ModelMetadata, metadata_of, weights_file

MAY_CHANGE_ON_RESUME = frozenset(
    {"devices", "device", "workers", "root", "classes", "save_every"}
    | {"accumulate", "checkpointing", "precision", "threads", "compile"}
)
"""The settings that say where and how a run is computed, and not what it is to learn."""
_PIXELS = ("input", "mean", "std", "channels")
_CLIPS = ("frames", "size", "head", *InputSettings.model_fields)


def parent_metadata(settings: Settings) -> ModelMetadata | None:
    """What the run that `init` names says about itself."""
    return None if settings.init in ("pretrained", "none") else metadata_of(weights_file(Path(settings.init)))


def run_settings(given: dict[str, Any]) -> Settings:
    settings = recipes.resolve(given)
    if metadata := parent_metadata(settings):
        parent, names = metadata.clip.flat(), list(_PIXELS)
        if settings.recipe not in recipes.paper_figures():
            names += _CLIPS
            if not _span_applies(settings, metadata, given):
                names.remove("span")
            if given.get("model", metadata.clip.model) == metadata.clip.model:
                names += ["model", "backbone", *(name for name in parent if name.startswith("deformer."))]
        settings = recipes.resolve(given, {name: parent[name] for name in names})
    elif settings.backbone:
        settings = recipes.resolve(given, timm_normalisation(settings.backbone))
    return settings


def _span_applies(settings: Settings, parent: ModelMetadata, given: dict[str, Any]) -> bool:
    """Says whether the parent's window carries over. An import's was only a guess at a typical clip."""
    run = RunFolder(weights_file(Path(settings.init)).parent)
    imported = run.config.exists() and "imported" in read_json(run.config)
    return not imported and given.get("sampling", parent.clip.sampling) == parent.clip.sampling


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
