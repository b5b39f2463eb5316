"""A model's spec: all that the rest of Kinema knows of it. No other code looks at a model's name."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kinema.config.model import ModelSettings
from kinema.config.recipes.defaults import ModelDefaults
from kinema.models.base import VideoModel

KINETICS_NORMALISATION = {"mean": (0.45, 0.45, 0.45), "std": (0.225, 0.225, 0.225)}
MOTION_INPUT = {"input": "motion", "sampling": "window", "views": "3x1"}


class Pretrained(NamedTuple):
    """This describes the weights that `--init pretrained` downloads."""

    source: str
    """This is what the model's `pretrained_weights` method is given."""
    dataset: str
    licence: str
    megabytes: int | None = None
    """This is the size of the download, where it has been measured."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec(ModelDefaults):
    """This says how a model is built, which weights and settings it comes with, and what it can do."""

    builder: Callable[[ModelSettings, int], VideoModel]
    """This builds the model, with random weights, for a number of classes."""
    pretrained: Pretrained | None = None
    options: frozenset[str] = frozenset({"head", "dropout", "drop_path"})
    """These are the model settings that it accepts, besides frames, size and the deformer's."""
    has_stages: bool = True
    """A deformer can follow a stage, and stages can be frozen."""
    has_frame_logits: bool = True
    has_class_token: bool = False
    """Under `head = "token"`, such a model has no logits for each frame."""
    frames_per_segment: int = 1
    takes_text: bool = False
    """This says whether the model can score class names that are given as text."""
    probed: bool = False
    """Unless training settings are given, such a model is used frozen, under a head for few clips."""
    architecture: str | None = None
    """A model from the Hub or a folder is built from this, which its runs store."""
    first_classes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Where the authors number a data set's classes in an order of their own, this is how it begins."""

    def published_settings(self) -> dict[str, Any]:
        return super().published_settings() | ({} if self.pretrained else {"init": "none"})

    def derived_settings(self, head: str) -> dict[str, Any]:
        scores_frames = self.has_frame_logits and not (self.has_class_token and head == "token")
        return {
            "segment": self.frames_per_segment,
            "scores_frames": scores_frames,
            "architecture": self.architecture,
        }
