"""A 2D convolution with its shortcut and ReLU, by the quickest way that a CPU with bfloat16 has."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinema.models.kernels import as_autocast, eager_on_cpu

_WIDE = 512  # from here on, one matrix product finds the weights' gradient up to twice as fast as oneDNN


def convolution(
    layer: nn.Conv2d,
    images: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    shortcut: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """With the layer's stride and padding, but the given weights."""
    stride, padding = layer.stride, layer.padding
    if _in_native_bfloat16(images):
        images, weight, bias = as_autocast(images, weight, bias)
        learns = torch.is_grad_enabled() and any(
            part is not None and part.requires_grad for part in (images, weight, bias, shortcut)
        )
        if relu and not learns and (shortcut is None or shortcut.dtype == images.dtype):
            fused, shape = torch.ops.mkldnn._convolution_pointwise, (padding, stride, (1, 1), 1)
            if shortcut is None:
                return fused(images, weight, bias, *shape, "relu", [], "")
            return fused.binary(images, shortcut, weight, bias, *shape, "add", 1.0, "relu", [], "")
        if learns and len(weight) >= _WIDE and weight.shape[2:] == (3, 3):
            return finished(_Wide.apply(images, weight, bias, stride, padding), shortcut, relu)
    return finished(F.conv2d(images, weight, bias, stride, padding), shortcut, relu)


def finished(images: Tensor, shortcut: Tensor | None, relu: bool) -> Tensor:
    """In place, so give it a layer's own output: on a view of that, autograd would copy."""
    if shortcut is not None:
        images = images.add_(shortcut)
    return images.relu_() if relu else images


def _in_native_bfloat16(images: Tensor) -> bool:
    return (
        eager_on_cpu(images)
        and torch.is_autocast_enabled("cpu")
        and torch.get_autocast_dtype("cpu") == torch.bfloat16
        and torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx512_bf16_supported()
    )


class _Wide(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, *shape: Any) -> Tensor:
        ctx.save_for_backward(images, weight)
        ctx.stride, ctx.padding = shape
        return F.conv2d(images, weight, bias, *shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images, weight = ctx.saved_tensors
        for_images, for_weight, for_bias = ctx.needs_input_grad[:3]
        shape, wanted = (ctx.stride, ctx.padding, (1, 1), False, (0, 0), 1), (for_images, False, False)
        of_images = torch.ops.aten.convolution_backward(gradient, images, weight, None, *shape, wanted)[0]
        slopes, of_weight = gradient.permute(0, 2, 3, 1).flatten(0, 2), None
        if for_weight:
            padded = F.pad(images.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
            patches = padded.unfold(1, 3, ctx.stride[0]).unfold(2, 3, ctx.stride[1]).movedim(3, -1)
            of_weight = (slopes.T @ patches.reshape(len(slopes), -1)).unflatten(1, (3, 3, -1)).movedim(-1, 1)
        return of_images, of_weight, slopes.sum(0) if for_bias else None, None, None
