"""Logits smoothing, and the loss that a run minimises."""

import torch
from torch import Tensor
from torch.nn import functional as F

from kinema.config.resolved import LossSettings


def smoothed_cross_entropy(
    logits: Tensor,
    targets: Tensor,
    temperature: float = 1.0,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Tensor:
    """Returns the cross-entropy of `logits / temperature`, against class numbers or probabilities.

    The temperature belongs to the model from then on: its probabilities are softmax(logits / temperature).
    """
    return F.cross_entropy(
        logits / temperature, targets, label_smoothing=label_smoothing, reduction=reduction
    )


def clip_losses(logits: Tensor, targets: Tensor, settings: LossSettings) -> Tensor:
    if not settings.multi_label:
        return smoothed_cross_entropy(logits, targets, settings.temperature, settings.label_smoothing, "none")
    # Spread as under a softmax: with many classes, one half each would drown the labels.
    uniform = targets.new_full((), 1 / max(2, targets.shape[1]))
    targets = torch.lerp(targets, uniform, settings.label_smoothing)
    return F.binary_cross_entropy_with_logits(logits / settings.temperature, targets, reduction="none").sum(1)
