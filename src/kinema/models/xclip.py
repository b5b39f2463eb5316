"""X-CLIP's vision tower: CLIP's image transformer, whose frames exchange a message in every block.

Ni et al., "Expanding Language-Image Pretrained Models for General Video Recognition", ECCV 2022.
The exchange has no sense of order, which comes from the head here. `xclip_text.py` has the rest of X-CLIP.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinema.config.model import ModelSettings
from kinema.errors import UsageError
from kinema.models.base import Features, Weights
from kinema.models.downloads import transformers_weights
from kinema.models.encoders import PretrainedEncoder, fine_tuning, from_transformers
from kinema.models.grids import on_frames
from kinema.models.layers import Mlp, PreNorm, QuickGELU, Residual, SelfAttention, drop_rates
from kinema.models.spec import ModelSpec, Pretrained


class Shape(NamedTuple):
    width: int = 768
    depth: int = 12
    heads: int = 12
    hidden: int = 3072
    patch: int = 32
    size: int = 224
    """The position table is for this size, and is interpolated for any other."""
    eps: float = 1e-5


B32 = Shape()
BLOCK_KEYS = [
    (r"attn\.qkv\.", "attn.{q,k,v}_proj."),
    (r"(?<!cross_)attn\.proj\.", "attn.out_proj."),
    (r"\.attn\.", ".self_attn."),
    (r"\.norm(\d)\.", r".layer_norm\1."),
]
_TRANSFORMERS = [
    *BLOCK_KEYS,
    (r"^stem\.proj\.", "embeddings.patch_embedding."),
    (r"^stem\.class_token", "embeddings.class_embedding"),
    (r"^stem\.positions", "embeddings.position_embedding.weight"),
    (r"^stem\.norm\.", "pre_layernorm."),
    (r"^norm\.", "post_layernorm."),
    (r"^stages\.", "encoder.layers."),
    (r"^", "vision_model."),
]


class XClip(PretrainedEncoder):
    """Its vectors are the frames' class tokens. With `reads_last_grid` it also finishes the patch tokens."""

    def __init__(
        self,
        num_classes: int,
        shape: Shape = B32,
        dropout: float = 0.0,
        drop_path: float = 0.0,
        *,
        reads_last_grid: bool = False,
    ) -> None:
        super().__init__([shape.width] * shape.depth, shape.width, num_classes, dropout)
        self.reads_last_grid = reads_last_grid
        self.stem = _Stem(shape)
        self.stages = nn.ModuleList(
            _Block(shape, rate, updates_grid=reads_last_grid or number < shape.depth - 1)
            for number, rate in enumerate(drop_rates(drop_path, shape.depth))
        )
        self.norm = nn.LayerNorm(shape.width, shape.eps)

    def pool(self, features: Features) -> Tensor:
        return self.norm(features.class_token)

    def pretrained_weights(self, source: str) -> Weights:
        return self.own_weights(transformers_weights(source))

    def own_weights(self, published: Weights) -> Weights:
        """Returns the vision tower's part of transformers' state dict, under Kinema's keys."""
        return from_transformers(self, published, _TRANSFORMERS)


class _Stem(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.side = shape.size // shape.patch
        self.proj = nn.Conv2d(3, shape.width, shape.patch, shape.patch, bias=False)
        self.class_token = nn.Parameter(torch.empty(shape.width).normal_(std=0.02))
        self.positions = nn.Parameter(torch.empty(1 + self.side**2, shape.width).normal_(std=0.02))
        self.norm = nn.LayerNorm(shape.width, shape.eps)

    def forward(self, clips: Tensor) -> Features:
        grid = on_frames(self.proj, clips)
        table = self.positions[1:].unflatten(0, (self.side, self.side))
        if table.shape[:2] != grid.shape[2:4]:
            table = F.interpolate(table.movedim(2, 0)[None], grid.shape[2:4], mode="bicubic")[0].movedim(0, 2)
        token = self.norm(self.class_token + self.positions[0])
        return Features(self.norm(grid + table), token.expand(*grid.shape[:2], -1))


class _Block(nn.Module):
    def __init__(self, shape: Shape, drop_path: float, *, updates_grid: bool) -> None:
        super().__init__()
        width, self.updates_grid = shape.width, updates_grid
        self.message_fc, self.message_ln = nn.Linear(width, width), nn.LayerNorm(width, shape.eps)
        self.message_attn = SelfAttention(width, shape.heads)
        self.norm1, self.attn = PreNorm(width, shape.eps), SelfAttention(width, shape.heads)
        self.norm2, self.mlp = PreNorm(width, shape.eps), Mlp(width, shape.hidden, QuickGELU)
        self.add = Residual(drop_path)

    def forward(self, features: Features) -> Features:
        grid, token = features.grid, features.class_token
        assert token is not None
        message = self.message_fc(token).to(token.dtype)
        message = message + self.message_attn(self.message_ln(message))
        tokens = torch.cat([token[:, :, None], grid.flatten(2, 3), message[:, :, None]], 2)
        kept = -1 if self.updates_grid else 1
        (tokens,) = self.add([tokens[:, :, :kept]], [self.attn(self.norm1(tokens))[:, :, :kept]])
        (tokens,) = self.add([tokens], [self.mlp(self.norm2(tokens))])
        if self.updates_grid:
            grid = tokens[:, :, 1:].unflatten(2, grid.shape[2:4])
        return Features(grid, tokens[:, :, 0])


def shape_of(config: Mapping[str, Any]) -> Shape:
    """Reads transformers' `vision_config`."""
    blocks = "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"
    return Shape(*map(config.get, (*blocks, "patch_size", "image_size", "layer_norm_eps"), Shape()))


def build(settings: ModelSettings, classes: int, shape: Shape | None = None) -> XClip:
    shape = shape or B32
    if settings.size < shape.patch:
        raise UsageError(f"size = {settings.size}: {settings.model} needs at least {shape.patch}")
    return XClip(classes, shape, settings.dropout, settings.drop_path)


SPECS = [
    ModelSpec(
        name="xclip_b32",
        family="xclip",
        builder=build,
        pretrained=Pretrained(
            "microsoft/xclip-base-patch32@a2e27a78a2b5d802e894b8a1ef14f3a8ce490963",
            "CLIP's images, Kinetics-400",
            "MIT",
            megabytes=786,
        ),
        published={"frames": 8, "size": 224, "dropout": 0},
        takes_text=True,
        probed=True,
        **fine_tuning(B32.depth),
    )
]
