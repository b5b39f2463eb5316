"""V-JEPA 2: a transformer over all of a clip's tubelets, with rotary positions in time and space.

Assran et al., "V-JEPA 2: Self-Supervised Video Models Enable Understanding, Prediction and Planning", 2025.
The predictor is left out. Positions follow the input, so any size and any even number of frames is right.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kinema.config.model import ModelSettings
from kinema.errors import UsageError
from kinema.models.base import Features, Weights
from kinema.models.downloads import transformers_weights
from kinema.models.encoders import PretrainedEncoder, fine_tuning, from_transformers
from kinema.models.grids import on_volume
from kinema.models.layers import Mlp, PreNorm, TransformerBlock, drop_rates
from kinema.models.spec import ModelSpec, Pretrained


class Shape(NamedTuple):
    width: int = 1024
    depth: int = 24
    heads: int = 16
    hidden: int = 4096
    patch: int = 16
    tubelet: int = 2
    eps: float = 1e-6
    pooler_depth: int | None = 3
    """This many blocks come before the attentive pooler's query. None means that there is no pooler."""


LARGE = Shape()
_TRANSFORMERS = [
    (r"^stem\.proj\.", "encoder.embeddings.patch_embeddings.proj."),
    (r"^norm\.", "encoder.layernorm."),
    (r"^stages\.(\d+)\.attn\.qkv\.", r"stages.\1.attn.{query,key,value}."),
    (r"^stages\.(\d+)\.attn\.", r"stages.\1.attention."),
    (r"^stages\.", "encoder.layer."),
    (r"\.attn\.qkv\.", ".self_attn.{q,k,v}_proj."),
    (r"\.attn\.proj\.", ".self_attn.out_proj."),
    (r"^pooler\.blocks\.", "pooler.self_attention_layers."),
    (r"^pooler\.(?=[qkv]_proj)", "pooler.cross_attention_layer.cross_attn."),
    (r"^pooler\.(?=norm|mlp)", "pooler.cross_attention_layer."),
    (r"^(pooler\..*)norm(\d)", r"\1layer_norm\2"),
]


class VJepa(PretrainedEncoder):
    """Each step's vector is the mean of its tokens, followed by its part of the attentive pooler's output."""

    def __init__(
        self, num_classes: int, shape: Shape = LARGE, dropout: float = 0.0, drop_path: float = 0.0
    ) -> None:
        has_pooler = shape.pooler_depth is not None
        super().__init__([shape.width] * shape.depth, shape.width * (1 + has_pooler), num_classes, dropout)
        self.stem = _Stem(shape)
        self.stages = nn.ModuleList(_Block(shape, rate) for rate in drop_rates(drop_path, shape.depth))
        self.norm = nn.LayerNorm(shape.width, shape.eps)
        self.pooler = _Pooler(shape) if has_pooler else None

    def pool(self, features: Features) -> Tensor:
        grid = self.norm(features.grid)
        means = grid.mean((2, 3))
        return torch.cat([means, self.run_checkpointed(self.pooler, grid)], -1) if self.pooler else means

    def pretrained_weights(self, source: str) -> Weights:
        published = {key.removeprefix("vjepa2."): t for key, t in transformers_weights(source).items()}
        return from_transformers(self, published, _TRANSFORMERS)


