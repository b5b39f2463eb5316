"""Views between a (B, T, H, W, C) grid of features and the channels-first shapes that torch's layers take."""

from collections.abc import Callable

from torch import Tensor


def as_images(grid: Tensor) -> Tensor:
    """Returns the frames of a grid as a batch of images, (B·T, C, H, W)."""
    return grid.flatten(0, 1).permute(0, 3, 1, 2)


def as_grid(images: Tensor, like: Tensor) -> Tensor:
    """Returns a batch of images as a grid with as many frames as the grid `like`."""
    return images.permute(0, 2, 3, 1).unflatten(0, (-1, like.shape[1]))


def on_frames(layer: Callable[[Tensor], Tensor], grid: Tensor) -> Tensor:
    """Applies a 2D layer to each frame of a grid."""
    return as_grid(layer(as_images(grid)), grid)


def on_volume(layer: Callable[[Tensor], Tensor], grid: Tensor) -> Tensor:
    """Applies a 3D layer to a grid."""
    return layer(grid.permute(0, 4, 1, 2, 3)).permute(0, 2, 3, 4, 1)
