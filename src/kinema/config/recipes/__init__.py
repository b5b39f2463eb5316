"""Recipes: named sets of settings, put together from the TOML files beside this one."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from kinema.config.model import MODELS
from kinema.config.settings import Settings
from kinema.errors import KinemaError, unknown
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


def _parts(file: str, **facts: str | None) -> Values:
    """The settings of a file's parts, in order, whose conditions these facts meet."""
    values: Values = {}
    for part in _shipped(file)["part"]:
        if all(facts.get(fact) in allowed for fact, allowed in part.get("when", {}).items()):
            values |= Settings.dotted({name: value for name, value in part.items() if name != "when"})
    return values


def _about(model: str) -> dict[str, str]:
    if model not in MODELS:
        raise unknown("model", model, MODELS)
    return {"model": model, "family": model.partition("_")[0]}


def datasets() -> dict[str, str]:
    """The benchmarks by name, each with the kind of protocol that it follows."""
    return _shipped("papers")["datasets"]


def published(model: str, trained_on: str | None = None) -> Values:
    """The model as its authors built and fed it; with `trained_on`, as they tested it on that data set."""
    if trained_on is not None and trained_on not in datasets():
        raise unknown("data set", trained_on, datasets())
    return _parts("published", **_about(model), dataset=trained_on, kind=datasets().get(trained_on or ""))


def paper_figures() -> dict[str, str]:
    """Each benchmark recipe's name, with what its paper reports."""
    return _shipped("papers")["figures"]


def benchmark(name: str, model: str | None = None) -> Values:
    """A paper's protocol, for its own model or another."""
    if name not in paper_figures():
        raise unknown("recipe", name, ["default", *paper_figures()])
    own, _, dataset = name.partition("-")
    facts = _about(model or own) | {"dataset": dataset, "kind": datasets()[dataset]}
    return published(facts["model"], dataset) | _parts("benchmarks", **facts) | {"model": facts["model"]}


def _read_recipe(path: Path) -> Values:
    """Returns the settings in a TOML or JSON file, which may be a run's config.json of any stored format."""
    stored = read_json(path) if path.suffix.lower() == ".json" else read_toml(path)
    if isinstance(stored, dict) and "format" in stored:
        stored = current(stored, path)
    settings = stored.get("settings", stored) if isinstance(stored, dict) else None
    if not isinstance(settings, dict):
        raise KinemaError(f"{path}: holds no settings")
    return Settings.dotted(settings)


def resolve(given: Values, inherited: Values | None = None) -> Settings:
    """What was given, over what a starting run hands down, over the recipe, over the model's own."""
    given = Settings.dotted(given)
    checked = Settings.parse(given)  # so that a bad value is refused before any file is read
    recipe, own = checked.recipe, {}
    if (suffix := Path(recipe).suffix.lower()) in (".toml", ".json"):
        own = _read_recipe(Path(recipe))
        recipe = own.get("recipe", "default") if suffix == ".toml" else "default"
    stated = (inherited or {}) | own | given
    if stated.get("backbone"):
        stated.setdefault("model", "tsn_r50")
    if recipe == "default":
        model = stated.get("model", checked.model)
        start = stated.get("init", "none" if model.endswith("_xs") else "pretrained")
        start = start if start in ("none", "pretrained") else "file"
        base = published(model) | _parts("default", **_about(model), start=start)
    else:
        base = benchmark(recipe, stated.get("model"))
    return Settings.parse(base | stated)


def epochs_for(settings: Settings, videos: int) -> int:
    """Unless they are set, small sets get many and large ones few: the steps grow slower than the set."""
    rule = _shipped("default")["epochs"]
    epochs = max(rule["fewest"], min(rule["most"], round(rule["factor"] / videos ** rule["power"])))
    return settings.epochs or epochs * (rule["from_scratch"] if settings.init == "none" else 1)
