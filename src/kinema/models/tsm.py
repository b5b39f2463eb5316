"""TSM: a ResNet whose blocks read an eighth of their channels from each neighbouring frame.

Lin, Gan and Han, "TSM: Temporal Shift Module for Efficient Video Understanding", ICCV 2019.
"""

from typing import Any

import torch
from torch import Tensor, nn

from kinema.models.layers import in_time
from kinema.models.recompute import cheaply
from kinema.models.resnet import ResNet, authors_layouts
from kinema.models.tsn import MMACTION2


class TSM(ResNet):
    def __init__(self, num_classes: int, depth: int = 50, dropout: float = 0.5) -> None:
        super().__init__(num_classes, depth, dropout)
        every = 2 if depth == 101 else 1
        for stage in self.blocks:
            for block in stage[::every]:
                block.before = TemporalShift()
        shifted = r"layer\d\.\d*[02468]" if every == 2 else r"layer\d\.\d+"
        self.layouts = authors_layouts((rf"({shifted}\.conv1)\.", r"\1.net.")) | {
            "MMAction2's": [*MMACTION2, (rf"({shifted}\.conv1\.conv)\.", r"\1.net.")]
        }


class TemporalShift(nn.Module):
    def forward(self, grid: Tensor) -> Tensor:
        if not torch.compiler.is_compiling():
            return cheaply(_Shift.apply, grid)
        fold = grid.shape[-1] // 8  # compilers and exporters want it without writes in place
        parts = in_time(grid[..., :fold], 1), in_time(grid[..., fold : 2 * fold], -1), grid[..., 2 * fold :]
        return torch.cat(parts, -1)


class _Shift(torch.autograd.Function):
    """One copy forward and one backward; autograd would make several of the slice assignments."""

    @staticmethod
    def forward(ctx: Any, grid: Tensor) -> Tensor:
        return _shifted(grid, backward=False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _shifted(gradient, backward=True)


def _shifted(grid: Tensor, backward: bool) -> Tensor:
    fold = grid.shape[-1] // 8
    from_next, from_last = slice(0, fold), slice(fold, 2 * fold)
    if backward:
        from_next, from_last = from_last, from_next
    shifted = grid.new_empty(grid.shape)
    shifted[..., 2 * fold :] = grid[..., 2 * fold :]
    shifted[:, :-1, ..., from_next] = grid[:, 1:, ..., from_next]
    shifted[:, -1, ..., from_next] = 0
    shifted[:, 1:, ..., from_last] = grid[:, :-1, ..., from_last]
    shifted[:, 0, ..., from_last] = 0
    return shifted
