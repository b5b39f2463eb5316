"""The models, by name."""

from collections.abc import Callable
from typing import Any

from kinema.config import recipes
from kinema.config.model import ModelSettings
from kinema.errors import KinemaError, UsageError
from kinema.models.base import VideoModel
from kinema.models.mvit import EXTRA_SMALL, SMALL, MViT
from kinema.models.slowonly import SlowOnly
from kinema.models.tanet import TANet
from kinema.models.tdn import TDN
from kinema.models.tea import TEA
from kinema.models.tsm import TSM
from kinema.models.tsn import TSN, TimmTSN
from kinema.models.uniformer import UniFormer
from kinema.models.weights import copy_weights


def create_model(
    name: str, num_classes: int = 400, *, pretrained: bool = False, **options: Any
) -> VideoModel:
    """A model with its published defaults.

    `options` are the command's model settings: frames, size, backbone, head, dropout, drop_path, and
    deformer as a dict. With `pretrained` it begins from its usual start. The classifier is new,
    except that MViTv2 and GeoDeformer with 400 classes keep Kinetics-400's.
    """
    published = recipes.published(name)
    own = {key: value for key, value in published.items() if key in dict(ModelSettings.leaves())}
    model = build(ModelSettings.parse(own | ModelSettings.dotted(options) | {"model": name}), num_classes)
    if pretrained:
        load_pretrained(model, head=True)
    return model


def build(settings: ModelSettings, classes: int) -> VideoModel:
    family, _, variant = settings.model.partition("_")
    frames, size, dropout = settings.frames, settings.size, settings.dropout
    if settings.backbone and family != "tsn":
        raise UsageError(f"backbone goes under TSN (--model tsn_r50), not under {settings.model}")
    if family == "geodeformer" and not settings.deformer.after:
        raise UsageError(
            f"deformer.after: {settings.model} needs a block; without one it is mvitv2_{variant}"
        )
    if family == "uniformer" and size < 32:
        raise UsageError(f"size = {size}: UniFormer needs at least 32")

    def mvit() -> MViT:
        shape = SMALL if variant == "s" else EXTRA_SMALL
        return MViT(classes, shape, frames, size, settings.head, dropout, settings.drop_path)

    def tsn() -> VideoModel:
        if settings.backbone:
            return TimmTSN(classes, settings.backbone, size, dropout)
        return TSN(classes, int(variant[1:]), dropout)

    families: dict[str, Callable[[], VideoModel]] = {
        "tsn": tsn,
        "tsm": lambda: TSM(classes, int(variant[1:]), dropout),
        "tanet": lambda: TANet(classes, frames, dropout),
        "tea": lambda: TEA(classes, dropout),
        "tdn": lambda: TDN(classes, frames, dropout),
        "slowonly": lambda: SlowOnly(classes, size, dropout),
        "uniformer": lambda: UniFormer(classes, dropout, settings.drop_path),
        "mvitv2": mvit,
        "geodeformer": mvit,
    }
    model = families[family]()
    model.add_deformers(settings.deformer)
    return model


def load_pretrained(model: VideoModel, *, head: bool = False) -> None:
    start = {
        name: tensor
        for name, tensor in model.pretrained_weights().items()
        if head or not name.startswith("head.")
    }
    lacking = [name for name in model.state_dict() if name not in start and model.is_pretrained(name)]
    if lacking:
        raise KinemaError(f"the pretrained start lacks {lacking[0]}; its cached file may be the wrong one")
    copy_weights(model, start, "the pretrained start")
