"""Deciding whether a run is a probe of frozen features or is trained by gradient descent."""

from pathlib import Path

from kinema.config import recipes
from kinema.config.clip import DERIVED_SETTINGS, ClipSettings
from kinema.config.data import DataSettings
from kinema.config.machine import MachineSettings, ProcessSettings
from kinema.config.probe import AUTO, Extractor
from kinema.config.recipes import Values
from kinema.config.settings import Settings
from kinema.errors import UsageError, some
from kinema.models import spec_of
from kinema.progress import log
from kinema.runs.metadata import metadata_of, weights_file

PROBE_SETTINGS = frozenset(
    {name for group in (DataSettings, MachineSettings, ProcessSettings) for name, _ in group.leaves()}
    | {"model", "recipe", "probe", "seed", "span"}
)
"""The settings that apply to a probe. Any other one asks for gradient descent."""
_MOTION_FRAMES = 32
_MOTION_SIZE = 224


def as_probe(given: Values) -> tuple[Settings | None, Values]:
    """Returns the settings of a probe, or else None and the settings to train by gradient descent with."""
    given = _without_probe_parent(Settings.dotted(given))
    stated = {name: value for name, value in recipes.stated(given).items() if value is not None}
    asked = Settings.parse(stated)
    model = stated.get("model", AUTO)
    insists = asked.probe or asked.recipe in recipes.probe_recipes().keys() - {"default"}
    may_probe = asked.probe is not False and asked.recipe in recipes.probe_recipes()
    if may_probe and (insists or model == AUTO or spec_of(model).probed):
        settings = _probe_settings({name: value for name, value in stated.items() if name in PROBE_SETTINGS})
        # A probe's own config.json states every setting, at the values that it has anyway.
        own, values = settings.flat() | {"init": "pretrained"}, asked.flat()
        harmless = {name for name in stated if values[name] == own[name] and (asked.probe or name == "init")}
        others = sorted(stated.keys() - PROBE_SETTINGS - harmless)
        if not others:
            return settings, given
        if insists:
            raise UsageError(f"{some(others)}: needs gradient descent, but a probe's encoders stay frozen")
    elif insists:
        raise UsageError(f"recipe = {asked.recipe!r} and probe = {asked.probe} do not go together")
    return None, {name: value for name, value in given.items() if (name, value) != ("model", AUTO)}


def extractors_of(settings: Settings) -> list[Extractor]:
    """Lists the extractors of the recipe. A named model is used alone, under `best` also on the actor."""
    listed = recipes.probe_recipes()[settings.recipe]["extractors"]
    if settings.model != AUTO:
        views = ["whole", "actor"] if settings.recipe == "best" else ["whole"]
        listed = [{"model": settings.model, "view": view} for view in views]
    return [
        Extractor(encoder=_published(one["model"]) if "model" in one else None, view=one.get("view", "whole"))
        for one in listed
    ]


def _published(model: str) -> ClipSettings:
    spec = spec_of(model)
    if spec.pretrained is None:
        raise UsageError(f"{model} has no pretrained weights, so there are no frozen features to probe")
    return ClipSettings.part_of(spec.settings(spec.published_settings()))


def _probe_settings(stated: Values) -> Settings:
    settings = Settings.parse({"model": AUTO} | stated | {"probe": True})
    extractors = extractors_of(settings)
    encoders = [one.encoder for one in extractors if one.encoder]
    frames, size = max(one.frames * one.segment for one in encoders), max(one.size for one in encoders)
    if any(one.encoder is None or one.view == "actor" for one in extractors):
        frames, size = max(frames, _MOTION_FRAMES), max(size, _MOTION_SIZE)
    # The model gets values from 0 to 1, and normalises them for each encoder itself.
    pixels = {"mean": (0, 0, 0), "std": (1, 1, 1), "augment.crop": "none", "ghost.probability": 0}
    derived = {name: getattr(Settings(), name) for name in DERIVED_SETTINGS} | {"scores_frames": False}
    return settings.replace(frames=frames, size=size, epochs=1, compile="off", **pixels, **derived)


def _without_probe_parent(given: Values) -> Values:
    """A probe's encoders are the pretrained ones, so a run that starts from a probe starts from those."""
    init = given.get("init")
    parent = metadata_of(weights_file(Path(init))) if init not in (None, "pretrained", "none") else None
    if parent is None or parent.probe is None:
        return given
    given = {name: value for name, value in given.items() if name != "init"}
    log.info(f"{init} is a head on frozen encoders, so this run takes those encoders and fits a new head")
    if given.keys() <= PROBE_SETTINGS:
        return {"model": parent.clip.model, "recipe": parent.probe.recipe, "probe": True} | given
    return {"model": next(one.encoder.model for one in parent.probe.extractors if one.encoder)} | given
