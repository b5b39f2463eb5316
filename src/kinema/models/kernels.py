"""A kernel machine over sequences of frozen features: the head for few clips.

It compares a clip with stored training clips, its landmarks, in several ways, and some of those see order.
"""

from collections.abc import Mapping
from typing import Literal, get_args

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Kernel = Literal["mean", "spread", "pairs", "order", "sequence"]
"""
- `mean` and `spread` compare the features' mean and standard deviation over time.
- `pairs` compares every step of one clip with every step of the other, so timing does not count.
- `order` does so only for steps at about the same moment, which suits clips that are cut alike.
- `sequence` compares pairs of steps in their order, wherever in the clip they lie.
"""
KERNELS: tuple[Kernel, ...] = get_args(Kernel)
Described = dict[str, Tensor]
_SAME_MOMENT = 0.2  # as a fraction of the clip
_LAGS = 1, 2


class Comparison(nn.Module):
    """Compares clips by one kind of features, of shape (B, steps, width).

    With `about_own_mean`, a step stands for its difference from its clip's mean, which removes the scene.
    """

    centres: Tensor
    scales: Tensor

    def __init__(self, width: int, kernels: tuple[Kernel, ...], about_own_mean: bool) -> None:
        super().__init__()
        self.kernels, self.about_own_mean = kernels, about_own_mean
        self.register_buffer("centres", torch.zeros(3, width))
        self.register_buffer("scales", torch.ones(3, width))

    def measure(self, features: Tensor) -> None:
        """Sets the standardisation from training clips."""
        parts = [part.flatten(0, -2) for part in self._parts(features)]
        self.centres = torch.stack([part.mean(0) for part in parts])
        spreads = torch.stack([part.std(0, correction=0) for part in parts])
        self.scales = 1 / (
            spreads + 0.3 * spreads.mean(1, keepdim=True) + 1e-4 * features.abs().mean() + 1e-12
        )

    def describe(self, features: Tensor) -> Described:
        """Returns all that `compare` needs of these clips."""
        parts = zip(self._parts(features), self.centres, self.scales, strict=True)
        mean, spread, steps = ((part - centre) * scale for part, centre, scale in parts)
        described = {name: F.normalize(part, dim=-1) for name, part in (("mean", mean), ("spread", spread))}
        described = {name: part for name, part in described.items() if name in self.kernels}
        if len(described) < len(self.kernels):
            lengths = (steps.square().sum(2, keepdim=True) + 1e-6).sqrt()
            steps = steps / (lengths + 0.2 * lengths.mean(1, keepdim=True))  # a quiet step counts for less
            own = steps @ steps.transpose(1, 2)
            norms = [_over_steps(kernel, own) for kernel in self.kernels if kernel not in described]
            described |= {"steps": steps, "norms": torch.stack(norms, 1).clamp(min=1e-6).sqrt()}
        return described

    def compare(self, clips: Mapping[str, Tensor], others: Mapping[str, Tensor]) -> list[Tensor]:
        """Returns a matrix (clips, others) for each of the kernels."""
        found: Described = {
            name: clips[name] @ others[name].T for name in ("mean", "spread") if name in self.kernels
        }
        if "steps" in clips:
            steps = others["steps"].shape[1]
            cosines = (
                (clips["steps"] @ others["steps"].flatten(0, 1).T).unflatten(2, (-1, steps)).transpose(1, 2)
            )
            for number, kernel in enumerate(
                kernel for kernel in self.kernels if kernel not in ("mean", "spread")
            ):
                norms = clips["norms"][:, number, None] * others["norms"][:, number]
                found[kernel] = _over_steps(kernel, cosines) / norms
        return [found[kernel] for kernel in self.kernels]

    def _parts(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean = features.mean(1, keepdim=True)
        spread = ((features - mean).square().mean(1) + 1e-12).sqrt()
        return mean[:, 0], spread, features - mean if self.about_own_mean else features


def _over_steps(kernel: Kernel, cosines: Tensor) -> Tensor:
    """Sums cosines (..., steps, steps) to one number. Sums and products of kernels are kernels too."""
    if kernel == "pairs":
        return cosines.square().sum((-2, -1))
    if kernel == "order":
        moments = torch.arange(cosines.shape[-1], device=cosines.device) / cosines.shape[-1]
        near = torch.exp(-((moments[:, None] - moments) / _SAME_MOMENT).square() / 2)
        return (cosines * (1 + cosines).square() * near).sum((-2, -1))
    lagged = [(cosines[..., :-lag, :-lag], cosines[..., lag:, lag:]) for lag in _LAGS]
    return torch.stack([(then * (1 + now) * (now + then / 2)).sum((-2, -1)) for now, then in lagged]).sum(0)


class KernelHead(nn.Module):
    """Maps features (B, steps, width) to logits (B, classes), through a weighted sum of kernels.

    `comparisons` read the features' columns one after another.
    """

    kernel_weights: Tensor
    coefficients: Tensor
    bias: Tensor

    def __init__(self, comparisons: list[Comparison], steps: int, landmarks: int, classes: int) -> None:
        super().__init__()
        self.comparisons = nn.ModuleList(comparisons)
        self._widths = [comparison.centres.shape[1] for comparison in comparisons]
        self.landmarks = nn.ModuleList(nn.Module() for _ in comparisons)
        for holder, described in zip(
            self.landmarks, self.describe(torch.zeros(1, steps, sum(self._widths))), strict=True
        ):
            for name, tensor in described.items():
                holder.register_buffer(name, torch.zeros(landmarks, *tensor.shape[1:]))
        self.register_buffer("kernel_weights", torch.zeros(sum(len(one.kernels) for one in comparisons)))
        self.register_buffer("coefficients", torch.zeros(landmarks, classes))
        self.register_buffer("bias", torch.zeros(classes))

    def forward(self, features: Tensor) -> Tensor:
        return self.similarities(features) @ self.coefficients + self.bias

    def similarities(self, features: Tensor) -> Tensor:
        """Returns the weighted sum of the kernels, of shape (B, landmarks)."""
        return (self.kernels(features) * self.kernel_weights[:, None, None]).sum(0)

    def kernels(self, features: Tensor) -> Tensor:
        """Returns every kernel between these clips and the landmarks, of shape (kernels, B, landmarks)."""
        parts = zip(self._comparisons(), self.describe(features), self.landmarks, strict=True)
        return torch.stack(
            [
                one
                for comparison, own, held in parts
                for one in comparison.compare(own, dict(held.named_buffers()))
            ]
        )

    def describe(self, features: Tensor) -> list[Described]:
        columns = features.float().split(self._widths, 2)
        return [
            comparison.describe(part) for comparison, part in zip(self._comparisons(), columns, strict=True)
        ]

    def set_landmarks(self, features: Tensor) -> None:
        """Standardises by these training clips, and stores them as the ones that others are compared with."""
        for comparison, part in zip(
            self._comparisons(), features.float().split(self._widths, 2), strict=True
        ):
            comparison.measure(part)
        for holder, described in zip(self.landmarks, self.describe(features), strict=True):
            for name, tensor in described.items():
                setattr(holder, name, tensor)

    def _comparisons(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if isinstance(comparison, Comparison)]
