"""The one form that every annotation file is read into: a list of events."""

import unicodedata
from dataclasses import dataclass, field
from typing import NamedTuple

SPLITS = ("train", "val", "test")
_SPLIT_NAMES = {
    "train": "train", "training": "train",
    "val": "val", "valid": "val", "validate": "val", "validation": "val", "dev": "val",
    "test": "test", "testing": "test",
}  # fmt: skip


def split_named(name: str) -> str | None:
    """Returns the split that a word such as "Validation" stands for, or None."""
    return _SPLIT_NAMES.get(unicodedata.normalize("NFKC", name).strip().lower().removesuffix("."))


class Frame(NamedTuple):
    """The moment at which a video's frame appears. Frames are counted from 0."""

    number: int


class Timecode(NamedTuple):
    """A SMPTE timecode: whole seconds, and a count of frames within the next second."""

    seconds: int
    frames: int
    drop_frame: bool


Time = float | Frame | Timecode
"""Seconds from a video's first frame, or a moment that only the video's clock can turn into seconds."""


class Event(NamedTuple):
    """What happens in a video, or in a span of it."""

    video: str
    """The video as the file names it: a path, perhaps of another machine, or an id."""
    labels: tuple[str, ...]
    start: Time | None = None
    end: Time | None = None
    duration: Time | None = None
    """The span's length, where the file gives that in place of its end."""
    split: str | None = None
    group: str | None = None
    line: int = 0
    """Where the event stands in its file, for messages."""


@dataclass
class Annotations:
    """The events of one file."""

    source: str
    """The file's name, for messages."""
    events: list[Event]
    columns: dict[str, str | None] = field(default_factory=dict)
    """For a table, the role of each heading; None for a column that was not used."""
