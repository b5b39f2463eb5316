"""Reads a table of videos and labels, with or without splits, groups and spans, as events."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import TypeVar

from kinema.annotations.cells import HEADER_WITHIN_ROWS, Grid, read_delimited, visible
from kinema.annotations.columns import Column, Roles, assign_roles, find_header, names_a_video
from kinema.annotations.events import SPLITS, Annotations, Event, Frame, Time, split_named
from kinema.annotations.headings import TIME_ROLES, words_in
from kinema.annotations.times import Notation, notation_of, parse_time
from kinema.annotations.unused import check_unused
from kinema.annotations.workbooks import is_workbook, read_sheets
from kinema.config.data import ColumnSettings, DataSettings
from kinema.errors import KinemaError, UsageError, some

Value = TypeVar("Value")
MAX_COLUMNS = 2000
_TOTALS = ("total", "grand total", "sum", "mean", "average")
_NO_VALUE = frozenset({"na", "n/a", "nan", "null", "inf", "-", "?"})
_TEXT_MARK = re.compile(r"^'(?=[=+\-@'])")
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|REF!|VALUE!|DIV/0!|NUM!|NULL!|SPILL!)")


def read_events(path: Path, settings: DataSettings) -> Annotations | None:
    """Reads a text table or a workbook. Returns None for text that is no table, such as a list file."""

    def fit(rows: list[list[str]]) -> int:
        found = find_header(rows, settings.columns)
        return found[2] if found else 0

    if is_workbook(path):
        return events_in(_sheet_of(path, settings), settings)
    if settings.worksheet is not None:
        raise UsageError(f"worksheet = {settings.worksheet!r}: {path} is no workbook")
    grid = read_delimited(path, fit)
    if grid is None or (settings.columns == ColumnSettings() and _is_list(grid)):
        return None
    return events_in(grid, settings)


def read_columns(path: Path, headings: Sequence[str]) -> tuple[Grid, list[Sequence[str]]] | None:
    """Reads a text table whose headings are known, in any letter case and punctuation.

    Returns its rows of data and the cells under each heading, or None if it lacks one of the headings.
    """
    wanted = ["".join(words_in(heading)) for heading in headings]

    def header_among(rows: list[list[str]]) -> int:
        """Returns the header's place from 1, or 0."""
        found = ({"".join(words_in(cell)) for cell in row} for row in rows[:HEADER_WITHIN_ROWS])
        return next((place for place, cells in enumerate(found, 1) if cells.issuperset(wanted)), 0)

    if (grid := read_delimited(path, header_among)) is None:
        return None
    body, columns = columns_of(grid, header_among(grid.rows) - 1, True)
    by_heading = {"".join(column.meaning.words): column for column in reversed(columns)}
    return body, [[cell or "" for cell in _parsed(body, by_heading[key], _text)] for key in wanted]


def _is_list(grid: Grid) -> bool:
    """A list file may have tabs between its name and its numbers."""
    return grid.separator == "\t" and all(cell.isdecimal() for row in grid.rows for cell in row[1:] if cell)


def _sheet_of(path: Path, settings: DataSettings) -> Grid:
    sheets = read_sheets(path, settings.worksheet)
    tables = {
        name: grid
        for name, grid in sheets.items()
        if (found := find_header(grid.rows[:HEADER_WITHIN_ROWS], settings.columns))
        and len(grid.rows) > found[0] + found[1]
    }
    if len(tables) > 1:
        raise KinemaError(f"{path}: several sheets hold tables ({some(tables)}); choose with --worksheet")
    if not tables:
        raise KinemaError(
            f"{path}: no sheet has rows under a header with the columns video and label; "
            "name them with --columns.video and --columns.label"
        )
    return next(iter(tables.values()))


def events_in(grid: Grid, settings: DataSettings, *, has_header: bool | None = None) -> Annotations:
    """Reads a grid's events. Given `has_header`, the table is known to begin in the first row."""
    first = 0
    if has_header is None:
        found = find_header(grid.rows[:HEADER_WITHIN_ROWS], settings.columns)
        first, has_header, _ = found or (0, False, 0)
    body, columns = columns_of(grid, first, has_header)
    try:
        roles, unused = assign_roles(columns, settings.columns)
        check_unused(roles, unused)
        notations = _notations(roles, settings.columns, grid.separator)
    except UsageError as problem:
        raise UsageError(f"{grid.source}: {problem}") from None
    except ValueError as problem:
        raise grid.error(first, problem) from None

    def read(role: str, parse: Callable[[str], Value]) -> list[Value | None]:
        return _parsed(body, roles[role], parse) if role in roles else [None] * len(body.rows)

    def times(role: str) -> list[Time | None]:
        return read(role, lambda cell: parse_time(visible(cell), notations[role]))

    labels = read("label", lambda cell: _labels(cell, settings.multi_label))
    _check_numbered(body, roles["label"])
    ends = times("end")
    if "end" in roles and "last" in roles["end"].meaning.words:  # the last frame belongs to the span
        ends = [Frame(end.number + 1) if isinstance(end, Frame) else end for end in ends]
    fields = (
        [video or "" for video in read("video", _text)],
        [own or () for own in labels],
        times("start"),
        ends,
        times("duration"),
        read("split", _split),
        read("group", lambda cell: visible(_text(cell))),
        body.lines,
    )
    events = list(map(Event._make, zip(*fields, strict=True)))
    _check_filled(body, events, settings.multi_label)
    return Annotations(grid.source, events, _roles_by_heading(columns, roles))


