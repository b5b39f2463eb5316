"""Specs for video models in transformers' layout, which are named as `hf:OWNER/NAME` or by their folder.

All that is needed to build one is a JSON text, the derived setting `architecture`. A run stores it, so
its weights load without the network and without the folder.
"""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kinema.config.clip import HUB_PREFIX, InputSettings
from kinema.config.model import ModelSettings
from kinema.errors import KinemaError, UsageError, first_line
from kinema.files import read_json
from kinema.models import vjepa, wrapped, xclip
from kinema.models.base import VideoModel
from kinema.models.downloads import MissingFile, cached_first, read_published
from kinema.models.encoders import fine_tuning
from kinema.models.spec import ModelSpec, Pretrained
from kinema.models.wrapped import Config

HUB_NAME = re.compile(HUB_PREFIX + r"[\w.-]+/[\w.-]+(@\S+)?")
_KNOWN = "VideoMAE, TimeSformer, ViViT, X-CLIP and V-JEPA 2"
_PREPROCESSORS = "video_preprocessor_config.json", "preprocessor_config.json", "processor_config.json"
_OF_PREPROCESSING = (
    "image_mean", "image_std", "rescale_factor", "offset", "size", "crop_size",
    "do_rescale", "do_normalize", "do_center_crop",
)  # fmt: skip
_IMAGENET = {f"image_{name}": InputSettings.model_fields[name].default for name in ("mean", "std")}
_PROCESSOR_DEFAULTS: dict[str, dict[str, Any]] = {
    "vivit": {"rescale_factor": 1 / 127.5, "offset": True},
    "vjepa2": _IMAGENET,
}
"""These are where transformers' processors differ from VideoMAE's in what a file may leave unsaid."""
_USUAL_PROCESSORS: dict[str, dict[str, Any]] = {
    "videomae": _IMAGENET,
    "xclip": _IMAGENET,
    "timesformer": {"image_mean": 0.45, "image_std": 0.225},
}
"""A model that was saved without its processor is fed as its family's authors fed theirs."""


class _Network(NamedTuple):
    builder: Callable[[ModelSettings, int], VideoModel]
    depth: int
    frames: int
    size: int


def is_published(name: str) -> bool:
    """Says whether a name points to a model's files, on the Hub or in a folder."""
    return name.startswith(HUB_PREFIX) or os.path.isdir(name)


def read_architecture(name: str) -> str:
    """Reads a model's config and preprocessing. A Hub model stays at the revision that they came from."""
    if name.startswith(HUB_PREFIX) and not HUB_NAME.fullmatch(name):
        raise UsageError(f"{name}: name a model on the Hub as hf:OWNER/NAME or hf:OWNER/NAME@REVISION")
    try:
        config, folder = read_published(_source(name), "config.json", lambda p: (read_json(p), p.parent.name))
    except MissingFile:
        raise KinemaError(
            f"{name}: has no config.json; check that it names a model in transformers' layout"
        ) from None
    _check_is_video_model(name, config)
    revision = folder if name.startswith(HUB_PREFIX) else None
    preprocessing = _read_preprocessing(_source(name, revision))
    config = {key: value for key, value in config.items() if not re.search("^_|label", key)}
    return json.dumps({"config": config, "preprocessing": preprocessing, "revision": revision})


def _read_preprocessing(source: str) -> dict[str, Any] | None:
    for file in cached_first(source, _PREPROCESSORS):
        with suppress(MissingFile):
            stored = read_published(source, file, read_json)
            if isinstance(stored, dict):
                stored = stored.get("video_processor") or stored.get("image_processor") or stored
            if not isinstance(stored, dict):
                raise KinemaError(f"{source}: its {file} holds no settings")
            return {key: stored[key] for key in _OF_PREPROCESSING if stored.get(key) is not None}
    return None


