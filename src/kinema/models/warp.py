"""Resampling a grid of features through per-frame and whole-clip transforms.

θ maps output to source coordinates, (x, y) or (x, y, t), each in [-1, 1] with corners not aligned;
outside is zero. Every output is a weighted sum of a few whole rows of the channels-last grid, so this
gathers rows where `grid_sample` would stride across channels, and it exports with plain operators.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from kinema.models.kernels import eager_on_cpu
from kinema.models.layers import without_autocast

SMALLEST_DIVISOR = 0.1


def warp(grid: Tensor, frame_theta: Tensor | None = None, clip_theta: Tensor | None = None) -> Tensor:
    """The mean of the resamplings that are given.

    `grid` is (B, T, H, W, C), `frame_theta` (B, T, 2, 3) and `clip_theta` (B, 3, 4). One more row in
    either makes it projective.
    """
    batch, frames, height, width, channels = grid.shape
    exact = torch.promote_types(grid.dtype, torch.float32)
    with without_autocast(grid):
        rows, weights = [], []
        if frame_theta is not None:
            corners, weight = _corners(frame_theta.flatten(0, 1).to(exact), (width, height))
            rows.append(corners.reshape(-1, 4))
            weights.append(weight.reshape(-1, 4))
        if clip_theta is not None:
            corners, weight = _corners(clip_theta.to(exact), (width, height, frames))
            rows.append(corners.reshape(-1, 8))
            weights.append(weight.reshape(-1, 8))
        table = grid.reshape(-1, channels).to(exact)
        mixed = _weighted_rows(table, torch.cat(rows, 1), torch.cat(weights, 1) / len(rows))
    return mixed.view(batch, frames, height, width, channels).to(grid.dtype)


def _corners(theta: Tensor, sizes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """For each transform and each place: the rows of the source's 2ⁿ neighbours, and their weights."""
    axes = len(sizes)
    ranges = [torch.arange(size, dtype=theta.dtype, device=theta.device) for size in reversed(sizes)]
    places = torch.stack(torch.meshgrid(*ranges, indexing="ij")[::-1]).flatten(1)  # (axes, places)
    half = torch.stack([theta.new_full((1,), size / 2) for size in sizes])  # new_tensor would wait for a GPU
    target = (places + 0.5) / half - 1
    source = theta[..., :axes] @ target + theta[..., axes:]
    if theta.shape[-2] > axes:
        source = source[:, :axes] / source[:, axes:].clamp(min=SMALLEST_DIVISOR)
    source = places + (source - target) * half  # as an offset, so that the identity is exact

    count = places.shape[1]
    rows = [torch.arange(theta.shape[0], device=theta.device)[:, None] * count]
    weights, stride = [theta.new_ones(())], 1
    for axis, size in enumerate(sizes):
        low = source[:, axis].detach().floor()
        share = source[:, axis] - low
        sides = [(low, 1 - share), (low + 1, share)]
        steps = [at.nan_to_num().clamp(0, size - 1).long() * stride for at, _ in sides]
        shares = [part * ((at >= 0) & (at < size)) for at, part in sides]
        rows = [row + step for step in steps for row in rows]
        weights = [weight * part for part in shares for weight in weights]
        stride *= size
    return torch.stack(rows, -1), torch.stack(weights, -1)


def _weighted_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    if torch.compiler.is_exporting() or table.device.type == "mps":  # neither has a good embedding_bag
        return (F.embedding(rows, table) * weights[..., None]).sum(1)
    if not (eager_on_cpu(table) and table.requires_grad):
        return F.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")
    mixed = F.embedding_bag(rows, table.detach(), per_sample_weights=weights, mode="sum")
    return _TableGradient.apply(mixed, table, rows, weights.detach())


class _TableGradient(torch.autograd.Function):
    """Passes the weighted sums on, and gives their table its gradient, several times as fast as torch does.

    That is a weighted sum of rows too: for each row, of the outputs that read it.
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
        readers, shares = order // rows.shape[1], weights.flatten()[order]
        of_table = F.embedding_bag(
            readers, gradient.contiguous(), counts.cumsum(0) - counts, mode="sum", per_sample_weights=shares
        )
        return gradient, of_table, None, None
