"""Data sets from tables: files, pandas DataFrames and lists of (path, label) pairs."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from kinema.annotations.cells import grid_of
from kinema.annotations.events import Annotations, split_named
from kinema.annotations.tables import events_in, read_columns, read_events
from kinema.annotations.times import Notation, notation_of, parse_time
from kinema.config.data import DataSettings
from kinema.datasets.events import dataset_of
from kinema.datasets.labels import named
from kinema.datasets.locate import resolved
from kinema.datasets.sample import Dataset, Sample
from kinema.errors import KinemaError, UsageError
from kinema.progress import log

_ROWS = "the given rows"
_OWN_COLUMNS = ("video", "label", "split", "group", "start", "end")


def read_table(path: Path, settings: DataSettings) -> Dataset | None:
    """Reads a text table or a workbook. Returns None for text that is no table, such as a list file."""
    annotations = read_events(path, settings)
    if annotations is None:
        return None
    _log_columns(annotations)
    return dataset_of(annotations, os.path.normpath(settings.root or path.parent), settings)


def read_own_table(path: Path, root: str, classes: Collection[str]) -> list[Sample]:
    """Reads a table that `Dataset.table` wrote, also after a spreadsheet has saved it again."""
    if (table := read_columns(path, _OWN_COLUMNS)) is None:
        raise KinemaError(f"{path}: expected a header with the columns {', '.join(_OWN_COLUMNS)}")
    (body, columns), known = table, set(classes)
    notation = notation_of([*columns[-2][:1000], *columns[-1][:1000]], "seconds", body.separator)
    samples = []
    for row, (video, label, split, group, *times) in enumerate(zip(*columns, strict=True)):
        labels = (label,) if label in known else tuple(filter(None, map(str.strip, label.split(";"))))
        try:
            if not video or (split and not split_named(split)):
                raise ValueError("expected a video, and train, val, test or nothing as its split")
            start, end = (_seconds(cell, notation) for cell in times)
        except ValueError as problem:
            raise body.error(row, problem) from None
        samples.append(Sample(resolved(root, video), labels, split_named(split), group or None, start, end))
    return samples


def _seconds(cell: str, notation: Notation) -> float | None:
    if isinstance(time := parse_time(cell, notation) if cell else None, tuple):
        raise ValueError(f"expected seconds, not {cell!r}")
    return time


def dataset_from_rows(rows: Any, settings: DataSettings) -> Dataset:
    """Reads a DataFrame, (path, label) pairs, or mappings from headings to values, as it would a table.

    Paths are relative to `settings.root`, or else to the working folder.
    """
    header, body = _header_and_body(rows)
    grid = grid_of(_ROWS, body)
    if not grid.rows:
        raise KinemaError(f"{_ROWS} are empty; give (path, label) pairs or a DataFrame")
    if header:
        grid.rows.insert(0, header)
        grid.lines.insert(0, 0)
    annotations = events_in(grid, settings, has_header=bool(header))
    _log_columns(annotations)
    dataset = dataset_of(annotations, os.path.normpath(settings.root or "."), settings)
    return named(dataset, settings, _ROWS)


def _header_and_body(rows: Any) -> tuple[list[str], list[Any]]:
    if hasattr(rows, "columns") and hasattr(rows, "itertuples"):
        if any(getattr(getattr(rows, "index", None), "names", ())):  # as after set_index("video")
            rows = rows.reset_index(allow_duplicates=True)
        header, body = list(rows.columns), list(rows.itertuples(index=False, name=None))
        if not all(isinstance(heading, int) for heading in header):  # pandas numbers unnamed columns
            return [str(heading).strip() for heading in header], body
        rows = body
    if not isinstance(rows, Iterable):
        raise UsageError(f"data is a path, (path, label) pairs or a DataFrame, not {type(rows).__name__}")
    body = list(rows.items() if isinstance(rows, Mapping) else rows)
    if body and all(isinstance(row, Mapping) for row in body):
        header = list(dict.fromkeys(heading for row in body for heading in row))
        return list(map(str, header)), [[row.get(heading) for heading in header] for row in body]
    for number, row in enumerate(body, 1):
        if isinstance(row, str | bytes | Mapping) or not isinstance(row, Collection) or len(row) < 2:
            raise UsageError(f"{_ROWS}, line {number}: expected a (path, label) pair, not {row!r:.60}")
        if getattr(first := next(iter(row)), "ndim", 0):
            raise UsageError(
                f"{_ROWS}, line {number}: a video is given by its path, not {type(first).__name__}"
            )
        if len(row) != len(body[0]):
            raise UsageError(
                f"{_ROWS}, line {number}: has {len(row)} values, and the first has {len(body[0])}"
            )
    return ["video", "label"] if body and len(body[0]) == 2 else [], body


def _log_columns(annotations: Annotations) -> None:
    columns = annotations.columns
    used = [name if name == role else f"{name!r} as {role}" for name, role in columns.items() if role]
    unused = [repr(name) for name, role in columns.items() if not role]
    log.info(
        f"{annotations.source}: columns used: {', '.join(used)}; not used: {', '.join(unused) or 'none'}"
    )
