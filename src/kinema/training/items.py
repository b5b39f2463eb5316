"""Reading the clips of the user's own `Dataset` through the same path as videos."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from kinema.config.clip import ClipSettings
from kinema.config.settings import Settings
from kinema.datasets.items import clip_dataset_behind, holds_clips, item_clip
from kinema.errors import UsageError
from kinema.preprocess.reader import ClipReader, Source
from kinema.video import Video
from kinema.video.memory import MemoryVideo
from kinema.video.picture import Pixels, Size

_FOR_PIXELS = "color_jitter", "randaugment", "augmix", "cutout", "erasing"


def with_data_settings(data: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Returns the given settings over those that let a Dataset's clips reach the model as they are."""
    if source := clip_dataset_behind(data)[0]:
        own = source.settings.model_dump(include=source.settings.model_fields_set - {"model"})
        return Settings.dotted(own) | ({"multi_label": True} if source.multi_label else {}) | given
    if isinstance(data, str | os.PathLike) or not holds_clips(data):
        return given
    first = item_clip(data, 0)
    changed = [name for name in _FOR_PIXELS if given.get(f"augment.{name}") not in (None, 0, "off")]
    if changed and first.dtype != np.uint8:
        raise UsageError(
            f"augment.{changed[0]} needs uint8 clips; with normalised ones, do it in the Dataset"
        )
    shape = {"frames": len(first), "size": max(16, *first.shape[1:3]), "sampling": "segments", "views": "1x1"}
    # The Dataset need not be safe for threads, and does its own cropping.
    return shape | {"input": "rgb", "fit": "whole", "augment.crop": "none", "workers": 0} | given


class ItemReader(ClipReader):
    """It keeps no frames, since the Dataset may draw new ones each time."""

    is_thread_safe = False

    def __init__(self, settings: ClipSettings, items: Any) -> None:
        super().__init__(settings)
        self._items = items

    def open(self, source: Source) -> tuple[Video, range]:
        clip = item_clip(self._items, int(source.path.removeprefix("item ")))
        video = MemoryVideo(clip, 30) if clip.dtype == np.uint8 else _NormalisedClip(clip, self.settings)
        return video, range(len(video))


class _NormalisedClip(MemoryVideo):
    """Floats on the scale of pixels, neither rounded nor clipped, so that normalising gives the item back."""

    def __init__(self, clip: np.ndarray, settings: ClipSettings) -> None:
        super().__init__(np.broadcast_to(np.uint8(0), clip.shape), 30)
        pixels = ((clip * np.array(settings.std) + np.array(settings.mean)) * 255).astype(np.float32)
        self._clip = pixels[..., ::-1] if settings.channels == "bgr" else pixels

    def pixels(self, numbers: Iterable[int], size: Size | None = None) -> Pixels:
        frames = torch.from_numpy(self._clip[list(numbers)]).permute(0, 3, 1, 2)
        if size and size != self.size:
            frames = F.interpolate(frames, size, mode="bilinear", antialias=True)
        return frames.permute(0, 2, 3, 1).numpy()

    def stream(self, numbers: Sequence[int], size: Size | None = None) -> Iterator[Pixels]:
        return iter(self.pixels(numbers, size))
