"""Translating tensor names and shapes between Kinema's models and published layouts."""

import re
from collections.abc import Iterable

from torch import Tensor

from kinema.models.base import KeyMap, VideoModel, Weights


def renamed(name: str, rules: KeyMap) -> str:
    for pattern, replacement in rules:
        name = re.sub(pattern, replacement, name)
    return name


def numbered_from(first: int, pattern: str, replacement: str, count: int = 4) -> list[tuple[str, str]]:
    """A rule for each of our stages, counted from 0, where a layout counts from `first`."""
    return [(pattern.format(stage), replacement.format(stage + first)) for stage in range(count)]


def same_but_for_ones(shape: Iterable[int], other: Iterable[int]) -> bool:
    """A 1×1×1 convolution is a linear layer, a 1×3×3 one a 3×3 one: only the shape differs."""
    return [size for size in shape if size != 1] == [size for size in other if size != 1]


def remap_state_dict(model: VideoModel, published: Weights, rules: KeyMap) -> Weights:
    """Those of a start's tensors that the model has a place for, under its names. Never the classifier."""
    names = {name: renamed(name, rules) for name in model.state_dict() if not name.startswith("head.")}
    return {ours: published[theirs] for ours, theirs in names.items() if theirs in published}


def inflated(kernel: Tensor, frames: int) -> Tensor:
    """An image kernel spread over time, so that a still clip gives the image model's result."""
    return kernel.unsqueeze(2).repeat(1, 1, frames, 1, 1) / frames
