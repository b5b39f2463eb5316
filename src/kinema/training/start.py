"""The model that a run begins with: its starting weights, and the parts that stay as they are."""

from pathlib import Path

import torch

from kinema.config.settings import Settings
from kinema.datasets.sample import class_key
from kinema.errors import KinemaError, UsageError, some
from kinema.models import build, load_pretrained
from kinema.models.base import VideoModel
from kinema.models.checkpoints import read_checkpoint
from kinema.models.weights import classes_in, copy_weights, load_weights
from kinema.progress import log
from kinema.runs.metadata import metadata_of, weights_file


def starting_model(settings: Settings, classes: list[str], *, weights: bool = True) -> VideoModel:
    """Without `weights` nothing is fetched or read, as when a saved state is about to replace them."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        model = build(settings, len(classes))
    if weights and settings.init == "pretrained":
        load_pretrained(model)
    elif weights and settings.init != "none":
        _fine_tune(model, weights_file(Path(settings.init)), classes)
    if settings.transfer.run:
        _transfer(model, settings, weights)
    model.freeze(model.first_parts(settings.freeze))
    if settings.partial_bn:
        model.freeze(model.later_norms())
    model.checkpointing = settings.checkpointing
    return model


def _fine_tune(model: VideoModel, path: Path, classes: list[str]) -> None:
    stored, metadata = read_checkpoint(path), metadata_of(path)
    load_weights(model, stored, head=False, origin=str(path))
    rows = {class_key(name): row for row, name in enumerate(metadata.classes if metadata else [])}
    if rows.keys() == set(map(class_key, classes)):
        order = [rows[class_key(name)] for name in classes]
        copy_weights(model, {name: stored[name][order] for name in ("head.weight", "head.bias")}, str(path))
    else:
        kind = "other" if metadata else "unnamed"
        log.info(
            f"New head for {len(classes)} classes: {path} has {classes_in(model, stored) or 0} {kind} ones"
        )


def _transfer(model: VideoModel, settings: Settings, weights: bool) -> None:
    if not settings.deformer.after:
        raise UsageError("transfer.run: this model has no deformer; use a geodeformer or --deformer.after")
    parts = [*model.first_parts(max(settings.deformer.after) + 2), model.deformers]
    if weights:
        path = weights_file(Path(settings.transfer.run or ""))
        stored = read_checkpoint(path)
        prefixes = tuple(f"{name}." for name, module in model.named_modules() if module in parts)
        wanted = [name for name in model.state_dict() if name.startswith(prefixes)]
        if missing := [name for name in wanted if name not in stored]:
            raise KinemaError(f"{path}: cannot give this model its deformer; missing {some(missing)}")
        copy_weights(model, {name: stored[name] for name in wanted}, str(path))
    if settings.transfer.freeze:
        model.freeze(parts)
