"""Layers that several model families use. Most take a (B, T, H, W, C) grid.

Every convolution and linear layer is called as a module, on the shape that torch defines for it,
so hooks and adapters such as LoRA work on all of them.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinema.models.grids import as_grid, as_images, on_frames


def without_autocast(tensor: Tensor) -> torch.autocast:
    """Returns a context that turns mixed precision off on the tensor's device."""
    return torch.autocast("cpu" if tensor.is_meta else tensor.device.type, enabled=False)


def shift_frames(grid: Tensor, offset: int) -> Tensor:
    """Returns a grid whose frame t is frame t + offset of this one, or zero outside the clip."""
    return F.pad(grid, (0, 0) * (grid.ndim - 2) + (-offset, offset))


class ConvNorm(nn.Module):
    """This is a 2D convolution of each frame, then batch norm, and optionally a shortcut and a ReLU."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: Any = 1,
        stride: int = 1,
        *,
        relu: bool = True,
        bias: bool = False,
    ) -> None:
        super().__init__()
        kernel = (kernel, kernel) if isinstance(kernel, int) else kernel
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel[0] // 2, kernel[1] // 2), bias=bias)
        self.bn = nn.BatchNorm2d(outputs)
        self.relu = relu
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out", nonlinearity="relu")
        self.conv.weight.data = self.conv.weight.data.contiguous(memory_format=torch.channels_last)

    def forward(self, grid: Tensor, shortcut: Tensor | None = None) -> Tensor:
        images = as_images(grid)
        return as_grid(self.forward_images(images, None if shortcut is None else as_images(shortcut)), grid)

    def forward_images(self, images: Tensor, shortcut: Tensor | None) -> Tensor:
        images = self.bn(self.conv(images))
        if shortcut is not None:
            images = images + shortcut
        return F.relu(images) if self.relu else images

    def fold(self) -> None:
        """Merges the batch norm into the convolution for good."""
        self.conv.weight, self.conv.bias = (nn.Parameter(part.detach(), False) for part in self.folded())
        self.bn = nn.Identity()  # type: ignore[assignment]

    def folded(self) -> tuple[Tensor, Tensor]:
        """Returns the weight and bias of the one convolution that equals both layers in eval mode."""
        bn, bias = self.bn, self.conv.bias
        assert bn.running_var is not None and bn.running_mean is not None
        scale = bn.weight * torch.rsqrt(bn.running_var + bn.eps)
        centre = bn.running_mean if bias is None else bn.running_mean - bias
        return self.conv.weight * scale[:, None, None, None], bn.bias - centre * scale


class PerFrame(nn.Module):
    """This applies an image layer, such as a pooling layer, to each frame."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, grid: Tensor) -> Tensor:
        return on_frames(self.layer, grid)


class DepthwiseConv2d(nn.Conv2d):
    """This is a padded 3×3 convolution of each channel alone."""

    def __init__(self, channels: int, stride: int = 1) -> None:
        super().__init__(channels, channels, 3, stride, 1, groups=channels, bias=False)


class DepthwiseConv3d(nn.Conv3d):
    """This is a padded 3D convolution of each channel alone. Its stride is in space only."""

    def __init__(self, channels: int, kernel: int = 3, stride: int = 1, *, bias: bool = True) -> None:
        super().__init__(
            channels, channels, kernel, (1, stride, stride), kernel // 2, groups=channels, bias=bias
        )


class TemporalFilter(nn.Module):
    """This filters each channel over three frames. It is initialised as a shift of the first channels."""

    def __init__(self, channels: int, from_next: int = 0, from_last: int = 0) -> None:
        super().__init__()
        taps = torch.tensor([2] * from_next + [0] * from_last + [1] * (channels - from_next - from_last))
        self.weight = nn.Parameter(F.one_hot(taps, 3).float()[:, None])

    def forward(self, grid: Tensor) -> Tensor:
        columns = grid.flatten(2, 3).permute(0, 3, 1, 2)  # an image whose rows are the frames
        filtered = F.conv2d(columns, self.weight[..., None], padding=(1, 0), groups=grid.shape[-1])
        return filtered.permute(0, 2, 3, 1).unflatten(2, grid.shape[2:4])


class Gate(nn.Module):
    """This multiplies a grid by weights that broadcast over it."""

    def forward(self, grid: Tensor, weights: Tensor) -> Tensor:
        return grid * weights


class PreNorm(nn.LayerNorm):
    """This is the layer norm that opens a branch of a transformer block."""

    def __init__(self, width: int, eps: float = 1e-6) -> None:
        super().__init__(width, eps)


class QuickGELU(nn.Module):
    """This is the approximation of GELU that CLIP was trained with."""

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens * torch.sigmoid(1.702 * tokens)


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int | None = None, act: type[nn.Module] = nn.GELU) -> None:
        super().__init__()
        hidden = hidden or 4 * width
        self.fc1, self.act, self.fc2 = nn.Linear(width, hidden), act(), nn.Linear(hidden, width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(tokens)))


class SelfAttention(nn.Module):
    """This is plain multi-head attention over (B, ..., tokens, width)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: Tensor, rotate: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """`rotate` gives the queries and the keys their rotary positions."""
        parts = self.qkv(tokens).flatten(0, -3).unflatten(-1, (3, self.heads, -1))
        q, k, v = (part.transpose(1, 2) for part in parts.unbind(2))
        if rotate:
            q, k = rotate(q), rotate(k)
        return self.proj(self.attend(q, k, v).transpose(1, 2).reshape(tokens.shape))

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q, k, v)


class Residual(nn.Module):
    """This adds branches to their shortcuts, with stochastic depth: in training some clips skip them."""

    def __init__(self, drop: float) -> None:
        super().__init__()
        self.drop = drop

    def forward(self, shortcuts: list[Tensor], branches: list[Tensor]) -> list[Tensor]:
        pairs = zip(shortcuts, branches, strict=True)
        if not (self.training and self.drop):
            return [shortcut + branch for shortcut, branch in pairs]
        kept = branches[0].new_empty(len(branches[0])).bernoulli_(1 - self.drop) / (1 - self.drop)
        return [torch.addcmul(x, branch, kept.view(-1, *[1] * (x.ndim - 1))) for x, branch in pairs]


class TransformerBlock(nn.Module):
    """This is attention and then an MLP over (B, tokens, width), each behind a layer norm."""

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int,
        eps: float,
        act: type[nn.Module] = nn.GELU,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        self.norm1, self.attn = PreNorm(width, eps), SelfAttention(width, heads)
        self.norm2, self.mlp, self.add = PreNorm(width, eps), Mlp(width, hidden, act), Residual(drop_path)

    def forward(self, tokens: Tensor, rotate: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        (tokens,) = self.add([tokens], [self.attn(self.norm1(tokens), rotate)])
        return self.add([tokens], [self.mlp(self.norm2(tokens))])[0]


def drop_rates(last: float, blocks: int) -> list[float]:
    """Returns each block's rate of stochastic depth, which rises evenly from 0 to `last`."""
    return [last * number / max(1, blocks - 1) for number in range(blocks)]
