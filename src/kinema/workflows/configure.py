"""From the settings that a user gave to those that a run saves."""

from pathlib import Path
from typing import Any

from torch import nn

from kinema.config import recipes
from kinema.config.clip import ClipSettings, InputSettings
from kinema.config.model import ModelSettings
from kinema.config.recipes import Values
from kinema.config.settings import Settings
from kinema.errors import KinemaError, UsageError, some
from kinema.files import read_json
from kinema.models import check_options, module_spec, spec_of, stored_spec
from kinema.models.base import VideoModel
from kinema.models.spec import ModelSpec
from kinema.models.tsn import timm_normalisation
from kinema.runs.folder import RunFolder
from kinema.runs.metadata import ModelMetadata, metadata_of, weights_file
from kinema.workflows.probe_settings import as_probe
from kinema.workflows.sharing import pushed_weights

MAY_CHANGE_ON_RESUME = frozenset(
    {"devices", "device", "workers", "root", "classes", "save_every"}
    | {"accumulate", "checkpointing", "precision", "threads", "compile"}
)
"""These settings say where and how a run is computed, and not what it is to learn."""
_SHRINKING = "batch_size", "frames", "size"
_PIXELS = ("input", "mean", "std", "channels")
_INPUT = ("frames", "size", *InputSettings.model_fields)
_ARCHITECTURE = ("model", "backbone", *(name for name, _ in ModelSettings.leaves() if "deformer." in name))


def supplied_module(given: dict[str, Any]) -> nn.Module | None:
    """Returns the module that was given as `model` in place of a name."""
    return given["model"] if isinstance(given.get("model"), nn.Module) else None


def parent_metadata(settings: Settings) -> ModelMetadata | None:
    """Returns what the run that `init` names says about itself."""
    return None if settings.init in ("pretrained", "none") else metadata_of(weights_file(Path(settings.init)))


def run_settings(given: dict[str, Any]) -> Settings:
    """Resolves the settings of a new run. `model` may be a name or a module."""
    module, find, inherited = supplied_module(given), spec_of, Values()
    if pushed := pushed_weights(str(given.get("init"))):
        given = given | {"init": str(pushed)}
    if module is None:
        probe, given = as_probe(given)
        if probe:
            return probe
    else:
        spec = module_spec(module)
        given, inherited = _with_module(given, module, spec.name)
        find = lambda name: spec  # noqa: E731
    settings = recipes.resolve(given, find, inherited)
    if parent := parent_metadata(settings):
        if module is None and parent.clip.architecture:  # the folder that it came from may be gone
            stored = stored_spec(parent.clip.model, parent.clip.architecture)
            find = lambda name: stored if name == stored.name else spec_of(name)  # noqa: E731
        inherited |= _inherited_from(parent.clip, settings, find(settings.model), recipes.stated(given))
        if module is None and "model" in inherited:  # so that a missing one is not called a typing error
            stored_spec(inherited["model"], parent.clip.architecture)
    elif settings.backbone:
        inherited = timm_normalisation(settings.backbone) | inherited
    settings = recipes.resolve(given, find, inherited)
    check_options(find(settings.model), settings)
    return settings


def _with_module(given: Values, module: nn.Module, name: str) -> tuple[Values, Values]:
    """Returns `given` with the module's name, and the input that a Kinema model inside it was built for."""
    given = Settings.dotted(given | {"model": name})
    built = next((m.settings for m in module.modules() if isinstance(m, VideoModel) and m.settings), None)
    inherited = {"init": "none"} | {key: getattr(built, key) for key in _INPUT if built}
    if built and built.model == name:
        fixed = ModelSettings.part_of(built).flat()
        asked = Settings.parse(fixed | given).flat()
        if changed := [key for key in fixed if asked[key] != fixed[key]]:
            raise UsageError(f"{changed[0]}: the module was built with {fixed[changed[0]]}")
        given |= fixed
    return given, inherited


def _inherited_from(parent: ClipSettings, settings: Settings, spec: ModelSpec, stated: Values) -> Values:
    """Returns the settings that a run takes over from the run whose weights it starts with."""
    names = [*_PIXELS]
    if settings.recipe not in recipes.paper_figures():  # a paper's protocol samples its own clips
        names += _INPUT
        if stated.get("sampling", parent.sampling) != parent.sampling or _is_imported(Path(settings.init)):
            names.remove("span")  # it belongs to another rule, or was only a guess at a typical clip
        if stated.get("model", parent.model) == parent.model:
            names += ["head", *_ARCHITECTURE]
        elif "head" in spec.options:
            names.append("head")
    values = parent.flat()
    return {name: values[name] for name in names}


def _is_imported(model: Path) -> bool:
    config = RunFolder(weights_file(model).parent).config
    return config.exists() and "imported" in read_json(config)


def resumed_settings(run: RunFolder, given: dict[str, Any]) -> Settings:
    """Returns a run's saved settings. Those given again must agree, except `MAY_CHANGE_ON_RESUME`."""
    config = run.read_config()
    if "imported" in config:
        raise KinemaError(
            f"{run.path}: was imported, so there is nothing to resume; train from it with --init"
        )
    saved = Settings.parse(config["settings"]).replace(devices=1)
    if run.has_learnt_nothing():  # it ran out of memory before its first save, and may go on smaller
        saved = saved.replace(**{name: given[name] for name in _SHRINKING if name in given})
    if supplied_module(given) is not None:
        given = given | {"model": saved.model}  # loading the saved state shows whether the module fits
    wanted = saved.replace(**{name: value for name, value in given.items() if value not in (None, "auto")})
    before, now = saved.flat(), wanted.flat()
    changed = [name for name in before if before[name] != now[name] and name not in MAY_CHANGE_ON_RESUME]
    if changed:
        changes = some(f"{name} was {before[name]}, not {now[name]}" for name in changed)
        raise KinemaError(f"cannot resume {run.path} with other settings: {changes}")
    return wanted
