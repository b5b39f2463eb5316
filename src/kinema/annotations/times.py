"""Times as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from kinema.annotations.events import Frame, Time, Timecode

SECONDS_IN = {"us": 1e-6, "ms": 1e-3, "seconds": 1.0, "minutes": 60.0, "hours": 3600.0}
UNIT_WORDS = {
    word: unit
    for unit, words in {
        "us": "us μs usec microsecond microseconds",
        "ms": "ms msec msecs milli millis millisec millisecs millisecond milliseconds",
        "seconds": "s ss sec secs second seconds sek sekunden secondes segundos",
        "minutes": "m mm min mins minute minutes minuten minutos",
        "hours": "h hh hr hrs hour hours",
        "frames": "f ff fr frm frame frames",
    }.items()
    for word in words.split()
}
_CLOCK = re.compile(r"(?:(\d{1,6}):)?(\d{1,6}):([0-5]?\d(?:[.,]\d+)?)(?:\s*([ap])\.?m\.?)?", re.IGNORECASE)
_TIMECODE = re.compile(r"(\d{1,2})[:;]([0-5]\d)[:;]([0-5]\d)([:;])(\d{1,3})")
_NUMBER = re.compile(r"\+?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_AMOUNT = re.compile(r"([\d.,]+)\s*([^\W\d_]+)\.?\s*")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")  # noqa: RUF001
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_LONGEST_TIME = 40


class Notation(NamedTuple):
    """How one column writes its times."""

    unit: str = "seconds"
    """A key of `SECONDS_IN`, "frames", or a clock whose parts the heading names: "mm:ss" or "hh:mm"."""
    decimal_mark: str | None = None
    """The point or comma that the table is known to use for decimals."""


def notation_of(cells: Sequence[str], unit: str, separator: str | None) -> Notation:
    """Works out a table's decimal mark from its times, for numbers such as 1,500 that do not show it."""
    marks = {
        found[1]
        for cell in cells
        if (found := re.fullmatch(r"\d*([.,])\d+", cell)) and not _THOUSANDS_OR_DECIMALS.fullmatch(cell)
    }
    if len(marks) == 1:
        return Notation(unit, marks.pop())
    # Spreadsheets separate by semicolons where the comma marks decimals.
    if not marks and separator == ";" and unit == "seconds" and any("," in cell for cell in cells):
        return Notation(unit, ",")
    return Notation(unit, "." if separator is None else None)


def parse_time(cell: str, notation: Notation) -> Time:
    """Reads 83.5, 83,5, 1:23.5, 0:01:23.5, 1m 23.5s or 00:01:23;12. Raises ValueError for anything else."""
    if len(cell) > _LONGEST_TIME:
        raise _no_time(cell[:_LONGEST_TIME])
    cell = unicodedata.normalize("NFKC", cell)
    if ":" in cell or ";" in cell:
        return _clock_time(cell, notation)
    if (number := _number(cell, notation)) is not None:
        return _in_unit(number, notation.unit, cell)
    amounts = _AMOUNT.findall(cell)
    if not amounts or _AMOUNT.sub("", cell):
        raise _no_time(cell)
    total = 0.0
    for digits, word in amounts:
        unit = UNIT_WORDS.get(word.casefold())
        if unit is None or (number := _number(digits, notation._replace(unit=unit))) is None:
            raise _no_time(cell)
        if isinstance(time := _in_unit(number, unit, cell), float):
            total += time
        elif len(amounts) == 1:
            return time
        else:
            raise _no_time(cell)
    return total


def rough_seconds(cell: str) -> float | None:
    """Returns a number by which the cell can be ordered among times, or None if it holds no time."""
    try:
        time = parse_time(cell, Notation(decimal_mark="," if "," in cell else "."))
    except ValueError:
        return None
    if isinstance(time, Timecode):
        return time.seconds + time.frames / 1000
    return time.number if isinstance(time, Frame) else time


def _no_time(cell: str) -> ValueError:
    return ValueError(f"the time {cell!r} is neither seconds, such as 83.5, nor a clock time, such as 1:23.5")


def _clock_time(cell: str, notation: Notation) -> Time:
    if code := _TIMECODE.fullmatch(cell):
        return Timecode(int(code[1]) * 3600 + int(code[2]) * 60 + int(code[3]), int(code[5]), code[4] == ";")
    if not (clock := _CLOCK.fullmatch(cell)):
        raise _no_time(cell)
    parts = [int(clock[1] or 0), int(clock[2]), float(clock[3].replace(",", "."))]
    if clock[1] is None and (clock[4] or notation.unit == "hh:mm"):
        parts = [*parts[1:], 0]
    if clock[4]:  # Excel shows 0:00:04 as 12:00:04 AM
        parts[0] = parts[0] % 12 + 12 * (clock[4].lower() == "p")
    if clock[1] is not None and notation.unit == "mm:ss:ff":
        return Timecode(int(parts[0] * 60 + parts[1]), int(parts[2]), False)
    return float(parts[0] * 3600 + parts[1] * 60 + parts[2])


def _number(text: str, notation: Notation) -> float | None:
    if either := _THOUSANDS_OR_DECIMALS.fullmatch(text):
        mark = notation.decimal_mark or (None if notation.unit in ("us", "ms", "frames") else ".")
        if either[1] != mark:
            raise ValueError(
                f"in the time {text!r} the {'comma' if either[1] == ',' else 'point'} may mark thousands or "
                "decimals; write it without a mark for thousands, and with one decimal mark throughout"
            )
    elif grouped := _THOUSANDS.fullmatch(text):
        text = text.replace(grouped[1], "")
    text = text.replace(",", ".")
    return number if _NUMBER.fullmatch(text) and math.isfinite(number := float(text)) else None


def _in_unit(number: float, unit: str, cell: str) -> Time:
    if unit == "frames":
        if not number.is_integer():
            raise ValueError(f"the frame number {cell!r} is not a whole number")
        return Frame(int(number))
    if unit not in SECONDS_IN and number:
        raise ValueError(f"the time {cell!r} is not written as its heading says; give --columns.unit")
    return number if unit == "seconds" or not number else round(number * SECONDS_IN[unit], 9)
