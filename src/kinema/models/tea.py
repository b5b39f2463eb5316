"""TEA: a Res2Net-50 whose blocks stress the channels that change, and mix time in four growing groups.

Li et al., "TEA: Temporal Excitation and Aggregation for Action Recognition", CVPR 2020.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from kinema.models.grids import on_frames
from kinema.models.layers import ConvNorm, DepthwiseConv2d, Gate, PerFrame, TemporalFilter
from kinema.models.resnet import Block, ResNet, authors_layouts
from kinema.models.spec import ModelSpec, Pretrained


class TEA(ResNet):
    def __init__(self, num_classes: int, dropout: float = 0.5) -> None:
        super().__init__(num_classes, 50, dropout, TeaBlock)
        self.layouts = authors_layouts((r"\.after\.", ".me."), (r"(shifts\.\d)\.", r"\1.conv."))


class Excitation(nn.Module):
    """This holds the layers that TEA's and TDN's excitations share: squeeze, transform, expand and gate."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = channels // 16
        self.conv1 = ConvNorm(channels, self.narrow, relu=False)
        self.conv2 = DepthwiseConv2d(self.narrow)
        self.conv3 = ConvNorm(self.narrow, channels, relu=False)
        self.gate = Gate()
        nn.init.kaiming_normal_(self.conv2.weight, mode="fan_out", nonlinearity="relu")

    @staticmethod
    def to_next(squeezed: Tensor, transformed: Tensor) -> Tensor:
        """Returns each frame's difference to the next one, which is zero at the last."""
        return F.pad(transformed[:, 1:] - squeezed[:, :-1], (0, 0, 0, 0, 0, 0, 0, 1))


class MotionExcitation(Excitation):
    def forward(self, grid: Tensor) -> Tensor:
        squeezed = self.conv1(grid)
        motion = self.to_next(squeezed, on_frames(self.conv2, squeezed)).mean((2, 3), keepdim=True)
        return self.gate(grid, torch.sigmoid(self.conv3(motion)) + 0.5)


class TeaBlock(Block):
    def __init__(self, inputs: int, planes: int, stride: int) -> None:
        super().__init__(inputs, 4 * planes, stride)
        width = planes * 26 // 64
        self.opens_stage = inputs != self.outputs
        self.conv1 = ConvNorm(inputs, 4 * width)
        self.after = MotionExcitation(4 * width)
        self.shifts = nn.ModuleList(TemporalFilter(width) for _ in range(3))
        self.shifts.append(TemporalFilter(width, width // 2, width - width // 2))
        self.convs = nn.ModuleList(ConvNorm(width, width, 3, stride) for _ in range(3))
        self.pool = PerFrame(nn.AvgPool2d(3, stride, 1)) if self.opens_stage else nn.Identity()
        self.conv3 = ConvNorm(4 * width, 4 * planes)

    def forward(self, grid: Tensor) -> Tensor:
        groups = self.after(self.conv1(grid)).chunk(4, -1)
        results: list[Tensor] = []
        for group, shift, conv in zip(groups, self.shifts, self.convs, strict=False):
            results.append(conv(shift(group + results[-1] if results and not self.opens_stage else group)))
        results.append(self.pool(self.shifts[3](groups[3])))
        return self.conv3(torch.cat(results, -1), self.downsample(grid))


SPECS = [
    ModelSpec(
        name="tea_r50",
        family="tea",
        builder=lambda settings, classes: TEA(classes, settings.dropout),
        pretrained=Pretrained("res2net50_26w_4s.in1k", "ImageNet", "unknown"),
    )
]