class _Stem(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        tubelet = shape.tubelet, shape.patch, shape.patch
        self.proj = nn.Conv3d(3, shape.width, tubelet, tubelet)

    def forward(self, clips: Tensor) -> Features:
        return Features(on_volume(self.proj, clips).to(clips.dtype))  # the shortcuts keep full precision


class _Block(TransformerBlock):
    def __init__(self, shape: Shape, drop_path: float) -> None:
        super().__init__(shape.width, shape.heads, shape.hidden, shape.eps, drop_path=drop_path)
        self.head_width = shape.width // shape.heads

    def forward(self, features: Features) -> Features:  # type: ignore[override]
        grid = features.grid
        return Features(super().forward(grid.flatten(1, 3), _rotation(grid, self.head_width)).view_as(grid))


def _rotation(grid: Tensor, head_width: int) -> Callable[[Tensor], Tensor]:
    """Returns what turns the queries or keys of a grid's tokens by their places.

    A third of the channels goes to each axis. The two channels of a pair turn at different rates: that is no
    true rotation, but it is what the published weights were trained with.
    """
    pairs, dtype = head_width // 6, torch.promote_types(grid.dtype, torch.float32)
    counted = lambda count: torch.arange(count, device=grid.device, dtype=dtype)  # noqa: E731
    rates = (10000 ** (-counted(pairs) / pairs)).repeat(2)
    places = torch.stack(torch.meshgrid(*map(counted, grid.shape[1:4]), indexing="ij"), -1).flatten(0, 2)
    angles = nn.functional.pad((places[:, :, None] * rates).flatten(1), (0, head_width - 6 * pairs))
    cos, sin = angles.cos(), angles.sin() * (counted(head_width) % 2 * 2 - 1)

    def rotate(part: Tensor) -> Tensor:
        swapped = torch.stack([part[..., 1::2], part[..., ::2]], -1).flatten(-2)
        return torch.addcmul(part * cos.to(part.dtype), swapped, sin.to(part.dtype))

    return rotate


class _Pooler(nn.Module):
    """This attentive pooler gives a vector for each step. Their mean is the published pooler's output."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width, self.heads = shape.width, shape.heads
        self.blocks = nn.Sequential(
            *(
                TransformerBlock(width, shape.heads, 4 * width, shape.eps)
                for _ in range(shape.pooler_depth or 0)
            )
        )
        self.query_tokens = nn.Parameter(torch.empty(width).normal_(std=0.02))
        self.q_proj, self.k_proj, self.v_proj = (nn.Linear(width, width) for _ in range(3))
        self.norm1, self.norm2, self.mlp = (
            PreNorm(width, shape.eps),
            nn.LayerNorm(width, shape.eps),
            Mlp(width),
        )

    def forward(self, grid: Tensor) -> Tensor:
        steps, tokens = grid.shape[1], self.norm1(self.blocks(grid.flatten(1, 3)))
        query, keys, values = (
            part.unflatten(-1, (self.heads, -1)).to(grid.dtype)
            for part in (self.q_proj(self.query_tokens[None]), self.k_proj(tokens), self.v_proj(tokens))
        )
        attention = torch.softmax((keys * query).sum(-1, keepdim=True) * query.shape[-1] ** -0.5, 1)
        parts = self.query_tokens + steps * (attention * values).unflatten(1, (steps, -1)).sum(2).flatten(2)
        return parts + self.mlp(self.norm2(parts.mean(1, keepdim=True)))


def shape_of(config: Mapping[str, Any]) -> Shape:
    """Reads transformers' config."""
    width, usual = config.get("hidden_size", Shape().width), Shape()
    has_pooler = "VJEPA2ForVideoClassification" in (config.get("architectures") or ())
    return Shape(
        width,
        config.get("num_hidden_layers", usual.depth),
        config.get("num_attention_heads", usual.heads),
        int(width * config.get("mlp_ratio", 4)),
        config.get("patch_size", usual.patch),
        config.get("tubelet_size", usual.tubelet),
        config.get("layer_norm_eps", usual.eps),
        config.get("num_pooler_layers", usual.pooler_depth) if has_pooler else None,
    )


def build(settings: ModelSettings, classes: int, shape: Shape | None = None) -> VJepa:
    shape = shape or LARGE
    if settings.size < shape.patch:
        raise UsageError(f"size = {settings.size}: {settings.model} needs at least {shape.patch}")
    if settings.frames % shape.tubelet:
        raise UsageError(f"frames = {settings.frames}: {settings.model} needs a multiple of {shape.tubelet}")
    return VJepa(classes, shape, settings.dropout, settings.drop_path)


SPECS = [
    ModelSpec(
        name="vjepa2_l",
        family="vjepa2",
        builder=build,
        pretrained=Pretrained(
            "facebook/vjepa2-vitl-fpc16-256-ssv2@4aa02df83918538fc21cfaf576382fa20e489a80",
            "unlabelled video, Something-Something V2",
            "MIT",
            megabytes=1502,
        ),
        published={"frames": 16, "size": 256, "dropout": 0},
        probed=True,
        **fine_tuning(LARGE.depth, accumulate=4),
    )
]
