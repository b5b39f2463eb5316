"""`kinema models` and `kinema recipes`."""

from typing import Any

from kinema.config import recipes
from kinema.config.clip import DERIVED_SETTINGS
from kinema.config.probe import AUTO


def list_models() -> list[dict[str, Any]]:
    """Describes each model as published, with 400 classes."""
    from kinema.models import model_specs
    from kinema.models.cost import count

    listed = []
    for spec in model_specs():
        settings = spec.settings(spec.published_settings())
        parameters, gmacs = count(settings)
        clip = {"frames": settings.frames, "size": settings.size, "sampling": settings.sampling}
        weights = {
            "start": spec.pretrained.dataset if spec.pretrained else "random",
            "licence": spec.pretrained.licence if spec.pretrained else None,
            "download_megabytes": spec.pretrained.megabytes if spec.pretrained else None,
        }
        listed.append({"name": spec.name, "parameters": parameters, "gmacs": gmacs, **clip, **weights})
    return listed


def list_recipes() -> list[dict[str, Any]]:
    figures = dict.fromkeys(["default", *recipes.probe_recipes()]) | recipes.paper_figures()
    return [{"name": name, "paper": paper} for name, paper in figures.items()]


def show_recipe(name: str) -> dict[str, Any]:
    from kinema.models import spec_of

    if name != "default" and name in recipes.probe_recipes():
        return {"name": name, "paper": None, "settings": {"recipe": name, "model": AUTO, "probe": True}}
    resolved = recipes.resolve({"recipe": name}, spec_of).flat()
    settings = {key: value for key, value in resolved.items() if key not in DERIVED_SETTINGS}
    return {"name": name, "paper": recipes.paper_figures().get(name), "settings": settings}