def columns_of(grid: Grid, first: int, has_header: bool) -> tuple[Grid, list[Column]]:
    """Returns the rows of data of the table that begins in row `first`, and its columns."""
    header = grid.rows[first] if has_header else []
    # Tables that were joined repeat their header.
    kept = [n for n in range(first + has_header, len(grid.rows)) if grid.rows[n] != header]
    if len(kept) > 1 and _is_total(grid.rows[kept[-1]], grid.rows[kept[-2]]):
        kept.pop()
    body = grid._replace(rows=[grid.rows[n] for n in kept], lines=[grid.lines[n] for n in kept])
    width = len(grid.rows[first])
    if width > MAX_COLUMNS and any(any(row[MAX_COLUMNS:]) for row in grid.rows):
        raise grid.error(first, f"more columns than the limit of {MAX_COLUMNS}")
    for number, row in enumerate(body.rows):
        if len(row) > width and any(row[width:]):
            above = "header" if has_header else "first row"
            raise body.error(
                number, f"more cells than the {above} has; quote text that holds {grid.separator!r}"
            )
    cells = list(islice(zip_longest(*body.rows, fillvalue=""), MAX_COLUMNS))
    cells += [("",) * len(body.rows)] * (min(width, MAX_COLUMNS) - len(cells))
    return body, [Column(n + 1, header[n] if header else "", own) for n, own in enumerate(cells[:width])]


def _is_total(row: list[str], above: list[str]) -> bool:
    """Says whether a table's last row sums up the others."""
    word = next(filter(None, row)).lower().rstrip(":s")
    return word in _TOTALS and any(map(names_a_video, above)) and not any(map(names_a_video, row))


def _notations(roles: Roles, settings: ColumnSettings, separator: str | None) -> dict[str, Notation]:
    columns = {role: roles[role] for role in TIME_ROLES if role in roles}
    if settings.unit and not columns:
        raise UsageError(f"columns.unit = {settings.unit!r}: the table has no columns of times")
    units = {role: settings.unit or column.meaning.unit for role, column in columns.items()}
    stated = next(filter(None, units.values()), "seconds")
    if "duration" in units and None in units.values() and stated not in ("seconds", "mm:ss"):
        names = " and ".join(repr(column.name) for column in columns.values())
        raise ValueError(
            f"only one of {names} says its unit; put it in both headings, or give --columns.unit"
        )
    cells = [cell for column in columns.values() for cell in column.sample]
    return {role: notation_of(cells, unit or stated, separator) for role, unit in units.items()}


def _parsed(body: Grid, column: Column, parse: Callable[[str], Value]) -> list[Value | None]:
    """Parses each distinct cell once. An empty cell gives None."""
    values: dict[str, Value | None] = dict.fromkeys(column.cells)
    for cell in values:
        try:
            values[cell] = parse(cell) if cell else None
        except ValueError as problem:
            raise body.error(column.cells.index(cell), problem) from None
    return [values[cell] for cell in column.cells]


def _text(cell: str) -> str:
    if cell[0] == "#" and _SPREADSHEET_ERROR.fullmatch(cell):
        raise ValueError(f"a cell holds the spreadsheet's error {cell}")
    return _TEXT_MARK.sub("", cell) if cell[0] == "'" else cell


def _labels(cell: str, multi_label: bool) -> tuple[str, ...]:
    cell = visible(_text(cell))
    if listed := re.fullmatch(r"\[((?:\s*(?:'[^']*'|\"[^\"]*\"|\d+)\s*(?:,|(?=\])))*)\]", cell):
        # A list, as pandas writes one.
        labels = ["".join(parts) for parts in re.findall(r"'([^']*)'|\"([^\"]*)\"|(\d+)", listed[1])]
    else:
        labels = re.split("[;|,]" if multi_label else "[;|]", cell)
    return tuple(re.sub(r"^(\d+)[.,]0+$", r"\1", name) for label in labels if (name := label.strip()))


def _split(cell: str) -> str:
    if split := split_named(visible(cell)):
        return split
    raise ValueError(f"the split {cell!r} is none of {', '.join(SPLITS)}")


def _check_numbered(body: Grid, labels: Column) -> None:
    """Among numbered labels, a word such as NaN is a missing value, and would keep all from their names."""
    words = [value for value in labels.values if not re.fullmatch(r"[\d.,;| ]+", value)]
    if 0 < len(words) < len(labels.values) and all(word.lower() in _NO_VALUE for word in words):
        row = min(map(labels.cells.index, words))
        raise body.error(row, f"the label {labels.cells[row]!r} is no number, and the others are")


def _check_filled(body: Grid, events: Sequence[Event], multi_label: bool) -> None:
    for row, event in enumerate(events):
        if not event.video:
            raise body.error(row, "the video is missing")
        if not event.labels and not multi_label:
            raise body.error(row, f"{event.video} has no label")
        if (event.split is None) != (events[0].split is None):
            raise body.error(row, "some rows have a split and others none; fill in all or none")


def _roles_by_heading(columns: list[Column], roles: Roles) -> dict[str, str | None]:
    role_of = {column: role for role, column in roles.items()}
    counts = Counter(column.name for column in columns)
    return {
        column.name + (f" (column {column.number})" if counts[column.name] > 1 else ""): role_of.get(column)
        for column in columns
        if column.heading or column.values
    }
