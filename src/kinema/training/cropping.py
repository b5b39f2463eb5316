"""Random crops of training clips."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from kinema.augment.per_clip import box_inside
from kinema.config.clip import ClipSettings
from kinema.preprocess.cropping import canvas, scoring_canvas, scoring_crops
from kinema.video.picture import Size

_JITTER = 320 / 256
_MULTISCALE = (1, 0.875, 0.75, 0.66)
_MULTISCALE_PAIRS = [
    (a, b) for i, a in enumerate(_MULTISCALE) for j, b in enumerate(_MULTISCALE) if abs(i - j) < 2
]
_MULTISCALE_PLACES = [(i, j) for i in range(5) for j in range(5) if i % 2 == j % 2]
_GENTLE_SCALE, _GENTLE_ASPECT, _GENTLE_SHIFT = 1.2, 1.08, 0.06


def training_canvas(picture: Size, settings: ClipSettings, crop: str) -> Size:
    """Returns the size to decode at, which leaves room for this kind of crop."""
    if crop == "none":
        return scoring_canvas(picture, settings)
    return canvas(picture, settings, settings.zoom * (1 if crop in ("gentle", "multiscale") else _JITTER))


def training_crop(clip: Tensor, settings: ClipSettings, crop: str, rng: np.random.Generator) -> Tensor:
    """Cuts a random box out of a clip (T, 3, H, W) and scales it to the model's size."""
    height, width = clip.shape[-2:]
    short = min(height, width)
    if crop == "none":
        return torch.from_numpy(scoring_crops(clip.numpy(), settings)[0])
    if crop == "gentle":
        clip, rows, columns = _gentle_crop(clip, settings, rng), slice(None), slice(None)
    elif crop == "resized":
        rows, columns = box_inside(height, width, (0.08, 1), 4 / 3, rng)
    elif crop == "multiscale":
        sides = (int(short * scale) for scale in _MULTISCALE_PAIRS[rng.integers(len(_MULTISCALE_PAIRS))])
        tall, wide = (min(short, settings.size) if abs(side - settings.size) < 3 else side for side in sides)
        i, j = _MULTISCALE_PLACES[rng.integers(len(_MULTISCALE_PLACES))]
        top, left = i * ((height - tall) // 4), j * ((width - wide) // 4)
        rows, columns = slice(top, top + tall), slice(left, left + wide)
    else:  # scaling the short side and then cropping, done as one crop and one resize
        shrink = rng.uniform(1, _JITTER) if crop == "inverse-jitter" else 1 / rng.uniform(1 / _JITTER, 1)
        side = min(short, round(settings.size * shrink))
        top, left = int(rng.integers(height - side + 1)), int(rng.integers(width - side + 1))
        rows, columns = slice(top, top + side), slice(left, left + side)
    return F.interpolate(
        clip[..., rows, columns], (settings.size, settings.size), mode="bilinear", antialias=True
    )


def _gentle_crop(clip: Tensor, settings: ClipSettings, rng: np.random.Generator) -> Tensor:
    """Returns a box about the scored view, as often larger as smaller; beyond the frame its edge is repeated.

    Crops that are always smaller would leave the scored view at the fringe of what the model has seen.
    """
    pixels = clip.permute(0, 2, 3, 1).numpy()
    side = min(pixels.shape[1:3]) if settings.fit == "whole" else settings.size
    scale, aspect = _GENTLE_SCALE ** rng.uniform(-1, 1), _GENTLE_ASPECT ** rng.uniform(-1, 1)
    for axis, length in (1, round(side * scale / aspect)), (2, round(side * scale * aspect)):
        spare = pixels.shape[axis] - length
        first = round(spare / 2 + rng.uniform(-1, 1) * (abs(spare) / 2 + _GENTLE_SHIFT * side))
        pixels = pixels.take(range(first, first + length), axis, mode="clip")
    return torch.from_numpy(pixels).permute(0, 3, 1, 2)
