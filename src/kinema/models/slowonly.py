"""SlowOnly: a ResNet-50 whose last two stages open each block with a convolution over three frames.

Feichtenhofer et al., "SlowFast Networks for Video Recognition", ICCV 2019 (its slow pathway).
"""

from torch import Tensor, nn
from torch.nn import functional as F

from kinema.models.base import Features, KeyMap, Weights
from kinema.models.grids import as_grid, as_images
from kinema.models.layers import ConvNorm
from kinema.models.layouts import inflated, numbered_from
from kinema.models.resnet import Bottleneck, ResNet, frame_head, imagenet_resnet
from kinema.models.spec import KINETICS_NORMALISATION, ModelSpec

_BRANCHES = [(rf"conv{number}\.", f"branch2.{letter}.") for number, letter in enumerate("abc", 1)]
_PYSLOWFAST: KeyMap = [
    *_BRANCHES,
    (r"downsample", "branch1"),
    (r"^(stages.*)\.conv\.", r"\1."),
    (r"^(stages.*)\.bn\.", r"\1_bn."),
    (r"^stem\.0", "s1.pathway0_stem"),
    *numbered_from(2, r"^stages\.{}\.", "s{}.pathway0_res"),
    (r"^head", "head.projection"),
]
_PYTORCHVIDEO: KeyMap = [
    *_BRANCHES,
    (r"\.bn\.", ".norm."),
    (r"branch2\.(\w)\.(conv|norm)", r"branch2.\2_\1"),
    (r"downsample\.", "branch1_"),
    (r"^stem\.0", "blocks.0"),
    *numbered_from(1, r"^stages\.{}\.", "blocks.{}.res_blocks."),
    (r"^head", "blocks.5.proj"),
]


class SlowOnly(ResNet):
    dropout_per_frame = False

    def __init__(self, num_classes: int, size: int = 224, dropout: float = 0.5) -> None:
        super().__init__(num_classes, 50, dropout, _block)
        self.window = -(-size // 32)
        self.head = frame_head(self.widths[-1], num_classes, 0.01)
        self.layouts = {"PySlowFast's": _PYSLOWFAST, "PyTorchVideo's": _PYTORCHVIDEO}

    def pool(self, features: Features) -> Tensor:
        """On larger test crops the training window slides, as in PyTorchVideo."""
        grid = features.grid
        window = min(self.window, grid.shape[2]), min(self.window, grid.shape[3])
        return as_grid(F.avg_pool2d(as_images(grid), window, 1), grid).mean((2, 3))

    def pretrained_weights(self, source: str) -> Weights:
        weights = super().pretrained_weights(source)
        for name, layer in self.named_modules():
            if isinstance(layer, _AcrossFrames):
                weights[f"{name}.conv.weight"] = inflated(weights[f"{name}.conv.weight"], 3)
        return weights


class _AcrossFrames(ConvNorm):
    """This is a 3×1×1 convolution, run in 2D on an image whose rows are the frames."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, (3, 1))

    def forward(self, grid: Tensor, shortcut: Tensor | None = None) -> Tensor:
        return super().forward(grid.flatten(2, 3)[:, None])[:, 0].unflatten(2, grid.shape[2:4])


def _block(inputs: int, planes: int, stride: int) -> Bottleneck:
    block = Bottleneck(inputs, planes, stride)
    if planes >= 256:
        block.conv1 = _AcrossFrames(inputs, planes)
    nn.init.zeros_(block.conv3.bn.weight)
    return block


SPECS = [
    ModelSpec(
        name="slowonly_r50",
        family="slowonly",
        builder=lambda settings, classes: SlowOnly(classes, settings.size, settings.dropout),
        pretrained=imagenet_resnet(50),
        published=KINETICS_NORMALISATION | {"sampling": "slowonly", "frame_step": 8},
    )
]
