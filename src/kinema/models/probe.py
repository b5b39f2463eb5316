"""A probe: frozen encoders and motion descriptors under a kernel head."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from kinema.config.probe import Extractor, ProbeLayout
from kinema.models import build, framing, motion
from kinema.models.base import FeatureHook, VideoModel
from kinema.models.kernels import Comparison, Kernel, KernelHead
from kinema.models.layers import without_autocast
from kinema.models.maps import shrink
from kinema.models.motion import STEPS, MotionDescriptors

REVISION = 1
"""Cached features are kept under this number, so any change to what `extract` computes must raise it."""
_PRIORS: dict[str, dict[Kernel, float]] = {
    "encoder": {"mean": 1, "spread": 1, "pairs": 1, "order": 1, "sequence": 1},
    "flow": {"mean": 0.5, "sequence": 0.5},
    "flow_layout": {"order": 1, "sequence": 1},
    "shape": {"mean": 0.5},
    "shape_layout": {"order": 0.25, "sequence": 0.25},
}


class KernelInfo(NamedTuple):
    extractor: str
    kernel: Kernel
    prior: float
    """Its weight before the data has spoken."""
    sees_scene: bool
    """Whether it can tell clips apart by their background."""


class Extractors(nn.Module):
    """The frozen part of a probe. Views of one encoder share its weights."""

    def __init__(self, extractors: Sequence[Extractor]) -> None:
        super().__init__()
        self.extractors = tuple(extractors)
        self.sources = list(dict.fromkeys(one.encoder for one in extractors if one.encoder))
        self.encoders = nn.ModuleList(build(settings, 1) for settings in self.sources)
        self.motion = MotionDescriptors()
        self.requires_grad_(False)

    def forward(self, clips: Tensor) -> Tensor:
        return torch.cat([self.extract(clips, extractor) for extractor in self.extractors], 2)

    def extract(self, clips: Tensor, extractor: Extractor) -> Tensor:
        """Returns one extractor's features, of shape (B, STEPS, width)."""
        settings = extractor.encoder
        with without_autocast(clips):
            if settings is None:
                return self.motion(clips)
            # The actor's view takes other frames than the whole one, so that together they see more moments.
            count, place = settings.frames * settings.segment, 0.5 if extractor.view == "whole" else 0.0
            chosen = [int((number + place) * clips.shape[1] / count) for number in range(count)]
            gain, gamma = framing.exposure(clips)
            if extractor.view == "actor":
                centres, half = framing.actor_boxes(clips)
                frames = framing.crop(clips[:, chosen], centres[:, chosen], half, settings.size)
            else:
                frames = shrink(clips[:, chosen], settings.size)
            frames = framing.brighten(frames, gain, gamma)
            frames = frames.flip(2) if settings.channels == "bgr" else frames
            mean, std = (
                torch.tensor(values).to(frames)[:, None, None] for values in (settings.mean, settings.std)
            )
        encoder = self.encoders[self.sources.index(settings)]
        assert isinstance(encoder, VideoModel)
        return _in_steps(encoder.forward_features((frames - mean) / std).float())


def _in_steps(vectors: Tensor) -> Tensor:
    """Averages or repeats an encoder's steps in time, so that there are STEPS of them."""
    count = vectors.shape[1]
    return (
        vectors
        if count == STEPS
        else vectors.repeat_interleave(STEPS, 1).unflatten(1, (STEPS, count)).mean(2)
    )


def new_head(layout: ProbeLayout, classes: int) -> tuple[KernelHead, list[KernelInfo]]:
    """Returns a head that has yet to be fitted, and what each of its kernels is."""
    comparisons, kernels = [], []
    for extractor, width in zip(layout.extractors, layout.widths, strict=True):
        for kind, columns in ({"encoder": width} if extractor.encoder else motion.WIDTHS).items():
            comparisons.append(Comparison(columns, tuple(_PRIORS[kind]), about_own_mean=kind == "encoder"))
            kernels += [
                KernelInfo(extractor.name, kernel, prior, kind.startswith("shape") or kernel == "mean")
                for kernel, prior in _PRIORS[kind].items()
            ]
    return KernelHead(comparisons, STEPS, layout.landmarks, classes), kernels


class Probe(VideoModel):
    """It takes clips with values from 0 to 1, and normalises them for each encoder itself."""

    head_name = None
    scores_frames = False

    def __init__(self, extractors: Extractors, head: KernelHead) -> None:
        super().__init__()
        self.extractors, self.head = extractors, head

    @classmethod
    def of(cls, layout: ProbeLayout, classes: int) -> "Probe":
        """Builds a probe whose weights are about to be loaded."""
        return cls(Extractors(layout.extractors), new_head(layout, classes)[0])

    def forward_features(self, clips: Tensor, hook: FeatureHook | None = None) -> Tensor:
        return self.extractors(clips)

    def step_logits(self, clips: Tensor) -> Tensor:
        vectors = self.forward_features(clips)  # a frame that is held still would have no motion
        return torch.cat([self.forward_head(step.expand_as(vectors)) for step in vectors.split(1, 1)], 1)

    def forward_head(self, vectors: Tensor) -> Tensor:
        with without_autocast(vectors):
            return self.head(vectors)[:, None]