def published_spec(name: str, architecture: str) -> ModelSpec:
    """Returns the spec for what `read_architecture` gave. It reads no file."""
    try:
        stored = json.loads(architecture)
        config, source = stored["config"], _source(name, stored["revision"])
        kind = config["model_type"]
        network = {"xclip": _xclip, "vjepa2": _vjepa}.get(kind, _wrapped)(config)
        processor = _PROCESSOR_DEFAULTS.get(kind, {}) | (
            stored["preprocessing"] or _USUAL_PROCESSORS.get(kind, {})
        )
        published = {"frames": network.frames, "size": network.size, "dropout": 0}
        published |= _input_settings(processor, network.size)
        recipe = fine_tuning(network.depth)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise KinemaError(f"{name}: cannot use its config ({first_line(error)})") from None
    return ModelSpec(
        name=name,
        family=kind,
        builder=network.builder,
        pretrained=Pretrained(source, "see its model card", "see its model card"),
        published=published,
        options=frozenset({"dropout"} if kind in wrapped.FAMILIES else {"dropout", "drop_path"}),
        takes_text=kind == "xclip",
        probed=True,
        architecture=architecture,
        **recipe,
    )


def _source(name: str, revision: str | None = None) -> str:
    if not name.startswith(HUB_PREFIX):
        return str(Path(name).absolute())
    repository = name.removeprefix(HUB_PREFIX)
    return f"{repository.partition('@')[0]}@{revision}" if revision else repository


def _check_is_video_model(name: str, config: Any) -> None:
    config = config if isinstance(config, dict) else {}
    kind = config.get("model_type")
    if kind in ("xclip", "vjepa2", *wrapped.FAMILIES):
        return
    if "auto_map" in config:
        raise KinemaError(f"{name}: needs code of its own, which Kinema never runs; it reads {_KNOWN}")
    if kind is None and "settings" in config:
        raise KinemaError(f"{name}: is a Kinema run; to train on from its weights, give it as --init")
    raise KinemaError(f"{name}: its model_type, {kind!r}, is no video model that Kinema reads: {_KNOWN}")


def _require(config: Config, **expected: Any) -> None:
    for key, value in expected.items():
        if config.get(key, value) != value:
            raise ValueError(f"{key} is {config[key]!r}, and only {value!r} is supported")


def _check_sizes(shape: xclip.Shape | vjepa.Shape) -> None:
    for name, value in shape._asdict().items():
        if name not in ("eps", "pooler_depth") and not (isinstance(value, int) and value > 0):
            raise ValueError(f"the model's {name} cannot be {value!r}")
    if shape.width % shape.heads:
        raise ValueError(f"{shape.heads} heads do not divide a width of {shape.width}")


def _xclip(config: Config) -> _Network:
    vision = config.get("vision_config") or {}
    _require(vision, hidden_act="quick_gelu", num_channels=3)
    shape = xclip.shape_of(vision)
    _check_sizes(shape)
    return _Network(partial(xclip.build, shape=shape), shape.depth, vision.get("num_frames", 8), shape.size)


def _vjepa(config: Config) -> _Network:
    _require(config, hidden_act="gelu", qkv_bias=True, in_chans=3)
    shape, frames = vjepa.shape_of(config), config.get("frames_per_clip", 64)
    _check_sizes(shape)
    return _Network(partial(vjepa.build, shape=shape), shape.depth, frames, config.get("crop_size", 256))


def _wrapped(config: Config) -> _Network:
    _require(config, num_channels=3)
    if config.get("attention_type") == "space_only":
        raise ValueError("its attention is space_only, which makes it an image model")
    frames = config.get("num_frames", wrapped.FAMILIES[config["model_type"]].frames)
    builder = partial(wrapped.build, config=config)
    return _Network(builder, config.get("num_hidden_layers", 12), frames, config.get("image_size", 224))


def _input_settings(processor: Config, size: int) -> dict[str, Any]:
    """Returns the settings under which Kinema prepares a frame as transformers' processor does."""
    rescales, normalises = processor.get("do_rescale", True), processor.get("do_normalize", True)
    scale = 255 * (processor.get("rescale_factor", 1 / 255) if rescales else 1)
    offset = bool(rescales and processor.get("offset"))
    mean, std = (processor.get("image_mean", 0.5), processor.get("image_std", 0.5)) if normalises else (0, 1)
    settings: dict[str, Any] = {
        "mean": ((np.broadcast_to(mean, 3) + offset) / scale).tolist(),
        "std": (np.broadcast_to(std, 3) / scale).tolist(),
    }
    resized = processor.get("size", size)
    short = resized.get("shortest_edge") if isinstance(resized, dict) else resized
    if short is None or not processor.get("do_center_crop", True):
        return settings | {"fit": "whole"}
    crop = processor.get("crop_size", size)
    return settings | {
        "fit": "crop",
        "zoom": max(1, short / (crop["height"] if isinstance(crop, dict) else crop)),
    }
