"""TANet: each bottleneck gates its features and filters them in time with a kernel made from the clip.

Liu et al., "TAM: Temporal Adaptive Module for Video Recognition", ICCV 2021.
"""

from collections.abc import Iterable

from torch import Tensor, nn

from kinema.models.layers import shift_frames
from kinema.models.resnet import ResNet, authors_layouts, imagenet_resnet
from kinema.models.spec import ModelSpec


class TANet(ResNet):
    def __init__(self, num_classes: int, frames: int = 8, dropout: float = 0.5) -> None:
        super().__init__(num_classes, 50, dropout)
        for stage in self.blocks:
            for block in stage:
                block.after = TemporalAdaptiveModule(block.conv1.conv.out_channels, frames)
        self.layouts = authors_layouts(
            (r"(layer\d\.\d+)\.", r"\1.net."),
            (r"net\.after\.kernel", "tam.G"),
            (r"net\.after\.gate", "tam.L"),
        )

    def head_parameters(self) -> Iterable[nn.Parameter]:
        """Returns every linear layer's parameters, since the authors' code takes each for a classifier."""
        return [p for layer in self.modules() if isinstance(layer, nn.Linear) for p in layer.parameters()]


class TemporalAdaptiveModule(nn.Module):
    def __init__(self, channels: int, frames: int) -> None:
        super().__init__()
        self.kernel = nn.Sequential(
            nn.Linear(frames, 2 * frames, bias=False),
            nn.BatchNorm1d(2 * frames),
            nn.ReLU(),
            nn.Linear(2 * frames, 3, bias=False),
            nn.Softmax(-1),
        )
        self.gate = nn.Sequential(
            nn.Conv1d(channels, channels // 4, 3, padding=1, bias=False),
            nn.BatchNorm1d(channels // 4),
            nn.ReLU(),
            nn.Conv1d(channels // 4, channels, 1, bias=False),
            nn.Sigmoid(),
        )
        self.mix = TemporalMix()

    def forward(self, grid: Tensor) -> Tensor:
        channels = grid.shape[-1]
        # A mean's gradient is written out over the whole grid, a sum's is a view. Rows alone fit in float16.
        summary = (grid.sum(2).mean(2) / grid.shape[2]).transpose(1, 2)
        taps = self.kernel(summary.flatten(0, 1)).view(-1, 1, 1, 1, channels, 3).to(grid.dtype)
        gate = self.gate(summary).transpose(1, 2)[:, :, None, None]
        last, now, following = ((gate * tap).contiguous() for tap in taps.unbind(-1))
        return self.mix(grid, last, now, following)


class TemporalMix(nn.Module):
    """This sends each frame, under three weights, to the next frame, to itself and to the one before."""

    def forward(self, grid: Tensor, last: Tensor, now: Tensor, following: Tensor) -> Tensor:
        return shift_frames(grid * last, -1) + grid * now + shift_frames(grid * following, 1)


SPECS = [
    ModelSpec(
        name="tanet_r50",
        family="tanet",
        builder=lambda settings, classes: TANet(classes, settings.frames, settings.dropout),
        pretrained=imagenet_resnet(50),
    )
]
