"""A (B, T, H, W, C) grid as channels-last images of its frames, and back."""

from torch import Tensor


def as_images(grid: Tensor) -> Tensor:
    return grid.flatten(0, 1).permute(0, 3, 1, 2)


def as_grid(images: Tensor, like: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).unflatten(0, (-1, like.shape[1]))
