"""TSN: an image model on each frame, and the mean of the frames' logits. It is blind to their order.

Wang et al., "Temporal Segment Networks", ECCV 2016.
"""

from typing import Any

import torch
from torch import Tensor, nn

from kinema.config.model import DeformerSettings, ModelSettings
from kinema.errors import UsageError, first_line
from kinema.models.base import Features, KeyMap, StagedModel, Stem, Weights
from kinema.models.downloads import timm_config, timm_weights
from kinema.models.grids import as_grid, as_images
from kinema.models.resnet import STAGE_NAMES, ResNet, authors_layouts, frame_head, imagenet_resnet
from kinema.models.spec import ModelSpec

MMACTION2: KeyMap = [*STAGE_NAMES, (r"^", "backbone."), (r"^backbone\.head\.", "cls_head.fc_cls.")]


class TSN(ResNet):
    def __init__(self, num_classes: int, depth: int = 50, dropout: float = 0.5) -> None:
        super().__init__(num_classes, depth, dropout)
        self.layouts = authors_layouts() | {"MMAction2's": MMACTION2}


class TimmTSN(StagedModel):
    """This is TSN over any timm image model, which is its one stage and has pretrained weights of its own."""

    has_unused_parameters = True

    def __init__(self, num_classes: int, backbone: str, size: int = 224, dropout: float = 0.5) -> None:
        stage = _TimmStage(backbone, size)
        super().__init__([stage.image_model.num_features], dropout)
        self.backbone, self.stage_options = backbone, stage.options
        self.stem, self.stages = Stem(), nn.ModuleList([stage])
        width = getattr(stage.image_model, "head_hidden_size", None) or stage.image_model.num_features
        self.head = frame_head(width, num_classes)

    def pool(self, features: Features) -> Tensor:
        stage = self.stages[0]
        assert isinstance(stage, _TimmStage)
        return stage.pool(features)

    def pretrained_weights(self, source: str) -> Weights:
        weights = timm_weights(self.backbone, **self.stage_options)
        return {f"stages.0.image_model.{name}": tensor for name, tensor in weights.items()}

    def add_deformers(self, settings: DeformerSettings) -> None:
        if settings.after and getattr(self.stages[0].image_model, "global_pool", None) == "token":
            raise UsageError(f"deformer.after: {self.backbone} reads its class token, which no warp changes")
        super().add_deformers(settings)


def timm_normalisation(backbone: str) -> dict[str, Any]:
    """Returns the mean and standard deviation that a backbone was trained with."""
    config = timm_config(backbone)
    return {name: tuple(config[name]) for name in ("mean", "std") if config.get(name)}


class _TimmStage(nn.Module):
    def __init__(self, backbone: str, size: int) -> None:
        import timm

        super().__init__()
        self.options: dict[str, Any] = {"num_classes": 0}
        if timm_config(backbone).get("fixed_input_size"):
            self.options["img_size"] = size
        try:
            self.image_model: Any = timm.create_model(backbone, **self.options)
        except (RuntimeError, AssertionError, TypeError, ValueError) as error:
            raise UsageError(f"backbone = {backbone!r}: timm cannot build it ({first_line(error)})") from None
        self.channels_last = getattr(self.image_model, "output_fmt", "") == "NHWC"

    def forward(self, features: Features) -> Features:
        clips = features.grid
        found = self.image_model.forward_features(as_images(clips))
        if found.ndim == 4:
            return Features(as_grid(found.permute(0, 3, 1, 2) if self.channels_last else found, clips))
        prefix = getattr(self.image_model, "num_prefix_tokens", 0)
        side = round((found.shape[1] - prefix) ** 0.5)
        rows = side if side * side == found.shape[1] - prefix else 1
        grid = found[:, prefix:].unflatten(1, (rows, -1)).unflatten(0, (-1, clips.shape[1]))
        return Features(grid, found[:, :prefix])

    def pool(self, features: Features) -> Tensor:
        frames = features.grid.flatten(0, 1)
        if features.class_token is not None:
            frames = torch.cat([features.class_token, frames.flatten(1, 2)], 1)
        elif not self.channels_last:
            frames = frames.permute(0, 3, 1, 2)
        return self.image_model.forward_head(frames, pre_logits=True).unflatten(
            0, (-1, features.grid.shape[1])
        )


def _spec(depth: int) -> ModelSpec:
    def build(settings: ModelSettings, classes: int) -> StagedModel:
        if settings.backbone:
            return TimmTSN(classes, settings.backbone, settings.size, settings.dropout)
        return TSN(classes, depth, settings.dropout)

    return ModelSpec(
        name=f"tsn_r{depth}",
        family="tsn",
        builder=build,
        pretrained=imagenet_resnet(depth),
        options=ModelSpec.options | {"backbone"},
        recipe={"lr": 1e-4},
    )


SPECS = [_spec(18), _spec(50)]
