"""Refuses a table whose unused columns look like times or a split.

Passing over such a column would train on whole recordings, or on the test set, without a word.
"""

import re
from collections import defaultdict
from itertools import combinations

from kinema.annotations.columns import Column, Roles
from kinema.annotations.events import split_named
from kinema.annotations.headings import WEAK_WORDS
from kinema.annotations.times import SECONDS_IN, UNIT_WORDS, rough_seconds

_OTHER_SPLIT_NAMES = {
    "tr": "train", "trn": "train", "trainval": "train", "te": "test", "tst": "test",
    "eval": "test", "evaluation": "test", "holdout": "test", "heldout": "test",
}  # fmt: skip
_RANGE = re.compile(r"[(\[]?([\d.:]+)\s*s?\s*(?:-|–|—|to|,|;|-->)\s*([\d.:]+)\s*s?[)\]]?")
_TOLERANCE_SECONDS = 0.5
_UNIX_TIMES = 1e9
_LENGTHS = (("frames",), ("seconds",))


def check_unused(roles: Roles, unused: list[Column]) -> None:
    """Raises ValueError, naming the column and the settings that resolve the doubt."""
    unused = [column for column in unused if column.values]
    for column in unused:
        if _looks_like_a_split(column, roles.get("split")):
            raise ValueError(
                f"the column {column.name!r} looks like a split, and would not be used; say --columns.split "
                f"{column.option} if it holds train, val and test, or else --columns.ignore {column.option}"
            )
    suspects = _rival_times(roles, unused) if "start" in roles else _possible_times(roles, unused)
    if suspects:
        names = " and ".join(repr(column.name) for column in suspects)
        raise ValueError(
            f"{names} may hold times, and would not be used; name the spans' columns with --columns.start "
            f"and --columns.end, or else say --columns.ignore {','.join(c.option for c in suspects)}"
        )
    if "start" in roles and roles["start"].values:
        end = roles.get("end") or roles.get("duration")
        if end is None or not end.values:
            raise ValueError(
                f"the spans have a start ({roles['start'].name!r}) but no end; name its column with "
                f"--columns.end or --columns.duration, or else say --columns.ignore {roles['start'].option}"
            )
    if "end" in roles or "duration" in roles:
        _check_no_unit_column(unused)


def _split_in(cell: str) -> str | None:
    word = re.sub(r"[\W\d_]|(set|data|split)$", "", cell.lower()) if len(cell) < 20 else ""
    return split_named(word) or _OTHER_SPLIT_NAMES.get(word)


def _looks_like_a_split(column: Column, used: Column | None) -> bool:
    splits = {value: _split_in(value) for value in column.values}
    found = set(splits.values())
    if column.meaning.suggests == "other" and len(found - {None}) < 2:
        return False  # such as one note that says "test"
    by_content = None not in found or (found > {"train", None} and len(splits) <= 10)
    if all(value.lower() in ("valid", "te", "tr") for value in column.values) and len(found) == 1:
        by_content = False  # a row's status, or someone's initials
    if used is not None and used.values:
        return by_content and any(
            splits.get(cell) not in (None, split_named(own))
            for cell, own in zip(column.cells, used.cells, strict=True)
        )
    return by_content or (column.meaning.suggests == "split" and len(set(column.cells)) > 1)


def _rival_times(roles: Roles, unused: list[Column]) -> list[Column]:
    """Returns further starts and ends, unless they only repeat the spans in another unit."""
    has_end = "end" in roles or "duration" in roles
    return [
        column
        for column in unused
        if has_end
        and column.meaning.role in ("start", "end")
        and column.holds_times
        and not _repeats(column, roles.get(column.meaning.role))
    ]


def _repeats(column: Column, used: Column | None) -> bool:
    if used is None:
        return False
    units = column.meaning.unit, used.meaning.unit
    if units.count("frames") == 1:
        return True
    return all(
        abs(a - b) <= _TOLERANCE_SECONDS
        for a, b in zip(_seconds(column), _seconds(used), strict=True)
        if a is not None and b is not None
    )


def _seconds(column: Column) -> list[float | None]:
    scale = SECONDS_IN.get(column.meaning.unit or "", 1)
    return [
        time if time is None or ":" in cell else time * scale
        for cell, time in zip(column.sample, column.times, strict=True)
    ]


def _possible_times(roles: Roles, unused: list[Column]) -> list[Column]:
    """Returns the columns that could say where spans lie, in a table that is read without starts."""
    unused = [column for column in unused if column.meaning.suggests != "other"]
    numeric = [column for column in unused if column.holds_times]
    # A length alone places no span: tables of whole clips often give each clip's.
    lengths = [c for c in numeric if c.meaning.role == "duration" or c.meaning.words in _LENGTHS]
    numeric = [column for column in numeric if column not in lengths]
    if not any(column.heading for column in roles.values()):  # only a first column is surely an id
        return [column for column in numeric if column.number > 1] or list(filter(_has_ranges, unused))
    numeric = [c for c in numeric if max(filter(None, c.times), default=0) < _UNIX_TIMES]
    if plain := [c for c in numeric if c.meaning.suggests == "times" or _has_clocks(c)]:
        return plain
    if ranges := list(filter(_has_ranges, unused)):
        return ranges
    unreadable = [column for column in unused if _is_headed_as_time(column)]
    if {column.meaning.role for column in unreadable} == {"start", "end"}:
        return unreadable
    for first, second in combinations(numeric[:20], 2):
        if second.number == first.number + 1 and first.precedes(second):
            return [first, second]
    ends = [*lengths, *(roles[role] for role in ("end", "duration") if role in roles)]
    return [
        column
        for column in numeric
        if _varies_within_a_video(column, roles["video"])
        or any(abs(column.number - end.number) == 1 for end in ends)
    ]


def _is_headed_as_time(column: Column) -> bool:
    """Says whether a column has a start's or an end's heading and digits, though no readable times."""
    heading = column.meaning
    clear = heading.role in ("start", "end") and heading.certain and not WEAK_WORDS.issuperset(heading.words)
    return clear and any(re.search(r"\d", cell) for cell in column.sample)


def _has_clocks(column: Column) -> bool:
    return 2 * sum(bool(re.search(r"\d:\d\d|\d ?m?s$", cell)) for cell in column.sample) > sum(
        map(bool, column.sample)
    )


def _has_ranges(column: Column) -> bool:
    filled = [cell for cell in column.sample if cell]
    ranges = [found for cell in filled if len(cell) < 60 and (found := _RANGE.fullmatch(cell))]
    in_order = sum((rough_seconds(found[1]) or 0) < (rough_seconds(found[2]) or 0) for found in ranges)
    return not column.holds_times and 2 * in_order > len(filled)


def _varies_within_a_video(column: Column, videos: Column) -> bool:
    values = defaultdict(set)
    for video, cell in zip(videos.cells, column.cells, strict=True):
        values[video].add(cell)
    return any(len(own) > 1 for own in values.values())


def _check_no_unit_column(unused: list[Column]) -> None:
    for column in unused:
        if {"unit", "units"} & set(column.meaning.words):
            units = {UNIT_WORDS.get(value.casefold()) for value in column.values}
            if None not in units and units != {"seconds"}:
                raise ValueError(
                    f"the column {column.name!r} gives a unit, and would not be used; "
                    f"say --columns.unit and --columns.ignore {column.option}"
                )
