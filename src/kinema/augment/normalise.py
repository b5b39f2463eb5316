"""Normalising clips, as plain colours or as motion."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from kinema.config.clip import InputSettings

STILL_WEIGHT = 0.3
NOISE_FLOOR = 0.15
"""Motion that is faint beside this fraction of the scene's contrast stays faint: it may be only noise."""


class Parts(NamedTuple):
    """These masks, each of shape (B,), pick the clips that are augmented when the input is motion."""

    swap_scene: Tensor
    """These clips get their neighbour's still part."""
    hide_motion: Tensor
    """These clips are shown as their still part alone."""


class Normalise(nn.Module):
    """This turns uint8 clips (B, T, 3, H, W) into the floats that a model takes.

    Motion input splits a clip into its mean over time, the still part, and the rest. Each is scaled to
    unit size, so dim footage looks like bright, and the still part is added back faintly.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, settings: InputSettings) -> None:
        super().__init__()
        self.motion, self.reverse = settings.input == "motion", settings.channels == "bgr"
        mean, std = torch.tensor(settings.mean), torch.tensor(settings.std)
        self.register_buffer("scale", 1 / (255 * std), persistent=False)
        self.register_buffer("shift", -mean / std, persistent=False)

    def forward(self, clips: Tensor, parts: Parts | None = None) -> Tensor:
        pixels = clips.permute(0, 1, 3, 4, 2)
        pixels = (pixels.flip(-1) if self.reverse else pixels).float()
        if self.motion:
            return _motion_first(pixels, parts).permute(0, 1, 4, 2, 3)
        width = pixels.shape[3]  # whole rows at a time: an inner loop over three colours is slow
        rows = torch.addcmul(self.shift.repeat(width), pixels.flatten(3), self.scale.repeat(width))
        return rows.unflatten(3, (width, 3)).permute(0, 1, 4, 2, 3)


def _motion_first(pixels: Tensor, parts: Parts | None) -> Tensor:
    def size(part: Tensor) -> Tensor:
        return part.square().mean((1, 2, 3, 4), keepdim=True).sqrt()

    still = pixels.mean(1, keepdim=True)
    motion = pixels - still
    still = still - still.mean((1, 2, 3, 4), keepdim=True)
    contrast = size(still) + 0.25
    still = still * (STILL_WEIGHT / contrast)
    gain = 1 / (size(motion) + NOISE_FLOOR * contrast)
    if parts is not None:
        still = torch.where(parts.swap_scene.view_as(gain), still.roll(1, 0), still)
        gain = gain * ~parts.hide_motion.view_as(gain)
    return torch.addcmul(still, motion, gain)
