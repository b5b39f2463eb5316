"""Reading the order and the times of a folder's frames from their names."""

import os
import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from natsort import natsorted

_TIME_OF_DAY = r"(?P<time>[0-2]\d[-_:.h]?[0-5]\d[-_:.m]?[0-5]\d)(?:(?P<mark>[-_.,: s]?)(?P<rest>\d+))?"
_DATE_AND_TIME = re.compile(r"(?<!\d)(?P<date>(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d)\D{0,4}" + _TIME_OF_DAY)
_TIME_ALONE = re.compile(r"(?<![\d.])(?=\d\d[-_:.h]\d\d[-_:.m]\d\d(?!\d))" + _TIME_OF_DAY)
_NUMBER = re.compile(r"(\d+(?:\.\d+)?)(?:[ _]?(ms|msec|us|µs|ns|s|sec)(?![a-z]))?", re.IGNORECASE)
_DIGITS_AFTER_SECONDS = {"s": 0, "sec": 0, "ms": 3, "msec": 3, "us": 6, "µs": 6, "ns": 9}
_UNIX_TIMES = range(946_684_800, 4_102_444_800)  # the years 2000 to 2099
_LONGEST_STEP = 1000  # numbers that are usually further apart do not count frames


class NamedFrames(NamedTuple):
    names: list[str]
    """The file names, in the order of showing."""
    timestamps: list[float]
    """The seconds or the frame numbers that they give, counted from the first."""
    in_seconds: bool


def read_frame_names(names: Sequence[str]) -> NamedFrames:
    """The names must differ only in their numbers. If these tell nothing, the frames are consecutive."""
    ordered = natsorted(names)
    stems = [os.path.splitext(name)[0] for name in ordered]
    seconds = _clock_times(stems, _DATE_AND_TIME) or _clock_times(stems, _TIME_ALONE) or _seconds(stems)
    values = seconds or _frame_numbers(stems) or [Decimal(number) for number in range(len(stems))]
    order = sorted(range(len(values)), key=values.__getitem__)
    timestamps = [float(values[place] - values[order[0]]) for place in order]
    return NamedFrames([ordered[place] for place in order], timestamps, bool(seconds))


def _varies(values: Sequence[object]) -> bool:
    return any(value != values[0] for value in values)


def _is_counter(digits: Sequence[str]) -> bool:
    return len(digits) > 1 and median_low(int(b) - int(a) for a, b in pairwise(digits)) in (0, 1)


def _clock_times(stems: list[str], pattern: re.Pattern[str]) -> list[Decimal] | None:
    """Reads names such as 2024-05-06_07-00-00.040, 20240506070000040 and 07h00m00s."""
    found = [match.groupdict("") for match in map(pattern.search, stems) if match]
    if len(found) < len(stems):
        return None
    try:
        moments = [
            datetime.strptime(
                re.sub(r"\D", "", parts.get("date", "20000101") + parts["time"]), "%Y%m%d%H%M%S"
            )
            for parts in found
        ]
    except ValueError:
        return None
    whole = [Decimal((moment - moments[0]).total_seconds()) for moment in moments]
    first, rests = found[0], [parts["rest"] or "0" for parts in found]
    # Digits after the seconds are a fraction of one, unless they count the frames.
    has_fraction = _varies(rests) and not _is_counter(rests)
    is_decimal = first["mark"] in (".", ",")
    if not (_varies(whole) or (has_fraction and is_decimal)):
        return None  # it is only the time at which the recording began
    could_be_numbers = "date" not in first and not has_fraction and not re.search("[:h]", first["time"])
    if could_be_numbers and ("_" in first["time"] or not _varies([moment.minute for moment in moments])):
        return None
    if not has_fraction:
        return whole
    width = max(map(len, rests))
    fractions = (Decimal("0." + (rest if is_decimal else rest.zfill(width))) for rest in rests)
    return [second + fraction for second, fraction in zip(whole, fractions, strict=True)]


def _seconds(stems: list[str]) -> list[Decimal] | None:
    """Reads names such as 12.04, t_1200ms and 1714978800040, which is Unix time."""
    columns = [column for column in zip(*map(_NUMBER.findall, stems), strict=False) if _varies(column)]
    for column in columns:
        texts, unit = [text for text, _ in column], column[0][1].lower()
        digits = _DIGITS_AFTER_SECONDS[unit] if unit else _implied_digits(texts)
        if digits is not None:
            values = [Decimal(text).scaleb(-digits) for text in texts]
            # Beside a frame number, only what rises with it can be its time.
            if column is columns[0] or values == sorted(values):
                return values
    return None


def _implied_digits(texts: list[str]) -> int | None:
    """How many digits of these numbers are fractions of a second; None if they are no times."""
    wholes, _, fractions = zip(*(text.partition(".") for text in texts), strict=True)
    for digits in (0, 3, 6, 9):
        if all(int(whole) // 10**digits in _UNIX_TIMES for whole in wholes):
            return digits
    if not any(fractions):
        return None
    # In shot01.0005 the point stands before a frame number.
    return (
        0
        if _varies(wholes) or (int(wholes[0]) == 0 and not _is_counter([f or "0" for f in fractions]))
        else None
    )


def _frame_numbers(stems: list[str]) -> list[Decimal] | None:
    columns = zip(*(re.findall(r"\d+", stem) for stem in stems), strict=False)
    varying = [[Decimal(text) for text in column] for column in columns if _varies(column)]
    if len(varying) != 1 or median_low(b - a for a, b in pairwise(varying[0])) > _LONGEST_STEP:
        return None
    return varying[0]
