"""The ResNet under TSN, TSM, TANet, TEA, TDN and SlowOnly (He et al., 2016, as torchvision lays it out)."""

from collections.abc import Callable

from torch import Tensor, nn

from kinema.models.base import KeyMap, Stage, StagedModel, Stem, Weights
from kinema.models.downloads import timm_weights
from kinema.models.layers import ConvNorm, PerFrame
from kinema.models.layouts import numbered_from, remap_state_dict
from kinema.models.spec import Pretrained

BLOCKS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3), 101: (3, 4, 23, 3)}
PLANES = (64, 128, 256, 512)

STAGE_NAMES: KeyMap = [(r"^stem\.0\.", "conv1."), *numbered_from(1, r"^stages\.{}\.", "layer{}.")]
IMAGENET: KeyMap = [
    *STAGE_NAMES,
    (r"downsample\.conv\.", "downsample.0."),
    (r"downsample\.bn\.", "downsample.1."),
    (r"conv(\d|s\.\d)\.bn\.", r"bn\1."),
    (r"conv(\d|s\.\d)\.conv\.", r"conv\1."),
]
AUTHORS: KeyMap = [*IMAGENET, (r"^", "base_model."), (r"^base_model\.head\.", "new_fc.")]


def imagenet_resnet(depth: int) -> Pretrained:
    return Pretrained(f"resnet{depth}.tv_in1k", "ImageNet", "BSD-3-Clause")


def authors_layouts(*more: tuple[str, str]) -> dict[str, KeyMap]:
    """Returns the layouts of TSN's authors, which the later frame models took over."""
    key_map = [*AUTHORS, *more]
    return {
        "the authors'": key_map,
        "the authors' without dropout": [*key_map, (r"^new_fc\.", "base_model.fc.")],
    }


class Block(nn.Module):
    """This is a residual block with two places for a family's temporal layers: before and after `conv1`."""

    conv1: ConvNorm

    def __init__(self, inputs: int, outputs: int, stride: int, bias: bool = False) -> None:
        super().__init__()
        self.outputs = outputs
        self.before: nn.Module = nn.Identity()
        self.after: nn.Module = nn.Identity()
        changes = stride != 1 or inputs != outputs
        self.downsample = (
            ConvNorm(inputs, outputs, 1, stride, relu=False, bias=bias) if changes else nn.Identity()
        )


class BasicBlock(Block):
    def __init__(self, inputs: int, planes: int, stride: int) -> None:
        super().__init__(inputs, planes, stride)
        self.conv1, self.conv2 = ConvNorm(inputs, planes, 3, stride), ConvNorm(planes, planes, 3)

    def forward(self, grid: Tensor) -> Tensor:
        return self.conv2(self.after(self.conv1(self.before(grid))), self.downsample(grid))


class Bottleneck(Block):
    def __init__(self, inputs: int, planes: int, stride: int, bias: bool = False) -> None:
        super().__init__(inputs, 4 * planes, stride, bias)
        self.conv1 = ConvNorm(inputs, planes, bias=bias)
        self.conv2 = ConvNorm(planes, planes, 3, stride, bias=bias)
        self.conv3 = ConvNorm(planes, 4 * planes, bias=bias)

    def forward(self, grid: Tensor) -> Tensor:
        return self.conv3(self.conv2(self.after(self.conv1(self.before(grid)))), self.downsample(grid))


MakeBlock = Callable[[int, int, int], Block]
"""This makes a block from its input channels, its planes and its stride."""


def make_stem(inputs: int = 3, bias: bool = False) -> list[nn.Module]:
    return [ConvNorm(inputs, 64, 7, 2, bias=bias), PerFrame(nn.MaxPool2d(3, 2, 1))]


def make_blocks(block: MakeBlock, inputs: int, stage: int, count: int) -> list[Block]:
    blocks = [block(inputs, PLANES[stage], 2 if stage else 1)]
    return blocks + [block(blocks[0].outputs, PLANES[stage], 1) for _ in range(count - 1)]


def frame_head(width: int, classes: int, deviation: float = 0.001) -> nn.Linear:
    head = nn.Linear(width, classes)
    nn.init.normal_(head.weight, std=deviation)
    nn.init.zeros_(head.bias)
    return head


class ResNet(StagedModel):
    not_pretrained = r"\.after\.|\.shifts\.|\.conv\.bias|^stem\.differences\.0\.bn"

    def __init__(self, num_classes: int, depth: int, dropout: float, block: MakeBlock | None = None) -> None:
        block = block or (BasicBlock if depth == 18 else Bottleneck)
        blocks: list[list[Block]] = []
        for stage, count in enumerate(BLOCKS[depth]):
            blocks.append(make_blocks(block, blocks[-1][0].outputs if blocks else 64, stage, count))
        super().__init__([stage[0].outputs for stage in blocks], dropout)
        self.blocks = blocks
        self.stem = Stem(*make_stem())
        self.stages = nn.ModuleList(Stage(*stage) for stage in blocks)
        self.head = frame_head(self.widths[-1], num_classes)

    def pretrained_weights(self, source: str) -> Weights:
        return remap_state_dict(self, timm_weights(source), IMAGENET)
