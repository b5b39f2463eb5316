"""The one form that every folder, table and benchmark is read into."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kinema.files import csv_text


class Sample(NamedTuple):
    path: str
    labels: tuple[str, ...] = ()
    split: str | None = None
    group: str | None = None
    start: float | None = None
    end: float | None = None
    fps: float | None = None
    """The frame rate of footage that has no clock of its own, such as a folder of frames."""

    @property
    def span(self) -> str:
        if self.start is None and self.end is None:
            return ""
        return f"#t={self.start or 0:.10g}," + ("" if self.end is None else f"{self.end:.10g}")

    @property
    def name(self) -> str:
        """The path, with the span as a media fragment where there is one."""
        return self.path + self.span


@dataclass
class Dataset:
    root: str
    samples: list[Sample]
    classes: list[str] = field(default_factory=list)
    benchmark: str | None = None
    unlabelled: list[str] = field(default_factory=list)
    """Videos outside any class folder, or listed by a benchmark without a class."""
    from_folders: bool = False
    fold: int | None = None
    """Which of a benchmark's official splits this is, where it has several."""
    passed_over: list[str] = field(default_factory=list)
    """Files in the data's folders that are neither videos nor frames, and were not read."""
    empty_classes: list[str] = field(default_factory=list)
    """Class folders that hold no video."""
    columns: dict[str, str | None] = field(default_factory=dict)
    """For a table, the role of each heading; None for a column that was not used."""
    items: Any = None
    """The user's own `Dataset` of decoded clips, where the samples stand for its items and not for files."""
    item_shapes: dict[str, tuple[str, tuple[int, ...]]] = field(default_factory=dict)
    """Each such item's digest and shape."""

    @property
    def protocol(self) -> str | None:
        """Names the benchmark's official split, such as UCF101/2; other data has none."""
        return self.benchmark and f"{self.benchmark}/{self.fold or 1}"

    def relative(self, name: str) -> str:
        return name.removeprefix(os.path.join(self.root, "")).replace(os.sep, "/")

    def table(self) -> str:
        """As CSV that reads back as this data set."""
        rows = (
            (self.relative(s.path), ";".join(s.labels), s.split, s.group, s.start, s.end)
            for s in self.samples
        )
        return csv_text([("video", "label", "split", "group", "start", "end"), *rows])

    def of(self, split: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == split]


def held_out_split(samples: Iterable[Sample]) -> str | None:
    """The split that scores come from."""
    present = {sample.split for sample in samples}
    return next((split for split in ("val", "test") if split in present), None)
