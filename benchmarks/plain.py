"""TEA and TDN in plain eager float32 and torch's default layout: the baseline where there is no peer.

These are Kinema's layers and weights without `optimize`, called as their authors' code calls them.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinema.models.base import StagedModel

SEGMENTS = 8


def conv_norm(layer: nn.Module, x: Tensor, relu: bool | None = None) -> Tensor:
    if isinstance(layer, nn.Identity):
        return x
    x = layer.bn(layer.conv(x))
    return F.relu(x, inplace=True) if (layer.relu if relu is None else relu) else x


def in_time(layer: nn.Module, x: Tensor) -> Tensor:
    _, channels, height, width = x.shape
    rows = (
        x.view(-1, SEGMENTS, channels, height, width).permute(0, 3, 4, 2, 1).reshape(-1, channels, SEGMENTS)
    )
    rows = F.conv1d(rows, layer.weight, padding=1, groups=channels)
    return rows.view(-1, height, width, channels, SEGMENTS).permute(0, 4, 3, 1, 2).contiguous().view(x.shape)


def differences(layer: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    squeezed = conv_norm(layer.conv1, x)
    moved, squeezed = (part.unflatten(0, (-1, SEGMENTS)) for part in (layer.conv2(squeezed), squeezed))
    to_next = F.pad(moved[:, 1:] - squeezed[:, :-1], (0,) * 7 + (1,))
    return to_next.flatten(0, 1), F.pad(moved[:, :-1] - squeezed[:, 1:], (0,) * 6 + (1, 0)).flatten(0, 1)


def finish(block: nn.Module, inner: Tensor, x: Tensor) -> Tensor:
    return F.relu(conv_norm(block.conv3, inner, relu=False) + conv_norm(block.downsample, x), inplace=True)


def tea_block(block: nn.Module, x: Tensor) -> Tensor:
    inner = conv_norm(block.conv1, x)
    motion = differences(block.after, inner)[0].mean((2, 3), keepdim=True)
    groups = (inner + inner * (torch.sigmoid(conv_norm(block.after.conv3, motion)) - 0.5)).chunk(4, 1)
    results: list[Tensor] = []
    for group, shift, conv in zip(groups, block.shifts, block.convs, strict=False):
        results.append(
            conv_norm(
                conv, in_time(shift, group + results[-1] if results and not block.opens_stage else group)
            )
        )
    last = in_time(block.shifts[3], groups[3])
    return finish(block, torch.cat([*results, block.pool.layer(last) if block.opens_stage else last], 1), x)


def tdn_block(block: nn.Module, x: Tensor) -> Tensor:
    inner = conv_norm(block.conv1, x)
    if not isinstance(block.after, nn.Identity):
        excite, shift = block.after

        def gate(d: Tensor) -> Tensor:
            small = F.interpolate(conv_norm(excite.smallscale2, F.avg_pool2d(d, 2)), d.shape[2:])
            return (
                torch.sigmoid(conv_norm(excite.conv3, (d + small + conv_norm(excite.smallscale4, d)) / 3))
                - 0.5
            )

        forward, backward = differences(excite, inner)
        inner = in_time(shift, inner + inner * (0.5 * gate(forward) + 0.5 * gate(backward)))
    return finish(block, conv_norm(block.conv2, inner), x)


def stem(layers: nn.Sequential, x: Tensor) -> Tensor:
    return F.max_pool2d(conv_norm(layers[0], x), 3, 2, 1)


def plain_logits(model: StagedModel, clips: Tensor) -> Tensor:
    """`clips` are contiguous, and the model has been moved to the default memory format."""
    if clips.shape[1] == SEGMENTS:
        x, stages, block = stem(model.stem, clips.flatten(0, 1)), model.stages, tea_block
    else:
        frames, stages, block = clips.unflatten(1, (-1, 5)).flatten(0, 1), model.stages[1:], tdn_block
        steps = stem(model.stem.differences, F.avg_pool2d((frames[:, 1:] - frames[:, :-1]).flatten(1, 2), 2))
        x = stem(model.stem.middle, frames[:, 2].contiguous())
        x = 0.5 * x + 0.5 * F.interpolate(steps, x.shape[2:])
        for middle, different in zip(model.stages[0].middle, model.stages[0].differences, strict=True):
            x, steps = block(middle, x), block(different, steps)
        x = 0.5 * x + 0.5 * F.interpolate(steps, x.shape[2:])
    for stage in stages:
        for layer in stage:
            x = block(layer, x)
    return model.head(model.dropout(x.mean((2, 3)))).unflatten(0, (-1, SEGMENTS)).mean(1)
