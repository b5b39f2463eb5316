"""UniFormer-S: two stages of local convolution, then two of attention over the whole clip.

Li et al., "UniFormer: Unified Transformer for Efficient Spatiotemporal Representation Learning", ICLR 2022.
Its 1×1×1 convolutions are linear layers here, which is the same on a channels-last grid.
"""

from torch import Tensor, nn

from kinema.config.model import ModelSettings
from kinema.errors import UsageError
from kinema.models.base import Features, Stage, StagedModel, Stem, Weights
from kinema.models.downloads import hub_weights
from kinema.models.grids import on_volume
from kinema.models.layers import DepthwiseConv3d, Mlp, PreNorm, Residual, SelfAttention, drop_rates
from kinema.models.layouts import inflated, numbered_from, remap_state_dict
from kinema.models.spec import KINETICS_NORMALISATION, ModelSpec, Pretrained

WIDTHS, DEPTHS = (64, 128, 320, 512), (3, 4, 8, 3)
_AUTHORS = [
    (r"^stem\.0\.", "patch_embed1."),
    *numbered_from(1, r"^stages\.{}\.0\.(?=proj|norm\.)", "patch_embed{}."),
    *numbered_from(1, r"^stages\.{}\.\d\.", "blocks{}."),
]


class UniFormer(StagedModel):
    dropout_per_frame = False

    def __init__(self, num_classes: int, dropout: float = 0.0, drop_path: float = 0.1) -> None:
        super().__init__(WIDTHS, dropout)
        rates = iter(drop_rates(drop_path, sum(DEPTHS)))
        self.stem = Stem(_Patches(3, WIDTHS[0], (3, 4, 4), (2, 4, 4), (1, 0, 0)))
        self.stages = nn.ModuleList()
        for number, (width, depth) in enumerate(zip(WIDTHS, DEPTHS, strict=True)):
            block = _LocalBlock if number < 2 else _GlobalBlock
            patches = [_Patches(WIDTHS[number - 1], width, (1, 2, 2), (1, 2, 2), (0, 0, 0))] if number else []
            self.stages.append(
                Stage(*patches, nn.Sequential(*(block(width, next(rates)) for _ in range(depth))))
            )
        self.norm = _GridBatchNorm(WIDTHS[-1])
        self.head = nn.Linear(WIDTHS[-1], num_classes)
        # The local blocks keep a convolution's initialisation.
        for part in (self.stages[2], self.stages[3], self.head):
            for layer in part.modules():
                if isinstance(layer, nn.Linear):
                    nn.init.trunc_normal_(layer.weight, std=0.02)
                    nn.init.zeros_(layer.bias)
        self.layouts = {"the authors'": _AUTHORS}

    def pool(self, features: Features) -> Tensor:
        return self.norm(features.grid).mean((2, 3))

    def pretrained_weights(self, source: str) -> Weights:
        image = hub_weights(source)
        ours = self.state_dict()
        return {
            name: inflated(tensor, ours[name].shape[2]) if ours[name].ndim == 5 else tensor
            for name, tensor in remap_state_dict(self, image, _AUTHORS).items()
        }


class _GridBatchNorm(nn.BatchNorm1d):
    def forward(self, grid: Tensor) -> Tensor:
        return super().forward(grid.flatten(0, 3)).view_as(grid)


class _Patches(nn.Module):
    def __init__(self, inputs: int, width: int, *kernel_stride_padding: tuple[int, int, int]) -> None:
        super().__init__()
        kernel, stride, padding = kernel_stride_padding
        self.proj, self.norm = nn.Conv3d(inputs, width, kernel, stride, padding), nn.LayerNorm(width)

    def forward(self, grid: Tensor) -> Tensor:
        return self.norm(on_volume(self.proj, grid))


class _Block(nn.Module):
    def __init__(self, width: int, drop_path: float, norm1: nn.Module, norm2: nn.Module) -> None:
        super().__init__()
        self.pos_embed = DepthwiseConv3d(width)
        self.norm1, self.norm2, self.mlp, self.add = norm1, norm2, Mlp(width), Residual(drop_path)

    def forward(self, grid: Tensor) -> Tensor:
        grid = grid + on_volume(self.pos_embed, grid)
        (grid,) = self.add([grid], [self.mix(self.norm1(grid))])
        return self.add([grid], [self.mlp(self.norm2(grid))])[0]

    def mix(self, grid: Tensor) -> Tensor:
        raise NotImplementedError


class _LocalBlock(_Block):
    def __init__(self, width: int, drop_path: float) -> None:
        super().__init__(width, drop_path, _GridBatchNorm(width), _GridBatchNorm(width))
        self.conv1, self.conv2 = nn.Linear(width, width), nn.Linear(width, width)
        self.attn = DepthwiseConv3d(width, 5)

    def mix(self, grid: Tensor) -> Tensor:
        return self.conv2(on_volume(self.attn, self.conv1(grid)))


class _GlobalBlock(_Block):
    def __init__(self, width: int, drop_path: float) -> None:
        super().__init__(width, drop_path, PreNorm(width), PreNorm(width))
        self.attn = SelfAttention(width, width // 64)

    def mix(self, grid: Tensor) -> Tensor:
        return self.attn(grid.flatten(1, 3)).view_as(grid)


def _build(settings: ModelSettings, classes: int) -> UniFormer:
    if settings.size < 32:
        raise UsageError(f"size = {settings.size}: UniFormer needs at least 32")
    return UniFormer(classes, settings.dropout, settings.drop_path)


SPECS = [
    ModelSpec(
        name="uniformer_s",
        family="uniformer",
        builder=_build,
        pretrained=Pretrained("Sense-X/uniformer_image/uniformer_small_in1k.pth", "ImageNet", "MIT"),
        published=KINETICS_NORMALISATION
        | {"frames": 16, "sampling": "uniformer", "dropout": 0, "drop_path": 0.1},
        recipe={"lr": 1e-4},
        first_classes={"kinetics400": ("riding a bike", "marching", "dodgeball")},
    )
]
