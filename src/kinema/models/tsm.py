"""TSM: a ResNet whose blocks read an eighth of their channels from each neighbouring frame.

Lin, Gan and Han, "TSM: Temporal Shift Module for Efficient Video Understanding", ICCV 2019.
"""

import torch
from torch import Tensor, nn

from kinema.models.layers import shift_frames
from kinema.models.resnet import ResNet, authors_layouts, imagenet_resnet
from kinema.models.spec import MOTION_INPUT, ModelSpec
from kinema.models.tsn import MMACTION2


class TSM(ResNet):
    def __init__(self, num_classes: int, depth: int = 50, dropout: float = 0.5) -> None:
        super().__init__(num_classes, depth, dropout)
        every = 2 if depth == 101 else 1
        for stage in self.blocks:
            for block in stage[::every]:
                block.before = TemporalShift()
        shifted = r"layer\d\.\d*[02468]" if every == 2 else r"layer\d\.\d+"
        self.layouts = authors_layouts((rf"({shifted}\.conv1)\.", r"\1.net.")) | {
            "MMAction2's": [*MMACTION2, (rf"({shifted}\.conv1\.conv)\.", r"\1.net.")]
        }


class TemporalShift(nn.Module):
    def forward(self, grid: Tensor) -> Tensor:
        eighth = grid.shape[-1] // 8
        from_next, from_last = grid[..., :eighth], grid[..., eighth : 2 * eighth]
        return torch.cat(
            [shift_frames(from_next, 1), shift_frames(from_last, -1), grid[..., 2 * eighth :]], -1
        )


def _spec(depth: int) -> ModelSpec:
    return ModelSpec(
        name=f"tsm_r{depth}",
        family="tsm",
        builder=lambda settings, classes: TSM(classes, depth, settings.dropout),
        pretrained=imagenet_resnet(depth),
        recipe={"dropout": 0.3},
        recipe_input=MOTION_INPUT | {"size": 112},
        recipe_pretrained={"freeze": 2},
    )


SPECS = [_spec(18), _spec(50), _spec(101)]
