"""Showing an encoder what matters in a clip: brightening dim footage, and following what moves.

Clips have shape (B, T, 3, H, W) and values from 0 to 1.
"""

import math

import torch
from torch import Tensor

from kinema.models.maps import box_blur, coordinates, resample, shrink

_HIGHLIGHTS, _MOST_GAIN = 0.4, 16.0
_MID_TONES, _LEAST_GAMMA = 0.25, 0.6
_TRACKING_SIDE = 56
_REACH, _SMALLEST = 2.6, 0.25  # half the crop's side, in standard deviations of the motion and of the frame
_FOLLOWING = 0.1  # the fraction of the clip over which the crop's path is smoothed


def exposure(clips: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the gain and the gamma that brighten each clip. Both are 1 for well-lit footage."""
    sample = clips[:, :, :, ::8, ::8].clamp(0.0, 1.0).mean(2, keepdim=True)
    # A high power follows the bright parts, so that something small and bright on black is left alone.
    highlights = ((4 * sample) ** 8).mean((1, 3, 4), keepdim=True) ** (1 / 8) / 4
    gain = (_HIGHLIGHTS / (highlights + 1e-4)).clamp(1.0, _MOST_GAIN)
    mid_tones = (gain * sample.mean((1, 3, 4), keepdim=True)).clamp(1e-3, _MID_TONES)
    return gain, (math.log(_MID_TONES) / mid_tones.log()).clamp(min=_LEAST_GAMMA)


def brighten(clips: Tensor, gain: Tensor, gamma: Tensor) -> Tensor:
    return (clips * gain).clamp(1e-6, 1.0) ** gamma


def actor_boxes(clips: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the centres (B, T, 2) and the half side (B, 1, 1) of a square that follows the motion.

    The frame runs from -1 to 1. Where nothing moves, or everything does, the square is the whole frame.
    """
    small = shrink(clips, _TRACKING_SIDE)
    change = (small[:, 1:] - small[:, :-1]).abs().mean(2)
    change = torch.cat([change[:, :1], change], 1) + torch.cat([change, change[:, -1:]], 1)
    foreground = (small - small.mean(1, keepdim=True)).abs().mean(2)
    energy = box_blur((change * foreground + 1e-12).sqrt(), 5)
    # A floor, since the ONNX exporter takes the addition of so small a number for none.
    energy = (energy - energy.mean((2, 3), keepdim=True)).relu().square()[:, :, None].clamp(min=1e-9)
    places, mass = coordinates(_TRACKING_SIDE, clips), energy.sum((3, 4))
    centres = (energy * places).sum((3, 4)) / mass
    variances = (energy * (places - centres[..., None, None]).square()).sum((3, 4)) / mass

    moments, trust = torch.linspace(0, 1, clips.shape[1], device=clips.device), mass.sqrt()
    near = torch.exp(-((moments[:, None] - moments) / _FOLLOWING).square() / 2)
    path = near @ (trust * centres) / (near @ trust)
    spread = (trust * (variances + (centres - path).square())).sum(1, keepdim=True) / trust.sum(
        1, keepdim=True
    )
    half = (_REACH * spread.amax(2, keepdim=True).sqrt()).clamp(_SMALLEST, 1.0)
    return torch.maximum(torch.minimum(path, 1 - half), half - 1), half


def crop(clips: Tensor, centres: Tensor, half: Tensor, side: int) -> Tensor:
    """Cuts the squares of `actor_boxes` out, and scales them to this side."""
    places = coordinates(side, clips) * half[..., None, None] + centres[..., None, None]
    return resample(clips.flatten(0, 1), places.flatten(0, 1)).unflatten(0, (-1, clips.shape[1]))
