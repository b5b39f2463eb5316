"""Settings that say how a video becomes the clips that a model sees."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from kinema.config.base import Group, Listed, about
from kinema.config.model import ModelSettings
from kinema.errors import UsageError

MAX_CLIPS = 100
HUB_PREFIX = "hf:"


Sampling = Literal[
    "window", "segments", "dense", "slowonly", "mvit", "uniformer", "mvit-segments", "uniformer-segments"
]


def parse_views(views: str) -> tuple[int, int]:
    """Returns (clips, crops) from a text such as 10x3."""
    match = re.fullmatch(r"(\d+)[x×](1|3|5|10)", views.strip().lower())
    if not match or not 1 <= int(match[1]) <= MAX_CLIPS:
        raise UsageError(
            f"views {views!r}: give CLIPSxCROPS, such as 10x3, with 1 to {MAX_CLIPS} clips "
            "and 1, 3, 5 or 10 crops"
        )
    return int(match[1]), int(match[2])


Views = Annotated[str, AfterValidator(lambda views: "{}x{}".format(*parse_views(views)))]


Colour = Annotated[tuple[float, float, float], Listed]


class InputSettings(Group):
    """Input"""

    sampling: Sampling = about("segments", "the rule that picks a clip's frames")
    span: float | None = about(None, "seconds that a window covers; by default it follows the data", gt=0)
    frame_step: int = about(4, "frames between samples, for the slowonly, mvit and uniformer rules", ge=1)
    fit: Literal["whole", "crop"] = about("whole", "scale the whole frame to a square, or crop one out")
    zoom: float = about(8 / 7, "short side before cropping, as a multiple of the size", ge=1, le=4)
    full_side_crops: bool = about(False, "three test crops each take the whole short side")
    input: Literal["rgb", "motion"] = about("rgb", "plain colours, or what moves with the still part faint")
    mean: Colour = about((0.485, 0.456, 0.406), "subtracted from rgb input, on a scale of 0 to 1")
    std: Annotated[tuple[Annotated[float, Field(gt=0)], ...], Listed] = about(
        (0.229, 0.224, 0.225), "divides rgb input", min_length=3, max_length=3
    )
    channels: Literal["rgb", "bgr"] = about("rgb", "order of the colour planes")
    views: Views = about("1x1", "CLIPSxCROPS that are merged to score a video")
    merge: Literal["probabilities", "logits"] = about("probabilities", "what is averaged over views")


DERIVED_SETTINGS = ("segment", "scores_frames", "architecture")
"""These follow from the model's spec. They are stored, so that prediction needs no spec, but never chosen."""


class ClipSettings(InputSettings, ModelSettings):
    """This is all that it takes to get from a video to a model's logits."""

    segment: int = about(1, "consecutive frames that stand for each of `frames`", ge=1, le=64)
    scores_frames: bool = about(True, "whether frames have logits of their own")
    architecture: str | None = about(None, "the config of a model from the Hub or a folder, as JSON")
