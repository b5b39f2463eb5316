"""Rows of text cells, from delimited text or from the values of a workbook or a program."""

import csv
import datetime
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from kinema.errors import KinemaError
from kinema.files import read_text

HEADER_WITHIN_ROWS = 30
_SEPARATORS = ",;\t|"
_HEAD_CHARACTERS = 2**18
_INVISIBLE = "\u200b\u200e\u200f\u2060\ufeff"
_NOT_A_VALUE = frozenset({"nan", "NaT", "<NA>"})


class Grid(NamedTuple):
    """The rows of a table that are not empty, with whatever stands above its header."""

    source: str
    """The name of the file or sheet, for messages."""
    rows: list[list[str]]
    lines: list[int]
    """Each row's number in the file, from 1."""
    separator: str | None = None
    """None where the cells did not come from delimited text."""

    def error(self, row: int, problem: object) -> KinemaError:
        """Makes the error for a problem in one of the rows."""
        return KinemaError(f"{self.source}, line {self.lines[row]}: {problem}")


def visible(text: str) -> str:
    """Removes the zero-width characters that pasting and joining files leave behind."""
    return text if text.isascii() else re.sub(f"[{_INVISIBLE}]", "", text)


def unquoted(text: str) -> str:
    """Removes the quotes that a spreadsheet puts around a cell."""
    if len(text) > 1 and text[0] == text[-1] == '"' and '"' not in text[1:-1].replace('""', ""):
        return text[1:-1].replace('""', '"').strip()
    return text


def has_text(line: str) -> bool:
    """Says whether a line holds more than the separators and quotes of an empty row."""
    return bool(line.strip().strip(',;" \t'))


def read_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yields the number and the text of each line, less empty lines, comments and what spreadsheets add."""
    for number, raw in enumerate(read_text(path).split("\n"), 1):
        line = unquoted(raw.strip().strip(",; \t" + _INVISIBLE))
        if has_text(line) and not line.startswith(("# ", "```", "sep=")):
            yield number, line


def read_delimited(path: Path, fit: Callable[[list[list[str]]], int]) -> Grid | None:
    """Reads a text table with the separator under which `fit` rates the first rows highest.

    Returns None if it rates them 0 under every separator.
    """
    text = read_text(path).replace("\ufeff", "")  # files that were joined keep their byte-order marks
    fits = {separator: fit(_first_rows(text, separator)) for separator in _SEPARATORS}
    separator = max(fits, key=fits.__getitem__)
    if not fits[separator]:
        return None
    grid = Grid(str(path), [], [], separator)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if _has_content(cells := [cell.strip() for cell in row]):
                grid.rows.append(cells)
                grid.lines.append(reader.line_num)
    except csv.Error as error:
        raise KinemaError(f"{path}, line {reader.line_num}: {error}; are its quotes in pairs?") from None
    return grid


def _first_rows(text: str, separator: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text[:_HEAD_CHARACTERS]), delimiter=separator, skipinitialspace=True)
    rows: list[list[str]] = []
    with suppress(csv.Error):  # quotes that make sense only under another separator
        stripped = ([cell.strip() for cell in row] for row in reader)
        rows.extend(islice(filter(_has_content, stripped), HEADER_WITHIN_ROWS))
    return rows


def _has_content(cells: list[str]) -> bool:
    """Says whether a row is neither empty nor a comment."""
    return any(cells) and not (cells[0].startswith(("#", "```")) and not any(cells[1:]))


def grid_of(source: str, rows: Iterable[Iterable[object]], first_line: int = 1) -> Grid:
    """Makes a grid of typed values."""
    grid = Grid(source, [], [])
    for line, row in enumerate(rows, first_line):
        if _has_content(cells := [cell_text(value) for value in row]):
            grid.rows.append(cells)
            grid.lines.append(line)
    return grid


def cell_text(value: object) -> str:
    """Writes a typed value as it would stand in a text table. A missing value is empty."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, list | tuple | set | frozenset):
        return ";".join(map(cell_text, value))
    if isinstance(value, datetime.timedelta) and value >= datetime.timedelta(0):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{int(minutes // 60)}:{int(minutes % 60):02}:{seconds:09.6f}"
    if getattr(value, "ndim", 0):  # an array of labels
        return cell_text(value.tolist())  # type: ignore[attr-defined]
    return "" if value is None or (text := str(value)) in _NOT_A_VALUE else text
