"""Resampling a grid of features through per-frame and whole-clip transforms.

θ maps output to source coordinates, (x, y) or (x, y, t), each in [-1, 1] with corners not aligned;
outside is zero. Every output is a weighted sum of a few whole rows of the channels-last grid, so this
gathers rows where `grid_sample` would stride across channels, and it exports with plain operators.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from kinema.models.layers import without_autocast

SMALLEST_DIVISOR = 0.1


def weighted_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """Returns, for each line of `rows`, the sum of those rows of `table` with that line's `weights`."""
    # ONNX, MPS and torch.func have no good embedding_bag.
    if torch.compiler.is_exporting() or table.is_mps or torch._C._are_functorch_transforms_active():
        return (F.embedding(rows, table) * weights[..., None]).sum(1)
    return F.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")


def warp(
    grid: Tensor,
    frame_theta: Tensor | None = None,
    clip_theta: Tensor | None = None,
    gather: Callable[[Tensor, Tensor, Tensor], Tensor] = weighted_rows,
) -> Tensor:
    """Resamples the grid through each transform that is given, and returns the mean of the results.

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
        mixed = gather(table, torch.cat(rows, 1), torch.cat(weights, 1) / len(rows))
    return mixed.view(batch, frames, height, width, channels).to(grid.dtype)


def _corners(theta: Tensor, sizes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Returns the rows and weights of the source's 2ⁿ neighbours, for each transform and output position."""
    axes = len(sizes)
    ranges = [torch.arange(size, dtype=theta.dtype, device=theta.device) for size in reversed(sizes)]
    positions = torch.stack(torch.meshgrid(*ranges, indexing="ij")[::-1]).flatten(1)  # (axes, positions)
    half = torch.stack([theta.new_full((1,), size / 2) for size in sizes])  # new_tensor would wait for a GPU
    target = (positions + 0.5) / half - 1
    source = theta[..., :axes] @ target + theta[..., axes:]
    if theta.shape[-2] > axes:
        source = source[:, :axes] / source[:, axes:].clamp(min=SMALLEST_DIVISOR)
    source = positions + (source - target) * half  # as an offset, so that the identity is exact

    count = positions.shape[1]
    rows = [torch.arange(theta.shape[0], device=theta.device)[:, None] * count]
    weights, stride = [theta.new_ones(())], 1
    for axis, size in enumerate(sizes):
        low = source[:, axis].detach().floor()
        fraction = source[:, axis] - low
        sides = [(low, 1 - fraction), (low + 1, fraction)]
        steps = [at.nan_to_num().clamp(0, size - 1).long() * stride for at, _ in sides]
        factors = [part * ((at >= 0) & (at < size)) for at, part in sides]
        rows = [row + step for step in steps for row in rows]
        weights = [weight * part for part in factors for weight in weights]
        stride *= size
    return torch.stack(rows, -1), torch.stack(weights, -1)
