"""TSM's shift and TANet's filter over time, in as few passes over the grid as they can take."""

from typing import Any

import torch
from torch import Tensor


class ShiftChannels(torch.autograd.Function):
    """This is `TemporalShift` in one copy forward and one backward, where autograd would make several."""

    @staticmethod
    def forward(ctx: Any, grid: Tensor) -> Tensor:
        return _shifted(grid, backward=False)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _shifted(gradient, backward=True)


def _shifted(grid: Tensor, backward: bool) -> Tensor:
    eighth = grid.shape[-1] // 8
    from_next, from_last = slice(0, eighth), slice(eighth, 2 * eighth)
    if backward:
        from_next, from_last = from_last, from_next
    shifted = grid.new_empty(grid.shape)
    shifted[..., 2 * eighth :] = grid[..., 2 * eighth :]
    shifted[:, :-1, ..., from_next] = grid[:, 1:, ..., from_next]
    shifted[:, -1, ..., from_next] = 0
    shifted[:, 1:, ..., from_last] = grid[:, :-1, ..., from_last]
    shifted[:, 0, ..., from_last] = 0
    return shifted


class MixFrames(torch.autograd.Function):
    """This is `TemporalMix` with a backward pass of its own.

    It takes half the passes over the grid that autograd would, and keeps no product.
    """

    @staticmethod
    def forward(ctx: Any, grid: Tensor, last: Tensor, now: Tensor, following: Tensor) -> Tensor:
        ctx.save_for_backward(grid, last, now, following)
        mixed = grid * now
        mixed[:, 1:].addcmul_(grid[:, :-1], last[:, :-1])
        mixed[:, :-1].addcmul_(grid[:, 1:], following[:, 1:])
        return mixed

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
