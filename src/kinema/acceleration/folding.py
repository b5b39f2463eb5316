"""Merging batch norms into the convolutions before them, for export."""

import copy
from typing import TypeVar

from torch import nn

from kinema.acceleration.layers import has_plain_pair
from kinema.models.layers import ConvNorm

Module = TypeVar("Module", bound=nn.Module)


def fold_batch_norm(model: Module) -> Module:
    """Returns a copy of `model`, in eval mode, in which each `ConvNorm` is a single convolution.

    `model` may be plain or optimized, and it is not changed. Layers with hooks or adapters are not merged.
    """
    folded = copy.deepcopy(model).eval()
    for layer in folded.modules():
        if isinstance(layer, ConvNorm) and has_plain_pair(layer):
            layer.fold()
    return folded
