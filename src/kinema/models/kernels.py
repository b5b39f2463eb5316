"""Three operations for which torch's own choice of kernel is several times slower on a CPU.

Each gives what the plain call gives, and is that call on other devices and under a compiler.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight, conv3d_weight

_ROWS_WORTH_A_CONVOLUTION = 256


def _eager_on_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_compiling()


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """In float32 a matrix product goes to MKL, which on AMD is half as fast as oneDNN's 1×1 convolution."""
    if (
        not _eager_on_cpu(rows)
        or rows.dtype != torch.float32
        or torch.is_autocast_enabled("cpu")
        or rows.shape[1:-1].numel() < _ROWS_WORTH_A_CONVOLUTION
    ):
        return F.linear(rows, weight, bias)
    image = rows.reshape(len(rows), -1, rows.shape[-2], rows.shape[-1]).permute(0, 3, 1, 2)
    return F.conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)


def prefers_plain_attention(queries: Tensor) -> bool:
    """The CPU's fused attention makes no use of bfloat16 instructions, and plain products do."""
    return _eager_on_cpu(queries) and queries.dtype == torch.bfloat16


def volume_depthwise(grid: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    """A depthwise 3D convolution of a (B, T, H, W, C) grid, strided in space and padded to keep its size."""
    if not (_eager_on_cpu(grid) and torch.is_grad_enabled()):
        return _convolved(grid, weight, bias, stride)
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else grid.dtype
    return _VolumeDepthwise.apply(
        grid.to(dtype), weight.to(dtype), bias if bias is None else bias.to(dtype), stride
    )


def _convolved(grid: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
    volume = grid.contiguous().permute(0, 4, 1, 2, 3)
    padding = weight.shape[-1] // 2
    return F.conv3d(volume, weight, bias, (1, stride, stride), padding, 1, len(weight)).permute(0, 2, 3, 4, 1)


class _VolumeDepthwise(torch.autograd.Function):
    """oneDNN has tuned kernels for the forward pass in 3D and the weights' gradient in 2D: use only those."""

    @staticmethod
    def forward(ctx: Any, grid: Tensor, weight: Tensor, bias: Tensor | None, stride: int) -> Tensor:
        ctx.save_for_backward(grid, weight)
        ctx.stride = stride
        return _convolved(grid, weight, bias, stride)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        grid, weight = ctx.saved_tensors
        spread = gradient  # with zeros between its places, as if the stride had been 1
        if ctx.stride > 1:
            spread = grid.new_zeros(grid.shape)
            spread[:, :, :: ctx.stride, :: ctx.stride] = gradient
        for_grid, for_weight, for_bias, _ = ctx.needs_input_grad
        return (
            _convolved(spread, weight.flip(2, 3, 4), None, 1) if for_grid else None,
            _weight_gradient(grid, spread, weight) if for_weight else None,
            gradient.sum((0, 1, 2, 3)) if for_bias else None,
            None,
        )


def _weight_gradient(grid: Tensor, gradient: Tensor, weight: Tensor) -> Tensor:
    channels, kernel = len(weight), weight.shape[-1]
    if kernel != 3:  # no tuned kernel at all, and the general one is slower in bfloat16
        exact = torch.promote_types(grid.dtype, torch.float32)
        volume, slopes = (part.to(exact).contiguous().permute(0, 4, 1, 2, 3) for part in (grid, gradient))
        return conv3d_weight(volume, weight.shape, slopes, 1, kernel // 2, 1, channels)
    # All clips' frames in one row, a zero frame before each clip, so that a step in time is a slice.
    frames, slopes = (
        F.pad(part, (0, 0, 0, 0, 0, 0, 1, 0)).flatten(0, 1).permute(0, 3, 1, 2) for part in (grid, gradient)
    )
    pairs = (frames[:-1], slopes[1:]), (frames, slopes), (frames[1:], slopes[:-1])
    taps = [conv2d_weight(x, (channels, 1, 3, 3), slope, 1, 1, 1, channels) for x, slope in pairs]
    return torch.stack(taps, 2)
