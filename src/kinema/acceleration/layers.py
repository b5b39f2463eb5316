"""Fast versions of the models' layers. Each overrides one method of the layer that it derives from."""

from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from kinema.acceleration.convolution import add_and_relu, convolution
from kinema.acceleration.depthwise import depthwise
from kinema.acceleration.kernels import (
    eager_on_cpu,
    in_fastest_layout,
    is_eager,
    linear,
    prefers_unfused_attention,
    quick_gelu,
    unfused_attention,
)
from kinema.acceleration.recompute import norm_and_relu, recompute_in_backward, recomputing
from kinema.acceleration.temporal import MixFrames, ShiftChannels
from kinema.acceleration.warping import weighted_rows
from kinema.models.base import FeatureHook, Features, StagedModel
from kinema.models.deformer import Deformer
from kinema.models.layers import (
    ConvNorm,
    DepthwiseConv2d,
    DepthwiseConv3d,
    Gate,
    PreNorm,
    QuickGELU,
    SelfAttention,
)
from kinema.models.pooled_attention import PooledAttention
from kinema.models.tanet import TemporalMix
from kinema.models.tsm import TemporalShift


def may_bypass(layer: nn.Module, kind: type) -> bool:
    """Says whether a layer's weights may be used without calling it: it is a `kind` that nobody watches."""
    return getattr(type(layer), "plain_class", type(layer)) is kind and not (
        "forward" in layer.__dict__
        or layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )


def has_plain_pair(layer: ConvNorm) -> bool:
    """Says whether the convolution and the batch norm are as they were built, so that they may be merged."""
    conv, bn = layer.conv, layer.bn
    return (
        may_bypass(conv, nn.Conv2d)
        and may_bypass(bn, nn.BatchNorm2d)
        and (conv.dilation, conv.groups, conv.padding_mode) == ((1, 1), 1, "zeros")
        and bn.affine
        and bn.running_var is not None
    )


class _FastModel(StagedModel):
    def run_stages(self, clips: Tensor, hook: FeatureHook | None) -> Features:
        learns = self.training and torch.is_grad_enabled()
        with recomputing() if eager_on_cpu(clips) and learns and not self.checkpointing else nullcontext():
            return super().run_stages(clips, hook)


class _FastConvNorm(ConvNorm):
    def forward_images(self, images: Tensor, shortcut: Tensor | None) -> Tensor:
        if not has_plain_pair(self):
            return super().forward_images(images, shortcut)
        conv, bn = self.conv, self.bn
        if not bn.training:
            return convolution(conv, images, *self.folded(), shortcut, self.relu)

        def normalise(convolved: Tensor) -> Tensor:
            if self.relu and shortcut is None:
                return norm_and_relu(bn, convolved)
            return add_and_relu(bn(convolved), shortcut, self.relu)

        return in_fastest_layout(normalise, convolution(conv, images, conv.weight, conv.bias))


class _FastDepthwiseConv2d(DepthwiseConv2d):
    def forward(self, images: Tensor) -> Tensor:
        return depthwise(images, self.weight, self.bias, self.stride[-1])


class _FastDepthwiseConv3d(DepthwiseConv3d):
    def forward(self, volumes: Tensor) -> Tensor:
        return depthwise(volumes, self.weight, self.bias, self.stride[-1])


class _FastLinear(nn.Linear):
    def forward(self, rows: Tensor) -> Tensor:
        return linear(rows, self.weight, self.bias)


class _FastPreNorm(PreNorm):
    def forward(self, tokens: Tensor) -> Tensor:
        return recompute_in_backward(super().forward, tokens)


class _FastGELU(nn.GELU):
    def forward(self, tokens: Tensor) -> Tensor:
        return recompute_in_backward(super().forward, tokens)


class _FastQuickGELU(QuickGELU):
    def forward(self, tokens: Tensor) -> Tensor:
        return recompute_in_backward(quick_gelu, tokens) if eager_on_cpu(tokens) else super().forward(tokens)


class _FastGate(Gate):
    def forward(self, grid: Tensor, weights: Tensor) -> Tensor:
        return recompute_in_backward(super().forward, grid, weights)


class _FastTemporalShift(TemporalShift):
    def forward(self, grid: Tensor) -> Tensor:
        return recompute_in_backward(ShiftChannels.apply, grid) if is_eager() else super().forward(grid)


class _FastTemporalMix(TemporalMix):
    def forward(self, grid: Tensor, last: Tensor, now: Tensor, following: Tensor) -> Tensor:
        if eager_on_cpu(grid):
            return recompute_in_backward(MixFrames.apply, grid, last, now, following)
        return super().forward(grid, last, now, following)


class _FastSelfAttention(SelfAttention):
    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if prefers_unfused_attention(q):
            return unfused_attention(q, k, v)
        return super().attend(q, k, v)


class _FastPooledAttention(PooledAttention):
    def computes_probabilities(self, queries: Tensor) -> bool:
        return super().computes_probabilities(queries) or prefers_unfused_attention(queries)

    def project_and_pool(self, grid: Tensor, token: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Projects q, k and v apart and pools all heads side by side, so that no grid is copied."""
        pools = self.pool_q, self.pool_k, self.pool_v
        if not (may_bypass(self.qkv, nn.Linear) and all(may_bypass(pool, DepthwiseConv3d) for pool in pools)):
            return super().project_and_pool(grid, token)
        results, heads = [], (self.heads, self.head_width)
        for pool, weight, bias in zip(pools, self.qkv.weight.chunk(3), self.qkv.bias.chunk(3), strict=True):
            kernels = pool.weight.repeat(self.heads, 1, 1, 1, 1)
            pooled = depthwise(linear(grid, weight, bias).movedim(-1, 1), kernels, None, pool.stride[-1])
            parts = pooled.movedim(1, -1), nn.functional.linear(token, weight, bias)
            results.append((parts[0].unflatten(-1, heads), parts[1].unflatten(-1, heads)))
        return results


class _FastDeformer(Deformer):
    def weighted_rows(self, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        if eager_on_cpu(table) and table.requires_grad:
            return weighted_rows(table, rows, weights)
        return super().weighted_rows(table, rows, weights)


FAST_LAYERS = (
    _FastModel, _FastConvNorm, _FastDepthwiseConv2d, _FastDepthwiseConv3d, _FastLinear, _FastPreNorm,
    _FastGELU, _FastGate, _FastTemporalShift, _FastTemporalMix, _FastSelfAttention, _FastPooledAttention,
    _FastDeformer, _FastQuickGELU,
)  # fmt: skip
