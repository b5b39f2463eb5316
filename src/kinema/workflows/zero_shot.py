"""Labels from words: a pretrained model that scores class names as text, with no training."""

import os
import re
import unicodedata
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from kinema.config.clip import HUB_PREFIX, ClipSettings
from kinema.config.machine import MachineSettings
from kinema.errors import KinemaError, UsageError, needing_full_package
from kinema.files import read_json
from kinema.runs.metadata import ModelMetadata

if TYPE_CHECKING:
    from kinema.acceleration.engine import TorchEngine

_SPAN = 2.0
"""A timeline's window covers so many seconds, which is about as long as one everyday action takes."""


def is_model_name(text: str) -> bool:
    """Says whether a MODEL argument names a model that has not been trained here, and not a run or a file.

    A path that exists wins over a name. It names a model only if it is a folder in transformers' layout.
    """
    path = Path(text)
    if not os.path.exists(text):  # which, unlike pathlib, takes a text that is too long for a path
        if text.startswith(HUB_PREFIX) or not find_spec("torch"):
            return text.startswith(HUB_PREFIX)
        from kinema.models import model_specs

        return any(spec.name == text for spec in model_specs())
    try:
        config = read_json(path / "config.json") if (path / "config.json").is_file() else None
    except KinemaError:
        return False  # a run's weights need no config
    return isinstance(config, dict) and "model_type" in config


def load_with_labels(
    name: str, labels: Sequence[str], wanted: MachineSettings, *, shared: bool = False
) -> tuple["TorchEngine", ModelMetadata]:
    """Returns an engine whose classes are `labels`. With `shared`, its runtime joins torchrun's processes."""
    texts = label_texts(labels)
    with needing_full_package(f"loading {name}"):
        from kinema.acceleration.engine import TorchEngine
        from kinema.models import spec_of
        from kinema.models.xclip_text import load_with_texts
        from kinema.runtime import Runtime, randomness

    spec = spec_of(name)
    if not (spec.takes_text and spec.pretrained):
        raise UsageError(f"{name} cannot read labels as text; use xclip_b32, or train {name} on your clips")
    # The whole frame is shown, since a centre crop would hide whoever acts at its side.
    clip = ClipSettings.part_of(spec.settings(spec.published_settings() | {"fit": "whole", "span": _SPAN}))
    metadata = ModelMetadata(clip=clip, classes=list(labels), covers_long_clips=True)
    runtime = Runtime.choose(wanted, shared=shared)
    with runtime.active(), randomness.reserved():
        model = load_with_texts(spec.pretrained.source, texts)
    return TorchEngine(model, metadata, runtime), metadata


def label_texts(labels: Sequence[str]) -> list[str]:
    """Returns the words that each class name stands for: `ApplyEyeMakeup` is "apply eye makeup"."""
    if isinstance(labels, str) or len(labels) < 2:
        raise UsageError('give at least two labels to choose between, such as "waving,sitting down"')
    texts = [_words(label) for label in labels]
    # Where every name has a number of its own before it, as in 01_walk, that is only for sorting.
    numbers, _, rests = zip(*(text.partition(" ") for text in texts), strict=True)
    if all(map(str.isdecimal, numbers)) and len(set(numbers)) == len(set(rests) - {""}) == len(texts):
        texts = list(rests)
    seen: dict[str, str] = {}
    for label, text in zip(labels, texts, strict=True):
        if not text:
            raise UsageError(f"the label {label!r} has no words")
        if text in seen:
            raise UsageError(f"the labels {seen[text]!r} and {label!r} are the same words; keep one of them")
        seen[text] = label
    return texts


def _words(label: str) -> str:
    label = unicodedata.normalize("NFKC", label)
    # Each character's kind stands in for it, so that capitals of every alphabet are found.
    kinds = "".join(
        "A" if c.isupper() else "a" if c.islower() else "0" if c.isdecimal() else " " for c in label
    )
    starts = {found.start() for found in re.finditer(r"(?<=a)[A0]|(?<=[A0])A(?=aa)|(?<=0)a(?=aa)", kinds)}
    spaced = "".join(f" {c}" if place in starts else c for place, c in enumerate(label))
    return " ".join(re.sub(r"[-_+\u2010–]|(?<!\d)\.|\.(?!\d)", " ", spaced).lower().split())
