"""Recipes: named sets of settings, put together from the TOML files beside this one."""

import tomllib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from kinema.config.clip import DERIVED_SETTINGS
from kinema.config.model import BACKBONE_MODEL
from kinema.config.probe import AUTO
from kinema.config.recipes.defaults import ModelDefaults
from kinema.config.settings import Settings
from kinema.errors import KinemaError, UsageError, unknown
from kinema.files import read_json, read_text
from kinema.formats import current

Values = dict[str, Any]
FOLDER = Path(__file__).parent


def read_toml(path: Path) -> Values:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise KinemaError(f"{path}: not valid TOML ({error})") from None


@cache
def _shipped(name: str) -> Values:
    return read_toml(FOLDER / f"{name}.toml")


def _parts(file: str, **conditions: str) -> Values:
    """Returns the settings of those parts of a file whose conditions hold. Later parts win."""
    values: Values = {}
    for part in _shipped(file)["part"]:
        if all(conditions[name] in allowed for name, allowed in part.get("when", {}).items()):
            values |= Settings.dotted({name: value for name, value in part.items() if name != "when"})
    return values


def datasets() -> dict[str, str]:
    """Returns the benchmarks by name, each with the kind of protocol that it follows."""
    return _shipped("papers")["datasets"]


def published(model: ModelDefaults, trained_on: str | None = None) -> Values:
    """Returns the model's published settings. With `trained_on`, they include how it was tested there."""
    if trained_on is None:
        return model.published_settings()
    if trained_on not in datasets():
        raise unknown("data set", trained_on, datasets())
    return model.published_settings() | _parts("published", **_conditions(model, trained_on))


def _conditions(model: ModelDefaults, dataset: str) -> dict[str, str]:
    return {"family": model.family, "dataset": dataset, "kind": datasets()[dataset]}


def probe_recipes() -> dict[str, Any]:
    """Returns the budgets of `--model auto` by name, each with its extractors."""
    return _shipped("probes")


def paper_figures() -> dict[str, str]:
    """Returns each benchmark recipe's name, with what its paper reports."""
    return _shipped("papers")["figures"]


def _default_recipe(model: ModelDefaults, init: str | None) -> Values:
    values, shipped = published(model), _shipped("default")
    init = init or values.get("init", "pretrained")
    values = Settings.dotted(shipped["settings"]) | values | dict(model.recipe)
    if init == "pretrained":
        return values | dict(model.recipe_input) | dict(model.recipe_pretrained)
    if init == "none":  # a rate that a registered model came with is not replaced
        from_scratch = {
            name: value for name, value in shipped["from_scratch"].items() if name not in model.published
        }
        return values | dict(model.recipe_input) | from_scratch
    return values


def _read_recipe(path: Path) -> Values:
    """Returns the settings in a TOML or JSON file, which may be a run's config.json of any stored format."""
    stored = read_json(path) if path.suffix.lower() == ".json" else read_toml(path)
    if isinstance(stored, dict) and "format" in stored:
        stored = current(stored, path)
    settings = stored.get("settings", stored) if isinstance(stored, dict) else None
    if not isinstance(settings, dict):
        raise KinemaError(f"{path}: holds no settings")
    return Settings.dotted(settings)


def stated(given: Values) -> Values:
    """Returns the settings that were given, over those in the recipe file that they may name."""
    given = Settings.dotted(given)
    recipe = Settings.parse(given).recipe  # so that a bad value is refused before any file is read
    suffix = Path(recipe).suffix.lower()
    if suffix not in (".toml", ".json"):
        return given
    own = {
        name: value for name, value in _read_recipe(Path(recipe)).items() if (name, value) != ("model", AUTO)
    }
    return (
        own
        | given
        | {"recipe": own.get("recipe", "default") if suffix == ".toml" or own.get("probe") else "default"}
    )


def resolve(given: Values, find: Callable[[str], ModelDefaults], inherited: Values | None = None) -> Settings:
    """Returns what was given, over what is inherited, over the recipe, over the model's own settings.

    `find` looks a model up by its name.
    """
    given = Settings.dotted(given)
    values = (inherited or {}) | stated(given)
    recipe, name = str(values.get("recipe", "default")), values.get("model")
    name = name or (BACKBONE_MODEL if values.get("backbone") else None)
    if recipe == "default":
        model = find(str(name or Settings.model_fields["model"].default))
        base = _default_recipe(model, values.get("init"))
    elif recipe in paper_figures():
        papers_model, _, dataset = recipe.partition("-")
        model = find(str(name or papers_model))
        base = published(model, dataset) | _parts("benchmarks", **_conditions(model, dataset))
    else:
        raise unknown("recipe", recipe, [*probe_recipes(), *paper_figures()])
    settings = model.settings(base | values | {"recipe": given.get("recipe", "default")})
    for derived in DERIVED_SETTINGS:
        if given.get(derived, getattr(settings, derived)) != getattr(settings, derived):
            raise UsageError(f"{derived} follows from the model, and cannot be set")
    return settings


def epochs_for(settings: Settings, videos: int) -> int:
    """Returns the run's epochs. Unless they are set, small sets get many and large ones few."""
    rule = _shipped("default")["epochs"]
    epochs = max(rule["fewest"], min(rule["most"], round(rule["factor"] / videos ** rule["power"])))
    return settings.epochs or epochs * (rule["from_scratch"] if settings.init == "none" else 1)
