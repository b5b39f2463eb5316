"""Mixup (Zhang et al., 2018) and CutMix (Yun et al., 2019): each clip with the batch in reverse order."""

import numpy as np
import torch
from torch import Tensor


def mix(
    clips: Tensor, targets: Tensor, mixup: float, cutmix: float, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Mixes the clips and their targets. With both methods on, each takes half of the batches.

    `mixup` and `cutmix` are the alphas of Beta distributions, or 0 for off.
    """
    if not (mixup or cutmix):
        return clips, targets
    if cutmix and (not mixup or rng.random() < 0.5):
        height, width = clips.shape[-2:]
        rows, columns = box_anywhere(height, width, np.sqrt(1 - rng.beta(cutmix, cutmix)), rng)
        clips = clips.clone()
        clips[..., rows, columns] = clips[..., rows, columns].flip(0)
        fraction = (rows.stop - rows.start) * (columns.stop - columns.start) / (height * width)
    else:
        fraction = 1 - rng.beta(mixup, mixup)
        clips = torch.lerp(clips, clips.flip(0), fraction)
    return clips, torch.lerp(targets, targets.flip(0), fraction)


def box_anywhere(height: int, width: int, side: float, rng: np.random.Generator) -> tuple[slice, slice]:
    """Returns a box whose sides are a fraction of the frame's, centred anywhere and clipped to the frame."""

    def along(length: int) -> slice:
        centre, half = int(rng.integers(length)), round(length * side / 2)
        return slice(max(0, centre - half), min(length, centre + half))

    return along(height), along(width)
