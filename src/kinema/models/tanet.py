"""TANet: each bottleneck gates its features and filters them in time with a kernel made from the clip.

Liu et al., "TAM: Temporal Adaptive Module for Video Recognition", ICCV 2021.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from kinema.models.kernels import eager_on_cpu
from kinema.models.layers import in_time
from kinema.models.recompute import cheaply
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

    def head_parameters(self) -> Iterable[nn.Parameter]:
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
        # A mean's gradient is written out over the whole grid, a sum's is a view. Rows alone fit in float16.
        summary = (grid.sum(2).mean(2) / grid.shape[2]).transpose(1, 2)
        taps = self.kernel(summary.flatten(0, 1)).view(-1, 1, 1, 1, channels, 3).to(grid.dtype)
        gate = self.gate(summary).transpose(1, 2)[:, :, None, None]
        last, now, following = ((gate * tap).contiguous() for tap in taps.unbind(-1))
        if eager_on_cpu(grid):
            return cheaply(_Spread.apply, grid, last, now, following)
        return in_time(grid * last, -1) + grid * now + in_time(grid * following, 1)


class _Spread(torch.autograd.Function):
    """Each frame, weighted three ways, goes to the next, to itself and to the one before.

    It takes half the passes over the grid that autograd would, and keeps no product.
    """

    @staticmethod
    def forward(ctx: Any, grid: Tensor, last: Tensor, now: Tensor, following: Tensor) -> Tensor:
        ctx.save_for_backward(grid, last, now, following)
        spread = grid * now
        spread[:, 1:].addcmul_(grid[:, :-1], last[:, :-1])
        spread[:, :-1].addcmul_(grid[:, 1:], following[:, 1:])
        return spread

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        grid, last, now, following = ctx.saved_tensors
        of_last, of_following = torch.zeros_like(last), torch.zeros_like(following)
        of_last[:, :-1] = (grid[:, :-1] * gradient[:, 1:]).sum((2, 3), keepdim=True)
        of_following[:, 1:] = (grid[:, 1:] * gradient[:, :-1]).sum((2, 3), keepdim=True)
        of_now = (grid * gradient).sum((2, 3), keepdim=True)
        of_grid = gradient * now
        of_grid[:, :-1].addcmul_(gradient[:, 1:], last[:, :-1])
        of_grid[:, 1:].addcmul_(gradient[:, :-1], following[:, 1:])
        return of_grid, of_last, of_now, of_following
