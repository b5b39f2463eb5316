"""Operations on small maps of shape (..., H, W), written so that they export to ONNX."""

import torch
from torch import Tensor
from torch.nn import functional as F


def box_blur(maps: Tensor, width: int) -> Tensor:
    """Averages over a square of this width. As two products it is several times as fast as pooling."""
    places = torch.arange(maps.shape[-1], device=maps.device)
    near = ((places[:, None] - places).abs() <= width // 2).to(maps.dtype)
    near = near / near.sum(0)
    return near.T @ (maps @ near)


def gradients(maps: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the slopes across and down of images (N, C, H, W)."""
    padded = F.pad(maps, (1, 1, 1, 1), mode="replicate")
    return (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2, (
        padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    ) / 2


def coordinates(side: int, like: Tensor) -> Tensor:
    """Returns x and y of each pixel's centre, from -1 to 1, with shape (2, side, side)."""
    line = (torch.arange(side, device=like.device, dtype=like.dtype) + 0.5) * (2 / side) - 1
    return torch.stack([line.expand(side, side), line[:, None].expand(side, side)])


def resample(images: Tensor, places: Tensor) -> Tensor:
    """Reads images (N, C, H, W) at places (N, 2, h, w) in the units of `coordinates`."""
    return F.grid_sample(images, places.permute(0, 2, 3, 1), padding_mode="border", align_corners=False)


def shrink(clips: Tensor, side: int) -> Tensor:
    """Scales clips (B, T, C, H, W) to a square of this side, averaging the pixels that fall together."""
    images, factor = clips.flatten(0, 1), max(1, round(clips.shape[-1] / side))
    if images.shape[-2:] != (side * factor, side * factor):
        images = F.interpolate(images, (side * factor,) * 2, mode="bilinear")
    return (F.avg_pool2d(images, factor) if factor > 1 else images).unflatten(0, (-1, clips.shape[1]))
