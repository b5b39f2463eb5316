"""The warp's weighted sums of rows, with a backward pass several times as fast as torch's on a CPU."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kinema.models import warp


def weighted_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Returns what `kinema.models.warp.weighted_rows` does."""
    mixed = warp.weighted_rows(table.detach(), rows, weights)
    return _TableGradient.apply(mixed, table, rows, weights.detach())


class _TableGradient(torch.autograd.Function):
    """This passes the weighted sums on and gives their table its gradient.

    That gradient is a weighted sum of rows too: for each row, of the outputs that read it.
    """

    @staticmethod
    def forward(ctx: Any, mixed: Tensor, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weights)
        ctx.length = len(table)
        return mixed.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        rows, weights = ctx.saved_tensors
        read = rows.flatten().int()
        order, counts = read.argsort(stable=True), read.bincount(minlength=ctx.length)
        readers, factors = order // rows.shape[1], weights.flatten()[order]
        of_table = F.embedding_bag(
            readers, gradient.contiguous(), counts.cumsum(0) - counts, mode="sum", per_sample_weights=factors
        )
        return gradient, of_table, None, None
