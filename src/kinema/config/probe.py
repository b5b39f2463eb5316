"""What a probe is made of: frozen feature extractors, whose outputs a kernel head compares."""

from typing import Literal

from kinema.config.base import Group
from kinema.config.clip import ClipSettings

AUTO = "auto"


class Extractor(Group):
    """One source of features."""

    encoder: ClipSettings | None = None
    """A pretrained model with its own preprocessing, or None for the motion descriptors."""
    view: Literal["whole", "actor"] = "whole"
    """Whether it sees the whole frame, or a crop that follows the motion."""

    @property
    def name(self) -> str:
        source = self.encoder.model if self.encoder else "motion"
        return source if self.view == "whole" else f"{source} on the actor"


class ProbeLayout(Group):
    """All that it takes to build a stored probe again."""

    extractors: tuple[Extractor, ...]
    widths: tuple[int, ...]
    """The number of features that each extractor gives for a step in time."""
    landmarks: int
    recipe: str
