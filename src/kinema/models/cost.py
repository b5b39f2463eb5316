"""Counting a model's parameters and multiply-accumulates."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from kinema.config.clip import ClipSettings
from kinema.models import build
from kinema.models.pooled_attention import PooledAttention


def count(settings: ClipSettings, num_classes: int = 400) -> tuple[int, float]:
    """Returns the number of parameters, and one view's GMACs in convolutions and matrix products."""
    # On the meta device nothing is computed, and attention is plain products that the counter sees.
    with torch.device("meta"):
        model = build(settings, num_classes).eval().requires_grad_(False)
        clip = torch.empty(1, settings.frames * settings.segment, 3, settings.size, settings.size)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(clip)
    positional = sum(
        _positional_macs(layer) for layer in model.modules() if isinstance(layer, PooledAttention)
    )
    macs = counter.get_total_flops() / 2 - positional
    return sum(parameter.numel() for parameter in model.parameters()), macs / 1e9


def _positional_macs(attention: PooledAttention) -> int:
    """Counts the products with one-hot and zero channels, which are additions in the published model."""
    extra = sum(attention.keys) + -(attention.head_width + sum(attention.keys)) % 8
    pairs = attention.heads * torch.Size(attention.queries).numel() * (torch.Size(attention.keys).numel() + 1)
    return pairs * extra * (1 if attention.returns_probabilities else 2)
