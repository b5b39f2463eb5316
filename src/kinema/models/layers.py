"""Layers on a (B, T, H, W, C) grid that several families use."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinema.models.convolution import convolution, finished
from kinema.models.depthwise import depthwise
from kinema.models.grids import as_grid, as_images
from kinema.models.kernels import in_best_order, linear, prefers_plain_attention
from kinema.models.recompute import cheaply, norm_and_relu


def without_autocast(tensor: Tensor) -> torch.autocast:
    return torch.autocast("cpu" if tensor.is_meta else tensor.device.type, enabled=False)


def in_time(grid: Tensor, offset: int) -> Tensor:
    """Step t of the result is step t + offset of the grid, or zero outside the clip."""
    return F.pad(grid, (0, 0) * (grid.ndim - 2) + (-offset, offset))


class ConvNorm(nn.Module):
    """A 2D convolution of each frame, batch norm, and optionally a shortcut and a ReLU."""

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
        conv, images = self.conv, as_images(grid)
        shortcut = None if shortcut is None else as_images(shortcut)
        if not (self.bn.training or isinstance(self.bn, nn.Identity)):
            return as_grid(convolution(conv, images, *self.folded(), shortcut, self.relu), grid)
        raw = convolution(conv, images, conv.weight, conv.bias)

        def normed(raw: Tensor) -> Tensor:
            if self.relu and shortcut is None:
                return norm_and_relu(self.bn, raw)
            return finished(self.bn(raw), shortcut, self.relu)

        return as_grid(in_best_order(normed, raw), grid)

    def fold(self) -> None:
        """Makes the two layers one for good, as for export."""
        self.conv.weight, self.conv.bias = (nn.Parameter(part.detach(), False) for part in self.folded())
        self.bn = nn.Identity()  # type: ignore[assignment]

    def folded(self) -> tuple[Tensor, Tensor]:
        """Weight and bias of the one convolution that both layers make under fixed statistics."""
        bn, bias = self.bn, self.conv.bias
        assert bn.running_var is not None and bn.running_mean is not None
        scale = bn.weight * torch.rsqrt(bn.running_var + bn.eps)
        centre = bn.running_mean if bias is None else bn.running_mean - bias
        return self.conv.weight * scale[:, None, None, None], bn.bias - centre * scale


class PerFrame(nn.Module):
    """An image layer without weights, applied to each frame."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, grid: Tensor) -> Tensor:
        return as_grid(self.layer(as_images(grid)), grid)


class FrameDepthwise(nn.Conv2d):
    def __init__(self, channels: int, stride: int = 1, *, bias: bool = False) -> None:
        super().__init__(channels, channels, 3, stride, 1, groups=channels, bias=bias)

    def forward(self, grid: Tensor) -> Tensor:
        return depthwise(grid, self.weight, self.bias, self.stride[-1])


class TemporalFilter(nn.Module):
    """Three learned taps in time for each channel. It starts as a shift of the first channels."""

    def __init__(self, channels: int, from_next: int = 0, from_last: int = 0) -> None:
        super().__init__()
        taps = torch.tensor([2] * from_next + [0] * from_last + [1] * (channels - from_next - from_last))
        self.weight = nn.Parameter(F.one_hot(taps, 3).float()[:, None])

    def forward(self, grid: Tensor) -> Tensor:
        columns = grid.flatten(2, 3).permute(0, 3, 1, 2)  # an image whose rows are the frames
        filtered = F.conv2d(columns, self.weight[..., None], padding=(1, 0), groups=grid.shape[-1])
        return filtered.permute(0, 2, 3, 1).unflatten(2, grid.shape[2:4])


class VolumeConv(nn.Conv3d):
    def forward(self, grid: Tensor) -> Tensor:
        return super().forward(grid.permute(0, 4, 1, 2, 3)).permute(0, 2, 3, 4, 1)


class VolumeDepthwise(nn.Conv3d):
    """A depthwise 3D convolution. Heads that lie side by side in the channels share its weights."""

    def __init__(self, channels: int, kernel: int = 3, stride: int = 1, *, bias: bool = True) -> None:
        super().__init__(
            channels, channels, kernel, (1, stride, stride), kernel // 2, groups=channels, bias=bias
        )

    def forward(self, grid: Tensor) -> Tensor:
        weight = self.weight.repeat(grid.shape[-1] // self.in_channels, 1, 1, 1, 1)
        return depthwise(grid, weight, self.bias, self.stride[-1])


class Linear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


class LayerNorm(nn.LayerNorm):
    def forward(self, tokens: Tensor) -> Tensor:
        return cheaply(super().forward, tokens)


class Mlp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.fc1, self.fc2 = Linear(width, 4 * width), Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(cheaply(F.gelu, self.fc1(tokens)))


class SelfAttention(nn.Module):
    """Plain multi-head attention over (B, tokens, width)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.proj = Linear(width, 3 * width), Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        q, k, v = (
            part.transpose(1, 2) for part in self.qkv(tokens).unflatten(-1, (3, self.heads, -1)).unbind(2)
        )
        if prefers_plain_attention(q):
            mixed = torch.softmax(q @ (k * k.shape[-1] ** -0.5).mT, -1) @ v
        else:
            mixed = F.scaled_dot_product_attention(q, k, v)
        return self.proj(mixed.transpose(1, 2).flatten(2))


class Residual(nn.Module):
    """Adds a branch to its shortcut, dropping it for a share of the clips in training."""

    def __init__(self, drop: float) -> None:
        super().__init__()
        self.drop = drop

    def forward(self, shortcuts: list[Tensor], branches: list[Tensor]) -> list[Tensor]:
        pairs = zip(shortcuts, branches, strict=True)
        if not (self.training and self.drop):
            return [shortcut + branch for shortcut, branch in pairs]
        kept = branches[0].new_empty(len(branches[0])).bernoulli_(1 - self.drop) / (1 - self.drop)
        return [torch.addcmul(x, branch, kept.view(-1, *[1] * (x.ndim - 1))) for x, branch in pairs]


def drop_rates(last: float, blocks: int) -> list[float]:
    return [last * number / (blocks - 1) for number in range(blocks)]
