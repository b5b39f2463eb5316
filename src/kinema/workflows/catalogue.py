"""`kinema models` and `kinema recipes`."""

from typing import Any

from kinema.config import recipes
from kinema.config.model import MODELS
from kinema.config.settings import Settings


def list_models() -> list[dict[str, Any]]:
    """Each model as published, with 400 classes, counted now."""
    from kinema.models.cost import count

    listed = []
    for name in MODELS:
        settings = Settings.parse(recipes.published(name) | {"model": name})
        parameters, gmacs = count(settings)
        start = (
            "random"
            if settings.init == "none"
            else "Kinetics-400"
            if settings.sampling == "mvit"
            else "ImageNet"
        )
        clip = {"frames": settings.frames, "size": settings.size, "sampling": settings.sampling}
        listed.append({"name": name, "parameters": parameters, "gmacs": gmacs, **clip, "start": start})
    return listed


def list_recipes() -> list[dict[str, Any]]:
    return [
        {"name": name, "paper": paper} for name, paper in {"default": None, **recipes.paper_figures()}.items()
    ]


def show_recipe(name: str) -> dict[str, Any]:
    settings = recipes.resolve({"recipe": name}).flat()
    return {"name": name, "paper": recipes.paper_figures().get(name), "settings": settings}
