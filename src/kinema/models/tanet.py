"""TANet: each bottleneck gates its features and filters them in time with a kernel made from the clip.

Liu et al., "TAM: Temporal Adaptive Module for Video Recognition", ICCV 2021.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from kinema.models.layers import in_time
from kinema.models.resnet import ResNet, authors_layouts


class TANet(ResNet):
    def __init__(self, num_classes: int, frames: int = 8, dropout: float = 0.5) -> None:
        super().__init__(num_classes, 50, dropout)
        for stage in self.blocks:
            for block in stage:
                block.after = TemporalAdaptiveModule(block.conv1.conv.out_channels, frames)
        self.layouts = authors_layouts(
            (r"(layer\d\.\d+)\.", r"\1.net."),
            (r"net\.after\.kernel", "tam.G"),
            (r"net\.after\.gate", "tam.L"),
        )

    def fast_learners(self) -> Iterable[nn.Parameter]:
        """The authors' code takes every linear layer for a classifier."""
        return [p for layer in self.modules() if isinstance(layer, nn.Linear) for p in layer.parameters()]


class TemporalAdaptiveModule(nn.Module):
    def __init__(self, channels: int, frames: int) -> None:
        super().__init__()
        self.kernel = nn.Sequential(
            nn.Linear(frames, 2 * frames, bias=False),
            nn.BatchNorm1d(2 * frames),
            nn.ReLU(),
            nn.Linear(2 * frames, 3, bias=False),
            nn.Softmax(-1),
        )
        self.gate = nn.Sequential(
            nn.Conv1d(channels, channels // 4, 3, padding=1, bias=False),
            nn.BatchNorm1d(channels // 4),
            nn.ReLU(),
            nn.Conv1d(channels // 4, channels, 1, bias=False),
            nn.Sigmoid(),
        )

    def forward(self, grid: Tensor) -> Tensor:
        channels = grid.shape[-1]
        summary = grid.mean((2, 3)).transpose(1, 2)
        taps = self.kernel(summary.flatten(0, 1)).view(-1, 1, 1, 1, channels, 3).to(grid.dtype)
        last, now, following = (tap.contiguous() for tap in taps.unbind(-1))
        gated = grid * self.gate(summary).transpose(1, 2).contiguous()[:, :, None, None]
        return torch.addcmul(
            torch.addcmul(gated * now, in_time(gated, -1), last), in_time(gated, 1), following
        )
