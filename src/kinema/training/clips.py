"""Drawing and augmenting the clips of one training sample."""

import numpy as np
import torch
from torch import Tensor

from kinema.augment.per_clip import change_colours, hide_parts
from kinema.config.training import AugmentSettings
from kinema.preprocess.reader import ClipReader, Source, cut, frame_range
from kinema.preprocess.sampling import spreads_over_clip
from kinema.training.cropping import training_canvas, training_crop


def training_clips(
    reader: ClipReader,
    source: Source,
    augment: AugmentSettings,
    rng: np.random.Generator,
    visits: int = 1,
    pieces: int = 1,
) -> list[Tensor]:
    """Returns `augment.repeats` changed copies of one random clip, each uint8 of shape (T, 3, H, W).

    `visits` is how often the run will ask for this sample. A long one is scored in `pieces`, so a rule that
    spreads its frames over the whole clip draws from one of those.
    """
    settings = reader.settings
    video, frames = reader.open(source)
    # Reaching a clip's frames decodes many of their neighbours anyway, so a few visits repay all.
    expected = frames if visits > 1 and len(frames) <= 4 * visits * settings.frames * settings.segment else ()
    if pieces > 1 and spreads_over_clip(settings):
        parts = cut(video, frames, frame_range(video, frames).duration / pieces)
        frames = parts[rng.integers(len(parts))]
    size = training_canvas(video.size, settings, augment.crop)
    clip = torch.from_numpy(reader.read(video, [reader.frame_numbers(video, frames, rng)], size, expected)[0])
    cropped = (training_crop(clip, settings, augment.crop, rng) for _ in range(augment.repeats))
    changed = (change_colours(copy, augment, rng) for copy in cropped)
    return [hide_parts(copy, augment, settings.mean, settings.std, rng) for copy in changed]
