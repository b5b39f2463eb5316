"""Finds a table's header, and decides which column plays which role."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

from kinema.annotations.events import split_named
from kinema.annotations.headings import TIME_ROLES, Heading, meaning, words_in
from kinema.annotations.times import rough_seconds
from kinema.config.data import ColumnSettings
from kinema.errors import UsageError, some
from kinema.suffixes import is_tiff_name, is_video_name

ROLES = ("video", "label", "split", "group", *TIME_ROLES)
_MOST_ROWS_SAMPLED = 1000


def names_a_video(name: str) -> bool:
    """Says whether a name has the suffix of a video file or of a TIFF stack."""
    return is_video_name(name) or is_tiff_name(name)


class Column:
    """One column of a table: its heading, if it has one, and its cells."""

    def __init__(self, number: int, heading: str, cells: Sequence[str]) -> None:
        self.number, self.heading, self.cells = number, heading, cells
        self.name = " ".join(heading.split()) or f"column {number}"
        self.meaning = meaning(heading)

    @property
    def option(self) -> str:
        """How a user would name the column in a command."""
        return self.name if re.fullmatch(r"\w+", self.heading) else str(self.number)

    @cached_property
    def values(self) -> set[str]:
        return set(self.cells) - {""}

    @cached_property
    def sample(self) -> Sequence[str]:
        """The cells of rows from all over the table, the same rows for every column."""
        return self.cells[:: len(self.cells) // _MOST_ROWS_SAMPLED + 1]

    @cached_property
    def times(self) -> list[float | None]:
        """The sampled cells as numbers that can be ordered; None for each that is no time."""
        return [rough_seconds(cell) if cell else None for cell in self.sample]

    @cached_property
    def holds_times(self) -> bool:
        """Whether at least half of the filled cells could be times. Any number could be."""
        count = sum(time is not None for time in self.times)
        return count > 0 and 2 * count >= sum(map(bool, self.sample))

    @cached_property
    def holds_videos(self) -> bool:
        return 2 * sum(map(names_a_video, self.sample)) > len(self.sample)

    def precedes(self, other: "Column") -> bool:
        """Says whether this column could hold the starts, and the other the ends, of spans."""
        pairs = [
            (a, b) for a, b in zip(self.times, other.times, strict=True) if a is not None and b is not None
        ]
        in_order = sum(a < b for a, b in pairs)
        return self.holds_times and other.holds_times and in_order > 0.75 * len(pairs)


Roles = dict[str, Column]


def named_roles(settings: ColumnSettings) -> dict[str, str]:
    """Returns the roles for which the user has named a column."""
    return {role: name for role in ROLES if (name := getattr(settings, role)) is not None}


def find_header(rows: list[list[str]], settings: ColumnSettings) -> tuple[int, bool, int] | None:
    """Finds where a table begins among a file's first rows.

    Returns that row's index, whether it is a header, and a positive score for how sure that is.
    """
    named = {words_in(name): role for role, name in named_roles(settings).items() if not name.isdecimal()}
    first_video = next((n for n, row in enumerate(rows) if _is_data(row)), None)
    headers = []
    for index, row in enumerate(rows):
        if not _is_data(row):
            found = [meaning(cell) for cell in row]
            roles = {named.get(each.words) or (each.role if each.certain else None) for each in found}
            if len(roles - {None}) > 1 and roles & {"video", "label"}:
                headers.append((len(roles - {None}) + 10 * (roles >= {"video", "label"}), -index))
    if headers and (first_video is None or max(headers)[0] > 10 or -max(headers)[1] < first_video):
        score, index = max(headers)
        return -index, True, 1000 * score
    if first_video is not None:
        row = rows[first_video]
        above = rows[first_video - 1] if first_video else []
        is_header = sum(map(bool, above)) > 1 and not any(rough_seconds(cell) for cell in above[1:])
        return first_video - is_header, is_header, len(row)
    if named_roles(settings) and rows and (widest := max(map(len, rows))) > 1:
        index = next(n for n, row in enumerate(rows) if len(row) == widest)
        return index, bool(named) or any(meaning(cell).certain for cell in rows[index]), widest
    return None


def _is_data(row: list[str]) -> bool:
    return sum(map(bool, row)) > 1 and any(map(names_a_video, row))


def column_named(name: str, columns: list[Column], setting: str) -> Column:
    """Finds a column by its heading, as written or in other case and punctuation, or by its number."""
    for matches in (
        [column for column in columns if column.heading == name],
        [column for column in columns if column.heading and column.meaning.words == words_in(name)],
        [column for column in columns if name in (str(column.number), column.name)],
    ):
        if len(matches) > 1:
            raise UsageError(
                f"columns.{setting} = {name!r}: several columns have that heading; give a number"
            )
        if matches:
            return matches[0]
    known = some((column.name for column in columns), 16)
    raise UsageError(f"columns.{setting} = {name!r}: there is no such column, only {known}")


def assign_roles(columns: list[Column], settings: ColumnSettings) -> tuple[Roles, list[Column]]:
    """Returns the column of each role, and the columns that are neither used nor ignored on request.

    Raises ValueError where the choice would be a guess.
    """
    roles = {role: column_named(name, columns, role) for role, name in named_roles(settings).items()}
    taken = [*roles.values(), *{column_named(name, columns, "ignore") for name in settings.ignore}]
    if twice := [column.name for column in taken if taken.count(column) > 1]:
        raise UsageError(f"the column {twice[0]!r} is named for two purposes")
    if "end" in roles and "duration" in roles:
        raise UsageError("give columns.end or columns.duration, not both")
    free = [column for column in columns if column not in taken]

    def assign(role: str, options: list[Column]) -> None:
        if role not in roles and options:
            roles[role] = _likeliest(role, options)
            free.remove(roles[role])

    if any(column.heading for column in columns):
        assign("video", [c for c in free if c.holds_videos and c.meaning.role == "video"])
        assign("video", [c for c in free if c.meaning.role == "video" and c.meaning.certain])
        assign("video", [c for c in free if c.holds_videos])
        for role in ("label", "split", "group", "start"):
            assign(role, [column for column in free if _fits(column, role)])
        if "start" not in roles:  # beside a duration or an end, an offset is where the span starts
            offsets = [c for c in free if _is_offset(c.meaning) and _fits(c, "end")]
            if any(c not in offsets and (_fits(c, "end") or _fits(c, "duration")) for c in columns):
                assign("start", offsets)
        if "duration" not in roles:
            assign("end", [c for c in free if _fits(c, "end") and _may_end(c, roles)])
        if "start" in roles and "end" not in roles:
            assign("duration", [column for column in free if _fits(column, "duration")])
    else:
        free[:] = [column for column in free if column.values]
        assign("video", [c for c in free if c.holds_videos])
        assign(
            "split",
            [c for c in free if len(free) > ("label" not in roles) and all(map(split_named, c.values))],
        )
        spans = [(a, b) for a, b in pairwise(free) if a.precedes(b)]
        if len(spans) == 1 and len(free) > 2 - ("label" in roles) and roles.keys().isdisjoint(TIME_ROLES):
            assign("start", [spans[0][0]])
            assign("end", [spans[0][1]])
        assign("label", [c for c in free if not c.holds_times] or free[:])
    for role in ("video", "label"):
        if role not in roles:
            raise ValueError(
                f"expected a header with the columns video and label, not {some(c.name for c in columns)}; "
                f"name the {role}'s column with --columns.{role}"
            )
    return roles, free


def _is_offset(heading: Heading) -> bool:
    return heading.role == "end" and "offset" in heading.words and "end" not in heading.words


def _may_end(column: Column, roles: Roles) -> bool:
    """An offset alone could as well be where a span starts."""
    return "start" in roles or not _is_offset(column.meaning)


def _fits(column: Column, role: str) -> bool:
    heading = column.meaning
    may_split = role == "split" and (heading.suggests == "split" or heading.words == ("dataset",))
    if may_split and column.values and all(map(split_named, column.values)):
        return True
    if heading.role != role:
        return False
    if role == "label":
        return heading.certain or not column.holds_times
    if role == "split":
        plain = heading.words in (("split",), ("subset",))
        return plain or (heading.certain and any(map(split_named, column.values)))
    if role in TIME_ROLES and heading.words[0] not in ("start", "end", "stop"):
        return heading.certain and (column.holds_times or not column.values)
    return heading.certain


def _likeliest(role: str, options: list[Column]) -> Column:
    first, *others = sorted(options, key=lambda column: (not column.values, column.meaning.rank or (9,)))
    for other in others:
        tied = other.meaning.rank == first.meaning.rank and other.values and other.cells != first.cells
        # Times in two units are compared once both have been read.
        if tied and not (role in TIME_ROLES and other.meaning.unit != first.meaning.unit):
            raise ValueError(
                f"there are two {role} columns, {first.name!r} and {other.name!r}; "
                f"choose one, as with --columns.{role} {first.option}"
            )
    return first
