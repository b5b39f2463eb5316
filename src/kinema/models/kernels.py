"""Operations for which torch's own choice of kernel is slow on a CPU.

Each gives what the plain call gives, and is that call on other devices and under a compiler.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

_ROWS_WORTH_A_CONVOLUTION = 256


def eager_on_cpu(tensor: Tensor) -> bool:
    return tensor.is_cpu and not torch.compiler.is_compiling()


def as_autocast(*tensors: Tensor | None) -> list[Any]:
    """In the type that autocast would give a product's operands on a CPU."""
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


def prefers_plain_attention(queries: Tensor) -> bool:
    """The CPU's fused attention makes no use of bfloat16 instructions, and plain products do."""
    return eager_on_cpu(queries) and queries.dtype == torch.bfloat16
