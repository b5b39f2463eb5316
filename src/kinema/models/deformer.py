"""GeoDeformer's block: predicts a geometric transform from a grid of features, and warps the grid by it.

Ye, Zhou, Xiong and Liang, "GeoDeformer: Geometric Deformable Transformer for Action Recognition".
There is no public code; docs/methods.md lists the choices that the paper leaves open.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinema.models.grids import on_frames
from kinema.models.layers import DepthwiseConv2d, SelfAttention, without_autocast
from kinema.models.warp import warp, weighted_rows

Grid = tuple[int, int, int]
Transform = Literal["affine", "focusing", "homography"]
_INPUT_AXES = {"weight": 1, "depthwise.weight": 0, "pointwise.weight": 1}  # in dense and separable kernels


class Deformer(nn.Module):
    """This warps a (B, T, H, W, C) grid. A new one is the identity.

    With `keys`, the shape of a block's grid of attention keys, it also reads that block's attention
    probabilities, of shape (B, T, H, W, *keys).
    """

    def __init__(
        self,
        channels: int,
        *,
        keys: Grid | None = None,
        warp: Literal["both", "spatial", "temporal"] = "both",
        transform: Transform = "affine",
        temporal_attention: bool = True,
        convolution: Literal["separable", "dense"] = "separable",
        width: int = 768,
    ) -> None:
        super().__init__()
        self.channels, self.keys = channels, keys
        if keys:
            self.register_buffer("key_grid", torch.tensor(keys))  # so that a file tells what to resample
        inputs, narrow = channels + (keys[0] * keys[1] * keys[2] if keys else 0), width // 4
        halving = _Separable if convolution == "separable" else _dense
        self.first, self.second = halving(inputs, width), halving(width, narrow)
        self.temporal = nn.ModuleList(SelfAttention(narrow, 4) for _ in range(2 * temporal_attention))
        self.frame_theta = _Theta(narrow, 2, transform) if warp != "temporal" else None
        self.clip_theta = _Theta(narrow, 3, transform) if warp != "spatial" else None

    def forward(self, grid: Tensor, attention: Tensor | None = None) -> Tensor:
        frame_theta, clip_theta = self.thetas(grid, attention)
        return warp(grid, frame_theta, clip_theta, self.weighted_rows)

    def weighted_rows(self, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        return weighted_rows(table, rows, weights)

    def thetas(self, grid: Tensor, attention: Tensor | None = None) -> tuple[Tensor | None, Tensor | None]:
        """Returns the frames' transforms (B, T, 2, 3) and the clip's (B, 3, 4). Homographies add a row."""
        if self.keys:
            assert attention is not None, "this deformer reads its block's attention"
            grid = torch.cat([grid, _over_keys(attention, self.keys).flatten(4).to(grid.dtype)], -1)
        vectors = F.gelu(_halve(self.second, F.gelu(_halve(self.first, grid, add_mean=True)))).mean((2, 3))
        for layer in self.temporal:
            vectors = F.gelu(vectors + layer(vectors))
        return (
            self.frame_theta(vectors[:, :-1]) if self.frame_theta else None,
            self.clip_theta(vectors[:, -1]) if self.clip_theta else None,
        )

    def resize_position_weights(self, weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
        """Returns `weights` with the axis of keys resampled, if they come from another clip size."""
        stored = weights.get(prefix + "key_grid")
        if stored is None or not self.keys or tuple(stored.tolist()) == self.keys:
            return weights
        weights = weights | {prefix + "key_grid": torch.tensor(self.keys)}
        for name, axis in _INPUT_AXES.items():
            if (tensor := weights.get(f"{prefix}first.{name}")) is not None:
                tensor = tensor.movedim(axis, -1)
                per_key = tensor[..., self.channels :].unflatten(-1, stored.tolist())
                resized = _resized(per_key, self.keys).flatten(-3)
                tensor = torch.cat([tensor[..., : self.channels], resized], -1)
                weights[f"{prefix}first.{name}"] = tensor.movedim(-1, axis)
        return weights


def _resized(per_key: Tensor, keys: Grid) -> Tensor:
    volumes = per_key.reshape(-1, 1, *per_key.shape[-3:])
    return F.interpolate(volumes, keys, mode="trilinear").view(*per_key.shape[:-3], *keys)


def _over_keys(attention: Tensor, keys: Grid) -> Tensor:
    """Resamples the probabilities to this grid of keys, if the clip has another size than the model."""
    if tuple(attention.shape[-3:]) == keys:
        return attention
    return _resized(attention, keys) * (attention.shape[-3:].numel() / torch.Size(keys).numel())


def _with_mean_frame(grid: Tensor) -> Tensor:
    # The mean frame goes through a convolution as the others do. Since that is linear, it is the mean
    # of their results, which are a quarter of the size.
    return torch.cat([grid, grid.mean(1, keepdim=True)], 1)


def _halve(layer: nn.Module, grid: Tensor, add_mean: bool = False) -> Tensor:
    """Applies a strided convolution of either kind. With `add_mean`, the mean frame is appended."""
    if isinstance(layer, _Separable):
        return layer(grid, add_mean)
    halved = on_frames(layer, grid)
    return _with_mean_frame(halved) if add_mean else halved


class _Separable(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.depthwise, self.pointwise = DepthwiseConv2d(inputs, 2), nn.Linear(inputs, outputs)
        nn.init.kaiming_normal_(self.depthwise.weight, nonlinearity="linear")
        nn.init.kaiming_normal_(self.pointwise.weight, nonlinearity="relu")

    def forward(self, grid: Tensor, add_mean: bool) -> Tensor:
        return self.pointwise(_halve(self.depthwise, grid, add_mean))


def _dense(inputs: int, outputs: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, 2, 1)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return layer


class _Theta(nn.Module):
    """This maps a vector to the identity plus a learned offset in the transform's free entries."""

    identity: Tensor
    placement: Tensor

    def __init__(self, width: int, axes: int, transform: Transform) -> None:
        super().__init__()
        identity = torch.eye(axes + (transform == "homography"), axes + 1)
        free = list(range(identity.numel() - (transform == "homography")))
        if transform == "focusing":  # each axis's scale and shift
            free = [axis * (axes + 1) + column for axis in range(axes) for column in (axis, axes)]
        self.register_buffer("identity", identity, persistent=False)
        self.register_buffer("placement", torch.eye(identity.numel())[free], persistent=False)
        self.offset = nn.Linear(width, len(self.placement))
        nn.init.zeros_(self.offset.weight)
        nn.init.zeros_(self.offset.bias)

    def forward(self, vectors: Tensor) -> Tensor:
        with without_autocast(vectors):
            offsets = self.offset(vectors.to(self.identity.dtype)) @ self.placement
            return self.identity + offsets.unflatten(-1, self.identity.shape)
