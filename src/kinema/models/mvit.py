"""MViTv2: a transformer that pools its queries, keys and values. With a deformer it is GeoDeformer.

Li et al., "MViTv2: Improved Multiscale Vision Transformers for Classification and Detection", CVPR 2022.
Tokens stay a channels-last grid with the class token apart.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from kinema.config.model import DeformerSettings, ModelSettings
from kinema.errors import UsageError
from kinema.models.base import Features, KeyMap, StagedModel, Weights
from kinema.models.deformer import Deformer, Grid
from kinema.models.downloads import url_weights
from kinema.models.grids import on_volume
from kinema.models.layers import Mlp, PerFrame, PreNorm, Residual, drop_rates
from kinema.models.layouts import remap_state_dict
from kinema.models.pooled_attention import PooledAttention, resized_table
from kinema.models.spec import KINETICS_NORMALISATION, MOTION_INPUT, ModelSpec, Pretrained


class Shape(NamedTuple):
    width: int
    """This is the width of the first stage, and of every head."""
    depths: tuple[int, ...]
    key_stride: int
    """This holds in the first stage, and halves with each later one."""


SMALL = Shape(96, (1, 2, 11, 2), 8)
EXTRA_SMALL = Shape(32, (1, 2, 2), 4)

_PYSLOWFAST: KeyMap = [
    (r"^stem\.proj", "patch_embed.proj"),
    (r"^stem\.token", "cls_token"),
    (r"^stages", "blocks"),
    (r"^head", "head.projection"),
]
_TORCHVISION: KeyMap = [
    (r"^stem\.proj", "conv_proj"),
    (r"^stem\.token", "pos_encoding.class_token"),
    (r"^stages", "blocks"),
    (r"^head", "head.1"),
    (r"pool_(\w)\.", r"pool_\1.pool."),
    (r"attn\.norm_(\w)\.", r"attn.pool_\1.norm_act.0."),
    (r"attn\.proj\.", "attn.project.0."),
    (r"(\d)\.proj\.", r"\1.project."),
    (r"mlp\.fc1", "mlp.0"),
    (r"mlp\.fc2", "mlp.3"),
]


class MViT(StagedModel):
    dropout_per_frame = False

    def __init__(
        self,
        num_classes: int,
        shape: Shape = SMALL,
        frames: int = 16,
        size: int = 224,
        head: str = "token",
        dropout: float = 0.5,
        drop_path: float = 0.2,
    ) -> None:
        grid = (-(-frames // 2), -(-size // 4), -(-size // 4))
        rates = iter(drop_rates(drop_path, sum(shape.depths)))
        blocks, widths = [], [shape.width]
        for stage, depth in enumerate(shape.depths):
            for number in range(depth):
                stride, width = 2 if stage and not number else 1, shape.width << stage
                attention = PooledAttention(
                    widths[-1], width, 1 << stage, grid, stride, shape.key_stride >> stage
                )
                blocks.append(_Block(widths[-1], width, attention, next(rates)))
                widths.append(width)
                grid = attention.queries
        super().__init__(widths[1:], dropout)
        self.blocks, self.scores_frames = blocks, head == "mean"
        self.has_unused_parameters = not self.scores_frames  # nothing then reads the last block's grid
        self.stem, self.stages = _Stem(shape.width), nn.ModuleList(blocks)
        self.norm, self.head = nn.LayerNorm(widths[-1], 1e-6), nn.Linear(widths[-1], num_classes)
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                nn.init.zeros_(parameter)
            elif "norm" not in name:
                # The authors' 0.02 suits their widths; at a few dozen it would leave every branch near zero.
                nn.init.normal_(parameter, std=0.02 if shape == SMALL else parameter[0].numel() ** -0.5)
        self.layouts = {"PySlowFast's": _PYSLOWFAST, "torchvision's": _TORCHVISION}

    def pool(self, features: Features) -> Tensor:
        return (
            self.norm(features.grid).mean((2, 3)) if self.scores_frames else self.norm(features.class_token)
        )

    def deformer_for(self, stage: int, settings: DeformerSettings, keys: Grid | None = None) -> Deformer:
        if stage == len(self.stages) - 1 and not self.scores_frames:
            raise UsageError(
                f"deformer.after = {stage}: a warp after the last block cannot change the class token; "
                "choose an earlier block or --head mean"
            )
        attention = self.blocks[stage].attn
        attention.returns_probabilities = settings.attention
        return super().deformer_for(stage, settings, attention.keys if settings.attention else None)

    def resize_position_weights(self, weights: Weights) -> Weights:
        tables = {name: len(table) for name, table in self.named_parameters() if ".rel_pos_" in name}
        return super().resize_position_weights(weights) | {
            name: resized_table(weights[name], rows) for name, rows in tables.items() if name in weights
        }

    def pretrained_weights(self, source: str) -> Weights:
        published = url_weights(source)
        head = {f"head.{part}": published[f"head.1.{part}"] for part in ("weight", "bias")}
        return remap_state_dict(self, published, _TORCHVISION) | (
            head if self.head.out_features == 400 else {}
        )


class _Stem(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.proj = nn.Conv3d(3, width, (3, 7, 7), (2, 4, 4), (1, 3, 3))
        self.token = nn.Parameter(torch.empty(1, 1, width))

    def forward(self, clips: Tensor) -> Features:
        grid = on_volume(self.proj, clips)
        return Features(grid, self.token.to(grid.dtype).expand(clips.shape[0], -1, -1))


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, attention: PooledAttention, drop_path: float) -> None:
        super().__init__()
        self.norm1, self.attn = PreNorm(inputs), attention
        self.norm2, self.mlp, self.add = PreNorm(width), Mlp(width), Residual(drop_path)
        self.proj = nn.Linear(inputs, width) if inputs != width else None
        self.shrink = PerFrame(nn.MaxPool2d(3, 2, 1))

    def forward(self, features: Features) -> Features:
        assert features.class_token is not None
        both = [features.grid, features.class_token]
        normed = [self.norm1(part) for part in both]
        if self.proj:
            both = [self.shrink(self.proj(normed[0])), self.proj(normed[1])]
        grid, token, probabilities = self.attn(*normed)
        both = self.add(both, [grid, token])
        grid, token = self.add(both, [self.mlp(self.norm2(part)) for part in both])
        return Features(grid, token, probabilities)


def _spec(family: str, variant: str, deformed: bool) -> ModelSpec:
    def build(settings: ModelSettings, classes: int) -> MViT:
        if deformed and not settings.deformer.after:
            raise UsageError(
                f"deformer.after: {settings.model} needs a block; without one it is mvitv2_{variant}"
            )
        shape = SMALL if variant == "s" else EXTRA_SMALL
        return MViT(
            classes,
            shape,
            settings.frames,
            settings.size,
            settings.head,
            settings.dropout,
            settings.drop_path,
        )

    published: dict[str, Any] = KINETICS_NORMALISATION | {"sampling": "mvit"}
    published |= {"frames": 16, "drop_path": 0.2} if variant == "s" else {"size": 64, "dropout": 0}
    return ModelSpec(
        name=f"{family}_{variant}",
        family=family,
        builder=build,
        pretrained=_KINETICS if variant == "s" else None,
        published=published | ({"deformer.after": (0,)} if deformed else {}),
        recipe={"lr": 1e-4},
        recipe_input={} if variant == "s" else MOTION_INPUT,
        has_class_token=True,
    )


_KINETICS = Pretrained(
    "https://download.pytorch.org/models/mvit_v2_s-ae3be167.pth", "Kinetics-400", "BSD-3-Clause"
)
SPECS = [
    _spec(family, variant, deformed)
    for family, deformed in [("mvitv2", False), ("geodeformer", True)]
    for variant in ("xs", "s")
]
