"""TDN: differences of neighbouring frames feed the first stage, differences of segments the later ones.

Wang et al., "TDN: Temporal Difference Networks for Efficient Action Recognition", CVPR 2021.
A segment is five consecutive frames, so `frames=8` takes clips of 40.
"""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinema.models.base import Features, Weights
from kinema.models.downloads import timm_weights
from kinema.models.grids import as_grid, as_images, on_frames
from kinema.models.layers import ConvNorm, PerFrame, TemporalFilter
from kinema.models.layouts import remap_state_dict
from kinema.models.resnet import (
    IMAGENET,
    Bottleneck,
    ResNet,
    authors_layouts,
    imagenet_resnet,
    make_blocks,
    make_stem,
)
from kinema.models.spec import ModelSpec
from kinema.models.tea import Excitation

_Bottleneck = partial(Bottleneck, bias=True)
_AS_RESNET = [(r"^stem\.middle\.", "stem."), (r"^stages\.0\.middle\.", "stages.0.")]


class TDN(ResNet):
    ignored_keys = ("base_model.conv1_temp.weight", "base_model.conv1_temp.bias")

    def __init__(self, num_classes: int, frames: int = 8, dropout: float = 0.5) -> None:
        super().__init__(num_classes, 50, dropout, _Bottleneck)
        weight = 0.5 if frames == 8 else 0.25
        self.stem = _Stem(weight)
        self.stages[0] = _FirstStage(nn.Sequential(*self.blocks[0]), weight)
        for stage in self.blocks[1:]:
            for block in stage:
                planes = block.conv1.conv.out_channels
                shift = TemporalFilter(planes, planes // 8, planes // 8)
                block.after = nn.Sequential(_LongTermExcitation(planes), shift)
        published = authors_layouts(
            (r"stem\.differences\.0\.conv", "conv1_5.0"),
            (r"stem\.differences\.0\.bn", "conv1_5.1"),
            (r"(layer\d)\.", r"\1_bak."),
            (r"layer1_bak\.differences", "resnext_layer1"),
            (r"after\.0\.(smallscale\d)\.(conv|bn)", r"mse.\g<2>3_\1"),
            (r"after\.0", "mse"),
            (r"after\.1", "shift.conv"),
        )
        self.layouts = {name: [*_AS_RESNET, *key_map] for name, key_map in published.items()}

    def pretrained_weights(self, source: str) -> Weights:
        imagenet = timm_weights(source)
        weights = remap_state_dict(
            self, imagenet, [*_AS_RESNET, (r"^stages\.0\.differences\.", "stages.0."), *IMAGENET]
        )
        grey = imagenet["conv1.weight"].mean(1, keepdim=True)
        return weights | {"stem.differences.0.conv.weight": grey.repeat(1, 12, 1, 1)}


def _resized(grid: Tensor, like: Tensor) -> Tensor:
    return as_grid(F.interpolate(as_images(grid), like.shape[2:4]), grid)


def _halved(clips: Tensor) -> Tensor:
    """Returns the means of 2×2 pixels. Over three colours, a pooling layer takes five times as long."""
    rows = clips[:, :, :-1:2] + clips[:, :, 1::2]
    return (rows[:, :, :, :-1:2] + rows[:, :, :, 1::2]) / 4


def _blend(middle: Tensor, differences: Tensor, weight: float) -> Tensor:
    return torch.lerp(middle, _resized(differences, middle).to(middle.dtype), weight)


class _Stem(nn.Module):
    def __init__(self, weight: float) -> None:
        super().__init__()
        self.blend_weight = weight
        self.middle, self.differences = nn.Sequential(*make_stem(bias=True)), nn.Sequential(*make_stem(12))

    def forward(self, clips: Tensor) -> Features:
        if clips.shape[1] % 5:
            raise ValueError(f"TDN takes five frames a segment, so not {clips.shape[1]} frames")
        # Pooling is linear, so it can come before the subtraction and leave it a quarter of the work.
        halved = _halved(clips).unflatten(1, (-1, 5))
        steps = (halved[:, :, 1:] - halved[:, :, :-1]).permute(0, 1, 3, 4, 2, 5).flatten(4)
        differences = self.differences(steps)
        return Features(
            _blend(self.middle(clips[:, 2::5].contiguous()), differences, self.blend_weight),
            differences=differences,
        )


class _FirstStage(nn.Module):
    def __init__(self, middle: nn.Module, weight: float) -> None:
        super().__init__()
        self.blend_weight, self.middle = weight, middle
        self.differences = nn.Sequential(*make_blocks(_Bottleneck, 64, 0, 3))

    def forward(self, features: Features) -> Features:
        return Features(
            _blend(self.middle(features.grid), self.differences(features.differences), self.blend_weight)
        )


class _LongTermExcitation(Excitation):
    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.halve = PerFrame(nn.AvgPool2d(2))
        self.smallscale2 = ConvNorm(self.narrow, self.narrow, 3, relu=False)
        self.smallscale4 = ConvNorm(self.narrow, self.narrow, 3, relu=False)

    def forward(self, grid: Tensor) -> Tensor:
        squeezed = self.conv1(grid)
        transformed = on_frames(self.conv2, squeezed)
        to_last = F.pad(transformed[:, :-1] - squeezed[:, 1:], (0, 0, 0, 0, 0, 0, 1, 0))
        gates = self._excitation(self.to_next(squeezed, transformed)) + self._excitation(to_last)
        return self.gate(grid, (gates + 1) / 2)

    def _excitation(self, difference: Tensor) -> Tensor:
        halved = self.halve(difference) if min(difference.shape[2:4]) > 1 else difference
        scales = difference + _resized(self.smallscale2(halved), difference) + self.smallscale4(difference)
        return torch.sigmoid(self.conv3(scales / 3))


SPECS = [
    ModelSpec(
        name="tdn_r50",
        family="tdn",
        builder=lambda settings, classes: TDN(classes, settings.frames, settings.dropout),
        pretrained=imagenet_resnet(50),
        frames_per_segment=5,
    )
]
