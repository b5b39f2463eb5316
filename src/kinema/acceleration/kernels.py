"""Operations for which torch's own choice of kernel is slow on a CPU.

Each gives what the plain call gives, and is that call on other devices and under a compiler.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_ROWS_WORTH_A_CONVOLUTION = 256
_MOST_PROBABILITIES = 2**24


def is_eager() -> bool:
    """Says whether operations run as written: no compiler, exporter or torch.func transform traces them."""
    return not (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active())


def eager_on_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu and is_eager()


def as_autocast(*tensors: Tensor | None) -> list[Any]:
    """Casts the tensors to the type that autocast would give a product's operands on a CPU."""
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
    return [tensor if tensor is None or dtype is None else tensor.to(dtype) for tensor in tensors]


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """In float32 a matrix product goes to MKL, which on AMD is half as fast as oneDNN's 1×1 convolution."""
    if (
        not eager_on_cpu(rows)
        or rows.dtype != torch.float32
        or torch.is_autocast_enabled("cpu")
        or rows.shape[1:-1].numel() < _ROWS_WORTH_A_CONVOLUTION
    ):
        return F.linear(rows, weight, bias)
    image = rows.reshape(len(rows), -1, rows.shape[-2], rows.shape[-1]).permute(0, 3, 1, 2)
    return F.conv2d(image, weight[:, :, None, None], bias).permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)


def prefers_unfused_attention(queries: Tensor) -> bool:
    """The CPU's fused attention makes no use of bfloat16 instructions, and plain products do."""
    return eager_on_cpu(queries) and queries.dtype == torch.bfloat16


def unfused_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attends with plain products over (B, heads, tokens, width), a few heads at a time to save memory."""
    heads = max(1, _MOST_PROBABILITIES // (q.shape[-2] * k.shape[-2]))
    if heads >= q.shape[:2].numel():
        return torch.softmax(q @ (k * k.shape[-1] ** -0.5).mT, -1) @ v
    pieces = zip(*(part.flatten(0, 1).split(heads) for part in (q, k * k.shape[-1] ** -0.5, v)), strict=True)
    return torch.cat([torch.softmax(q @ k.mT, -1) @ v for q, k, v in pieces]).unflatten(0, q.shape[:2])


def quick_gelu(tokens: Tensor) -> Tensor:
    """Makes one new tensor where the formula makes three."""
    return F.silu(1.702 * tokens, inplace=True).div_(1.702)


def in_fastest_layout(norm: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Over a few channels that fill no whole vectors, batch norm is five times as fast plane by plane."""
    channels = images.shape[1]
    if not (eager_on_cpu(images) and channels % 16 and channels < 64):
        return norm(images)
    planes, pixels = torch.contiguous_format, torch.channels_last
    return _Reordered.apply(norm(_Reordered.apply(images, planes, pixels)), pixels, planes)


class _Reordered(torch.autograd.Function):
    """This is a copy in another memory order, whose gradient goes back to the first."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, order: torch.memory_format, before: torch.memory_format) -> Tensor:
        ctx.before = before
        return images.clone(memory_format=order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.contiguous(memory_format=ctx.before), None, None
