"""Translating tensor names and shapes between Kinema's models and published layouts."""

import re
from collections.abc import Iterable

from torch import Tensor

from kinema.models.base import KeyMap, VideoModel, Weights


def renamed(name: str, key_map: KeyMap) -> str:
    for pattern, replacement in key_map:
        name = re.sub(pattern, replacement, name)
    return name


def numbered_from(first: int, pattern: str, replacement: str, count: int = 4) -> list[tuple[str, str]]:
    """Returns a substitution for each stage, which Kinema counts from 0 and the layout from `first`."""
    return [(pattern.format(stage), replacement.format(stage + first)) for stage in range(count)]


def same_but_for_ones(shape: Iterable[int], other: Iterable[int]) -> bool:
    """Compares shapes so that a 1×1×1 convolution equals a linear layer, and a 1×3×3 one a 3×3 one."""
    return [size for size in shape if size != 1] == [size for size in other if size != 1]


def remap_state_dict(model: VideoModel, published: Weights, key_map: KeyMap) -> Weights:
    """Returns the published tensors that the model has, under its own keys and without the classifier."""
    names = {name: renamed(name, key_map) for name in model.state_dict() if not model.is_head(name)}
    return {ours: published[theirs] for ours, theirs in names.items() if theirs in published}


def inflated(kernel: Tensor, frames: int) -> Tensor:
    """Spreads an image kernel over time, so that a still clip gives the image model's result."""
    return kernel.unsqueeze(2).repeat(1, 1, frames, 1, 1) / frames
