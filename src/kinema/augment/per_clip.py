"""Changes to one uint8 clip (T, 3, H, W). One draw serves all its frames.

torchvision does the work. The draws are ours, as its transforms take theirs from the global generator,
which would tie a clip's change to the order in which the workers run.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from kinema.augment.mixing import box_anywhere
from kinema.config.training import AugmentSettings

Operation = Callable[[Tensor, float, int], Tensor]
"""This takes a clip, a strength in [0, 1] and a sign."""
_GEOMETRIC = ("rotate", "shear x", "shear y", "shift x", "shift y")
_ENHANCING = ("saturation", "contrast", "brightness", "sharpness")
_AUGMIX = ("auto-contrast", "equalise", "posterise", "solarise", *_GEOMETRIC)
_STANDARD = (*_AUGMIX, *_ENHANCING, "identity")
_STRONG = (*_AUGMIX, *_ENHANCING, "invert", "solarise-add")


def change_colours(clip: Tensor, settings: AugmentSettings, rng: np.random.Generator) -> Tensor:
    """Applies colour jitter, RandAugment and AugMix, as far as they are switched on."""
    if settings.color_jitter:
        clip = _jitter(clip, settings.color_jitter, rng)
    if settings.randaugment == "standard":
        for name in rng.choice(_STANDARD, 2):
            clip = _apply(name, clip, 9 / 30, rng)
    elif settings.randaugment == "strong":
        for name in rng.choice(_STRONG, 4):
            if rng.random() < 0.5:
                clip = _apply(name, clip, float(np.clip(rng.normal(0.7, 0.05), 0, 1)), rng)
    return _augmix(clip, rng) if settings.augmix else clip


def hide_parts(
    clip: Tensor,
    settings: AugmentSettings,
    mean: tuple[float, ...],
    std: tuple[float, ...],
    rng: np.random.Generator,
) -> Tensor:
    """Applies Cutout and random erasing, whose fillings are 0 and N(0, 1) once the clip is normalised."""
    height, width = clip.shape[-2:]
    centre, spread = (255 * torch.tensor(values).view(3, 1, 1) for values in (mean, std))
    if settings.cutout:
        clip = clip.clone()
        clip[..., *box_anywhere(height, width, settings.cutout, rng)] = centre.round().byte()
    if settings.erasing and rng.random() < settings.erasing:
        clip = clip.clone()
        box = clip[..., *box_inside(height, width, (0.02, 1 / 3), 1 / 0.3, rng)]
        noise = torch.from_numpy(rng.standard_normal(box.shape, np.float32))
        box.copy_((centre + spread * noise).round().clamp(0, 255))
    return clip


def box_inside(
    height: int, width: int, areas: tuple[float, float], widest: float, rng: np.random.Generator
) -> tuple[slice, slice]:
    """Draws a box with a fraction of the area in `areas` and a log-uniform aspect of up to `widest`."""
    tall = wide = min(height, width)
    for _ in range(10):
        area, aspect = height * width * rng.uniform(*areas), widest ** rng.uniform(-1, 1)
        sides = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < sides[0] <= height and 0 < sides[1] <= width:
            tall, wide = sides
            break
    top, left = int(rng.integers(height - tall + 1)), int(rng.integers(width - wide + 1))
    return slice(top, top + tall), slice(left, left + wide)


def _apply(name: str, clip: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    return _operations()[name](clip, strength, 1 if rng.random() < 0.5 else -1)


def _jitter(clip: Tensor, strength: float, rng: np.random.Generator) -> Tensor:
    from torchvision.transforms.v2 import functional as F

    for name in rng.permutation(["brightness", "contrast", "saturation", "hue"]):
        amount = rng.uniform(-strength, strength)
        clip = F.adjust_hue(clip, amount / 4) if name == "hue" else _operations()[name](clip, amount / 0.9, 1)
    return clip


def _augmix(clip: Tensor, rng: np.random.Generator) -> Tensor:
    """Mixes three chains of operations, as Hendrycks et al. (2020) do, without their consistency loss."""
    kept = rng.beta(1, 1)
    mixed = clip * kept
    for weight in rng.dirichlet([1, 1, 1]):
        chain = clip
        for name in rng.choice(_AUGMIX, rng.integers(1, 4)):
            chain = _apply(name, chain, rng.uniform(0.01, 0.3), rng)
        mixed.add_(chain, alpha=(1 - kept) * weight)
    return mixed.round_().byte()


@cache
def _operations() -> dict[str, Operation]:
    from torchvision.transforms.v2 import functional as F

    def as_one_picture(change: Callable[..., Tensor], clip: Tensor, *arguments: float) -> Tensor:
        """Measures all frames together, since a change measured on each would make the clip flicker."""
        return (
            change(clip.transpose(0, 1).flatten(1, 2), *arguments)
            .unflatten(1, (len(clip), -1))
            .transpose(0, 1)
        )

    def moved(
        clip: Tensor,
        angle: float = 0,
        shift: tuple[float, float] = (0, 0),
        shear: tuple[float, float] = (0, 0),
    ) -> Tensor:
        pixels = [shift[0] * clip.shape[-1], shift[1] * clip.shape[-2]]
        degrees = [math.degrees(math.atan(factor)) for factor in shear]
        return F.affine(clip, angle, pixels, 1.0, degrees, F.InterpolationMode.BILINEAR, fill=[128.0])

    return {
        "identity": lambda clip, m, sign: clip,
        "auto-contrast": lambda clip, m, sign: as_one_picture(F.autocontrast, clip),
        "equalise": lambda clip, m, sign: as_one_picture(F.equalize, clip),
        "invert": lambda clip, m, sign: F.invert(clip),
        # Up to 0.3 as torchvision, which drops bits from 8; beyond that as timm, which drops them from 4.
        "posterise": lambda clip, m, sign: F.posterize(
            clip, 8 - round(4 * m) if m <= 0.3 else 4 - int(4 * m)
        ),
        "solarise": lambda clip, m, sign: F.solarize(clip, min(255, 256 - int(256 * m))),
        "solarise-add": lambda clip, m, sign: torch.where(clip < 128, clip + int(110 * m), clip),
        "saturation": lambda clip, m, sign: F.adjust_saturation(clip, max(0, 1 + sign * 0.9 * m)),
        "contrast": lambda clip, m, sign: as_one_picture(F.adjust_contrast, clip, max(0, 1 + sign * 0.9 * m)),
        "brightness": lambda clip, m, sign: F.adjust_brightness(clip, max(0, 1 + sign * 0.9 * m)),
        "sharpness": lambda clip, m, sign: F.adjust_sharpness(clip, max(0, 1 + sign * 0.9 * m)),
        "rotate": lambda clip, m, sign: moved(clip, angle=sign * 30 * m),
        "shear x": lambda clip, m, sign: moved(clip, shear=(sign * 0.3 * m, 0)),
        "shear y": lambda clip, m, sign: moved(clip, shear=(0, sign * 0.3 * m)),
        "shift x": lambda clip, m, sign: moved(clip, shift=(sign * 0.45 * m, 0)),
        "shift y": lambda clip, m, sign: moved(clip, shift=(0, sign * 0.45 * m)),
    }
