"""Depthwise convolutions, whose backward pass in torch is many times slower on a CPU than it need be."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight, conv3d_weight

from kinema.acceleration.kernels import as_autocast, eager_on_cpu


def depthwise(features: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """Convolves each channel of images (N, C, H, W) or of volumes (N, C, T, H, W) alone.

    The input is padded to keep its size, and the stride is in space only.
    """
    pixels = features.movedim(1, -1)
    if not (eager_on_cpu(pixels) and torch.is_grad_enabled()):
        return _convolved(pixels, weight, bias, stride).movedim(-1, 1)
    return _Depthwise.apply(*as_autocast(pixels, weight, bias), stride).movedim(-1, 1)


def _convolved(grid: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """Takes and returns its features with the channels as the last axis."""
    padding, channels = weight.shape[-1] // 2, len(weight)
    if weight.ndim == 4:
        return F.conv2d(grid.movedim(-1, 1), weight, bias, stride, padding, 1, channels).movedim(1, -1)
    volume = grid.contiguous().movedim(-1, 1)
    return F.conv3d(volume, weight, bias, (1, stride, stride), padding, 1, channels).movedim(1, -1)


class _Depthwise(torch.autograd.Function):
    """This uses only what oneDNN has tuned kernels for: the forward pass, and 2D weights' gradients."""

    @staticmethod
    def forward(ctx: Any, grid: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        ctx.save_for_backward(grid, weight)
        ctx.stride = stride
        return _convolved(grid, weight, bias, stride)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        grid, weight = ctx.saved_tensors
        spread = gradient  # with zeros between its positions, as if the stride had been 1
        if ctx.stride > 1:
            spread = grid.new_zeros(grid.shape)
            spread[..., :: ctx.stride, :: ctx.stride, :] = gradient
        for_grid, for_weight, for_bias, _ = ctx.needs_input_grad
        return (
            _convolved(spread, weight.flip(*range(2, weight.ndim)), None, 1) if for_grid else None,
            _weight_gradient(grid, spread, weight) if for_weight else None,
            gradient.sum(tuple(range(gradient.ndim - 1))) if for_bias else None,
            None,
        )


def _weight_gradient(grid: Tensor, gradient: Tensor, weight: Tensor) -> Tensor:
    channels, kernel = len(weight), weight.shape[-1]

    def in_space(frames: Tensor, gradients: Tensor) -> Tensor:
        frames, gradients = frames.permute(0, 3, 1, 2), gradients.permute(0, 3, 1, 2)
        return conv2d_weight(frames, (channels, 1, kernel, kernel), gradients, 1, kernel // 2, 1, channels)

    if weight.ndim == 4:
        return in_space(grid, gradient)
    if kernel != 3:  # no tuned kernel at all, and the general one is slower in bfloat16
        exact = torch.promote_types(grid.dtype, torch.float32)
        volume, gradients = (part.to(exact).contiguous().permute(0, 4, 1, 2, 3) for part in (grid, gradient))
        return conv3d_weight(volume, weight.shape, gradients, 1, kernel // 2, 1, channels)
    # All clips' frames in one row, a zero frame before each clip, so that a step in time is a slice.
    frames, gradients = (F.pad(part, (0, 0, 0, 0, 0, 0, 1, 0)).flatten(0, 1) for part in (grid, gradient))
    pairs = (frames[:-1], gradients[1:]), (frames, gradients), (frames[1:], gradients[:-1])
    return torch.stack([in_space(*pair) for pair in pairs], 2)
