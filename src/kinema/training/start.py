"""The model that a run begins with: its initial weights, and the parts that are frozen."""

from pathlib import Path

from torch import nn

from kinema.config.resolved import InitSettings
from kinema.errors import KinemaError, UsageError, some
from kinema.models import build, load_pretrained, module_spec, stored_spec
from kinema.models.base import StagedModel, VideoModel
from kinema.models.checkpoints import read_checkpoint
from kinema.models.weights import classes_in, copy_weights, load_weights, stored_keys
from kinema.names import class_key
from kinema.progress import log
from kinema.runs.metadata import metadata_of, weights_file
from kinema.runtime import randomness


def starting_model(
    settings: InitSettings, classes: list[str], *, weights: bool = True, module: nn.Module | None = None
) -> VideoModel:
    """Returns the model to train, which is the user's own `module` if there is one.

    Without `weights` nothing is fetched or read, as when a saved state is about to replace them.
    """
    with randomness.reserved():
        randomness.seed(settings.seed)
        model = build(settings.clip, len(classes), module)
    if weights and settings.init == "pretrained":
        clip = settings.clip
        load_pretrained(
            model, stored_spec(clip.model, clip.architecture) if module is None else module_spec(module)
        )
    elif weights and settings.init != "none":
        _fine_tune(model, weights_file(Path(settings.init)), classes)
    if settings.transfer.run:
        _transfer(_staged(model, "transfer.run"), settings, weights)
    if settings.freeze:
        model.freeze(_staged(model, "freeze").first_parts(settings.freeze))
    if settings.partial_bn:
        model.freeze(model.later_norms())
    model.checkpointing |= settings.checkpointing
    return model


def _staged(model: VideoModel, setting: str) -> StagedModel:
    if not isinstance(model, StagedModel):
        raise UsageError(f"{setting} needs a model with stages, and this one has none")
    return model


def _fine_tune(model: VideoModel, path: Path, classes: list[str]) -> None:
    stored, metadata = read_checkpoint(path), metadata_of(path)
    load_weights(model, stored, head=False, origin=str(path))
    if model.head_name is None:  # no layer is known to be the classifier, so all of them were loaded
        return
    rows = {class_key(name): row for row, name in enumerate(metadata.classes if metadata else [])}
    if rows.keys() == set(map(class_key, classes)):
        order = [rows[class_key(name)] for name in classes]
        head = {key: stored[name] for key, name in stored_keys(model, stored).items() if model.is_head(key)}
        copy_weights(model, {key: tensor[order] for key, tensor in head.items()}, str(path))
    else:
        kind = "other" if metadata else "unnamed"
        log.info(
            f"New head for {len(classes)} classes: {path} has {classes_in(model, stored) or 0} {kind} ones"
        )


def _transfer(model: StagedModel, settings: InitSettings, weights: bool) -> None:
    if not settings.clip.deformer.after:
        raise UsageError("transfer.run: this model has no deformer; use a geodeformer or --deformer.after")
    parts = [*model.first_parts(max(settings.clip.deformer.after) + 2), model.deformers]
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
