"""Settings that say which model is built."""

from typing import Annotated, Literal

from pydantic import Field

from kinema.config.base import Group, Listed, about

BACKBONE_MODEL = "tsn_r50"
"""This is the default model when a backbone is given."""


class DeformerSettings(Group):
    after: Annotated[tuple[Annotated[int, Field(ge=0)], ...], Listed] = about(
        (), "blocks (MViTv2) or stages (other models), from 0, that a learned warp follows"
    )
    warp: Literal["both", "spatial", "temporal"] = about("both", "resample frames, the volume or both")
    transform: Literal["affine", "focusing", "homography"] = about("affine", "family of the warp")
    attention: bool = about(True, "show the predictor the block's attention matrix, where there is one")
    temporal_attention: bool = about(True, "let the predictor's frames attend to each other")
    convolution: Literal["separable", "dense"] = about("separable", "the predictor's convolutions")


class ModelSettings(Group):
    """Model"""

    model: str = about("tsm_r18", "auto, or a network from `kinema models`, hf:OWNER/NAME or a folder")
    backbone: str | None = about(None, "a timm image model to put under TSN")
    frames: int = about(8, "frames in a clip (TDN: segments of five frames)", ge=1, le=256)
    size: int = about(224, "side of the model's input, in pixels", ge=16, le=1024)
    head: Literal["token", "mean"] = about("token", "what MViTv2's classifier reads")
    dropout: float = about(0.5, "dropout before the classifier", ge=0, lt=1)
    drop_path: float = about(0.0, "stochastic depth of the transformers' last block", ge=0, lt=1)
    deformer: DeformerSettings = Field(default_factory=DeformerSettings)
