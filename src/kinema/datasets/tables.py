"""Tables with a header: video and label, and optionally split, group, start and end."""

import csv
import io
import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from kinema.config.data import DataSettings
from kinema.datasets.sample import SPLITS, Dataset, Sample, split_named
from kinema.errors import KinemaError
from kinema.files import read_text

Headings = Mapping[str, tuple[str, ...]]
"""For each column, the headings that it may have, the likeliest first."""
_COLUMNS: Headings = {
    "video": ("video", "videopath", "path", "filepath", "file", "filename", "videofile", "videoname", "clip"),
    "label": ("label", "labels", "class", "classes", "classname", "action", "category"),
    "split": ("split", "subset"),
    "group": ("group", "groupid"),
    "start": ("start", "starttime", "timestart", "starts", "startsec", "startseconds"),
    "end": ("end", "endtime", "timeend", "ends", "endsec", "endseconds", "stop"),
}
_HEADER_WITHIN_LINES = 30
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?)")
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)


def rows_of(
    path: Path, columns: Headings, required: tuple[str, ...]
) -> Iterator[tuple[int, dict[str, str]]] | None:
    """Each line's number and its cells by column; None if no early line is a header with the required."""
    text = read_text(path)
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            for header in islice(reader, _HEADER_WITHIN_LINES):
                places = _places(header, columns)
                if all(column in places for column in required):
                    return _body(path, reader, header, places)
        except csv.Error:
            continue  # quotes that make sense only under another separator
    return None


def _plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def _places(header: list[str], columns: Headings) -> dict[str, int]:
    plain = [_plain(heading) for heading in header]
    found = {
        column: [plain.index(name) for name in names if name in plain] for column, names in columns.items()
    }
    return {column: places[0] for column, places in found.items() if places}


def _body(
    path: Path, reader: Any, header: list[str], places: dict[str, int]
) -> Iterator[tuple[int, dict[str, str]]]:
    for column, place in places.items():
        if sum(_plain(heading) == _plain(header[place]) for heading in header) > 1:
            raise KinemaError(f"{path}, line {reader.line_num}: there are two {column} columns")
    try:
        for row in reader:
            if any(cell.strip() for cell in row[len(header) :]):
                raise KinemaError(
                    f"{path}, line {reader.line_num}: more cells than the header has; quote text that holds "
                    f"{reader.dialect.delimiter!r}"
                )
            if any(cell.strip() for cell in row) and row != header and not _is_comment(row):
                cells = {
                    column: row[place].strip() if place < len(row) else "" for column, place in places.items()
                }
                yield reader.line_num, cells | {"separator": reader.dialect.delimiter}
    except csv.Error as error:
        raise KinemaError(f"{path}, line {reader.line_num}: {error}") from None


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not any(row[1:])


def read_table(path: Path, settings: DataSettings) -> Dataset | None:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise KinemaError(f"{path}: save the sheet as CSV (UTF-8) and give that")
    rows = rows_of(path, _COLUMNS, ("video", "label"))
    if rows is None:
        return None
    dataset = Dataset(os.path.normpath(settings.root or path.parent), [])
    for line, cells in rows:
        try:
            dataset.samples.append(_sample(cells, dataset.root, settings))
        except ValueError as problem:
            raise KinemaError(f"{path}, line {line}: {problem}") from None
        if (dataset.samples[0].split is None) != (dataset.samples[-1].split is None):
            raise KinemaError(
                f"{path}, line {line}: some rows have a split and others none; fill in all or none"
            )
    return dataset


def resolved(root: str, name: str) -> str:
    """A listed path, also as Windows writes it."""
    path = os.path.join(root, name)
    return os.path.normpath(path if "\\" not in name or os.path.exists(path) else path.replace("\\", "/"))


def _sample(cells: dict[str, str], root: str, settings: DataSettings) -> Sample:
    cells = {column: re.sub(r"^'(?=[=+\-@'])", "", cell) for column, cell in cells.items()}  # "this is text"
    if not cells["video"]:
        raise ValueError("the video is missing")
    labels = [
        label.strip() for label in re.split("[;|,]" if settings.multi_label else "[;|]", cells["label"])
    ]
    labels = [re.sub(r"^(\d+)[.,]0+$", r"\1", label) for label in labels if label]
    if not labels and not settings.multi_label:
        raise ValueError(f"{cells['video']} has no label")
    split = split_named(cells.get("split", ""))
    if cells.get("split") and not split:
        raise ValueError(f"the split {cells['split']!r} is none of {', '.join(SPLITS)}")
    start, end = (seconds(cells.get(column, ""), cells["separator"]) for column in ("start", "end"))
    if end is not None and end <= (start or 0):
        raise ValueError(f"the span ends at {end:g} s, which is not after its start")
    return Sample(
        resolved(root, cells["video"]), tuple(labels), split, cells.get("group") or None, start, end
    )


def seconds(cell: str, separator: str) -> float | None:
    """From 83.5, 83,5, 1:23.5 or 0:01:23.5."""
    if not cell:
        return None
    if clock := _CLOCK.fullmatch(cell):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell) and separator != ";":
        raise ValueError(
            f"in the time {cell!r} the comma may mark thousands or decimals; write it with a point"
        )
    number = re.sub(r"\s*s(ec)?$", "", cell).replace(",", ".")
    if not _NUMBER.fullmatch(number) or float(number) == float("inf"):
        raise ValueError(
            f"the time {cell!r} is neither seconds, such as 83.5, nor a clock time, such as 1:23.5"
        )
    return float(number)
