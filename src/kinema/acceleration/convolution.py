"""A 2D convolution with its shortcut and ReLU, by the quickest way that a CPU has."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from kinema.acceleration.kernels import as_autocast, eager_on_cpu
from kinema.runtime import cpu_has_bfloat16


def convolution(
    layer: nn.Conv2d,
    images: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    shortcut: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """Convolves with the layer's stride and padding, but with the given weights."""
    stride, padding = layer.stride, layer.padding
    if eager_on_cpu(images):
        images, weight, bias = as_autocast(images, weight, bias)
        parts = [part for part in (images, weight, bias, shortcut) if part is not None]
        if torch.is_grad_enabled() and any(part.requires_grad for part in parts):
            if weight.requires_grad and _has_slow_gradient(weight):
                return add_and_relu(_ByPatches.apply(images, weight, bias, stride, padding), shortcut, relu)
        # In float32 fusing gains nothing, and torch 2.9 cannot fuse a shortcut of one pixel.
        elif relu and all(map(_is_native_bfloat16, parts)) and images.shape[2:].numel() > 1:
            fused, shape = torch.ops.mkldnn._convolution_pointwise, (padding, stride, (1, 1), 1)
            if shortcut is None:
                return fused(images, weight, bias, *shape, "relu", [], "")
            return fused.binary(images, shortcut, weight, bias, *shape, "add", 1.0, "relu", [], "")
    return add_and_relu(F.conv2d(images, weight, bias, stride, padding), shortcut, relu)


def add_and_relu(images: Tensor, shortcut: Tensor | None, relu: bool) -> Tensor:
    """Works in place, so give it a layer's own output: on a view of that, autograd would copy."""
    if shortcut is not None:
        images = images.add_(shortcut)
    return images.relu_() if relu else images


def _is_native_bfloat16(tensor: Tensor) -> bool:
    return tensor.dtype == torch.bfloat16 and cpu_has_bfloat16()


def _has_slow_gradient(weight: Tensor) -> bool:
    """Says whether oneDNN takes up to four times as long for its gradient as for the convolution."""
    if weight.dtype == torch.float32:
        return weight.shape[2:] == (3, 1)
    return _is_native_bfloat16(weight) and weight.shape[:2].numel() >= 512**2


class _ByPatches(torch.autograd.Function):
    """This is a convolution whose weights' gradient is one product with the input's patches."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, *shape: Any) -> Tensor:
        ctx.save_for_backward(images, weight)
        ctx.stride, ctx.padding = shape
        return F.conv2d(images, weight, bias, *shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images, weight = ctx.saved_tensors
        for_images, _, for_bias = ctx.needs_input_grad[:3]
        shape, wanted = (ctx.stride, ctx.padding, (1, 1), False, (0, 0), 1), (for_images, False, False)
        of_images = torch.ops.aten.convolution_backward(gradient, images, weight, None, *shape, wanted)[0]

        (tall, wide), (above, beside) = weight.shape[2:], ctx.padding
        padded = images.movedim(1, -1)
        if above or beside:
            padded = F.pad(padded, (0, 0, beside, beside, above, above))
        patches = (
            padded.unfold(1, tall, ctx.stride[0]).unfold(2, wide, ctx.stride[1]).movedim(3, -1).flatten(3)
        )
        if weight.dtype == torch.float32:  # as a 1×1 convolution, for the reason given in `kernels.linear`
            rows = conv2d_weight(patches.movedim(-1, 1), (len(weight), patches.shape[-1], 1, 1), gradient)
        else:
            rows = gradient.movedim(1, -1).flatten(0, 2).T @ patches.flatten(0, 2)
        of_weight = rows.reshape(len(weight), tall, wide, -1).movedim(-1, 1)
        return of_images, of_weight, gradient.sum((0, 2, 3)) if for_bias else None, None, None
