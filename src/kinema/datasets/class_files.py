"""Files that list class names, with or without their numbers."""

import csv
import re
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple

from kinema.annotations.cells import has_text, unquoted, visible
from kinema.annotations.headings import meaning, words_in
from kinema.annotations.workbooks import is_workbook, read_sheets
from kinema.errors import KinemaError
from kinema.files import read_json, read_text
from kinema.names import class_key

_NUMBER_WORDS = frozenset({"id", "idx", "index", "no", "nr", "num", "number", "code", "value", "key"})
# These head a list of classes, and are also classes that people train on.
_HEADINGS_OR_CLASSES = frozenset({
    "action", "activity", "event", "gesture", "movement", "exercise", "target", "tag", "annotation",
})  # fmt: skip
_NUMBER_FIRST = re.compile(r"(\d{1,9})(?:\.0)?((?:\s*[,;:=|\t]|[.)]\s|[.)](?=\D)|\s+-\s|\s)\s*)(.+)")
_NUMBER_LAST = re.compile(r"(.*?[^\s,;:=|])(\s*[,;:=|\t]\s*|\s+)(\d{1,9})")
_COMMENT = re.compile(r"\s*(#(?![,;\t])|```|sep=.$)")
_NEGATIONS = ("no", "non", "not", "other")
_LONGEST_LINE = 1000

Numbered = list[tuple[int | None, str]]


class ClassList(NamedTuple):
    """The content of a class file."""

    names: list[str]
    """In the order of their numbers, or else of the file."""
    numbers: list[int] | None
    """The number of each name, where the file gives them."""
    may_start_with_heading: bool = False
    """Whether the first name, such as "action", could as well be the file's heading or title."""


def read_class_list(path: Path) -> ClassList:
    """Reads a name a line, perhaps numbered or under a heading; or JSON: a list, or names and numbers."""
    lines = None if path.suffix.lower() == ".json" else _lines(path)
    entries = _json_classes(path) if lines is None else _text_classes(path, lines)
    entries = [(number, " ".join(name.split())) for number, name in entries]
    if not entries:
        raise KinemaError(f"{path}: lists no classes")
    names, numbers = set(), set()
    for number, name in entries:
        if not name:
            raise KinemaError(f"{path}: a class has no name")
        if class_key(name) in names:
            raise KinemaError(f"{path}: lists the class {name!r} twice")
        if number is not None and number in numbers:
            raise KinemaError(f"{path}: gives the number {number} to two classes")
        names.add(class_key(name))
        numbers.add(number)
    if None in numbers:
        doubtful = lines is not None and _may_be_heading(entries[0][1], lines)
        return ClassList([name for _, name in entries], None, doubtful)
    entries.sort()
    return ClassList([name for _, name in entries], [number or 0 for number, _ in entries])


def _json_classes(path: Path) -> Numbered:
    stored = read_json(path)
    if isinstance(stored, dict):  # as in a model's configuration, or in COCO's annotations
        nested = [
            value
            for key, value in stored.items()
            if isinstance(value, list | dict) and (meaning(key).role == "label" or key == "names")
        ]
        stored = nested[0] if nested else stored
    if isinstance(stored, list) and all(map(_is_name, stored)):
        return [(None, visible(str(name))) for name in stored]
    options = []
    if isinstance(stored, dict):
        options = [[(number, name) for name, number in stored.items()], list(stored.items())]
    elif isinstance(stored, list) and all(isinstance(entry, dict) for entry in stored):
        options = [[(entry.get("id"), entry.get("name", entry.get("label"))) for entry in stored]]
    for pairs in options:
        if all(_is_number(number) and _is_name(name) for number, name in pairs):
            return [(int(float(number)), visible(str(name))) for number, name in pairs]
    raise KinemaError(f"{path}: expected a list of class names, or names with their numbers")


def _is_name(value: Any) -> bool:
    return type(value) in (str, int)


def _is_number(value: Any) -> bool:
    return bool(re.fullmatch(r"\s*\d{1,9}(\.0+)?\s*", str(value)))


def _lines(path: Path) -> list[str]:
    """Returns the lines that are no comments. One without content, such as `;;`, is empty."""
    if is_workbook(path):
        rows = next((grid.rows for grid in read_sheets(path).values() if grid.rows), [])
        lines = ["\t".join(row) for row in rows]
    else:
        lines = read_text(path).split("\n")
    if any(len(line) > _LONGEST_LINE for line in lines):
        raise KinemaError(f"{path}: has a line of over {_LONGEST_LINE} characters; expected a class a line")
    return [line if has_text(line) else "" for line in map(visible, lines) if not _COMMENT.match(line)]


def _bare(line: str) -> str:
    return unquoted(line.strip().strip(",; \t"))


def _text_classes(path: Path, raw: list[str]) -> Numbered:
    # A title may stand above the heading, with an empty line between them.
    below_title = (
        n for n, line in enumerate(raw[:5]) if n and not raw[n - 1] and _is_heading(_bare(line), [])
    )
    raw = list(filter(None, raw[next(below_title, 0) :]))
    for index in range(min(5, len(raw))):
        if (entries := _under_header(path, raw[index], raw[index + 1 :])) is not None:
            return entries
    lines = list(map(_bare, raw))
    if len(lines) > 1 and _is_heading(lines[0], lines[1:]):
        lines = lines[1:]
    if numbered := _numbered(lines):
        return numbered
    numbers = [int(match[1]) for line in lines if (match := _NUMBER_FIRST.fullmatch(line))]
    if len(numbers) > max(2, len(lines) // 2) and _count_up(set(numbers)):
        raise KinemaError(f"{path}: its lines are numbered, but not all, or a number or name stands twice")
    return [(None, line) for line in lines]


def _names_classes(heading: str) -> bool:
    found = meaning(heading)
    if found.words[:1] == ("no",):  # "no action" is a class, though "action no" is a heading
        return False
    return found.words in (("name",), ("names",)) or (found.role == "label" and found.certain)


def _is_heading(first: str, others: list[str]) -> bool:
    """Says whether the first line of a file without columns is certainly no class."""
    numbered = None if _NUMBER_FIRST.fullmatch(first) else _numbered(others)
    if first.lower() in _HEADINGS_OR_CLASSES:
        capitalised = len(others) > 2 and all(name[:1].isupper() for name in others)
        return bool(numbered) or (capitalised and not first.istitle() and not "".join(others).isupper())
    words = words_in(first)
    if numbered and not re.search(r"\d", first):
        return min(numbered)[0] == 0 or any(word in _NUMBER_WORDS or _names_classes(word) for word in words)
    return _names_classes(first)


def _may_be_heading(name: str, lines: list[str]) -> bool:
    lines = list(dropwhile(lambda line: not line, lines))
    if " ".join(_bare(lines[0]).split()) != name:
        return False  # a heading has been found above it
    words = words_in(name)
    if len(lines) > 3 and not lines[1] and lines[2] and lines[3]:
        return True
    return bool(words) and words[0] not in _NEGATIONS and any(map(_names_classes, words))


def _under_header(path: Path, header: str, lines: list[str]) -> Numbered | None:
    """Reads the names and numbers by their columns, if `header` is a header of several columns."""
    separator = max(",;\t|", key=header.count)
    headings = [cell.strip() for cell in next(csv.reader([header], delimiter=separator))]
    are_headings = [_names_classes(cell) or set(words_in(cell)) <= _NUMBER_WORDS for cell in headings]
    known = any(cell and fits for cell, fits in zip(headings, are_headings, strict=True))
    if sum(map(bool, headings)) + (not headings[0]) < 2 or not known or any(map(_is_number, headings)):
        return None
    rows = [_cells(line, separator, len(headings)) for line in lines if line != header]
    columns = [[row[n] if n < len(row) else "" for row in rows] for n in range(len(headings))]
    numeric = [n for n, cells in enumerate(columns) if 2 * sum(map(_is_number, cells)) > len(cells)]
    numbers = [n for n in numeric if are_headings[n]]
    texts = [n for n, cell in enumerate(headings) if cell and n not in numeric]
    names = [n for n in texts if _names_classes(headings[n])] or (texts[:1] if numbers else [])
    if not names or not rows:
        return None
    chosen = columns[min(names, key=lambda n: meaning(headings[n]).rank)]
    if not numbers:
        return [(None, name) for name in chosen]
    # A first column without a heading is only pandas' count of the rows.
    own = columns[min(numbers, key=lambda n: not headings[n])]
    if wrong := [name for name, number in zip(chosen, own, strict=True) if not _is_number(number)]:
        raise KinemaError(f"{path}: the class {wrong[0]!r} has no number, and the others have")
    return [(int(float(number)), name) for number, name in zip(own, chosen, strict=True)]


def _cells(line: str, separator: str, count: int) -> list[str]:
    cells = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    if count == 2 and any(cells[2:]):  # a name that holds the separator, without quotes
        parts = line.split(separator, 1) if _is_number(cells[0]) else line.rsplit(separator, 1)
        return [part.strip() for part in parts]
    return cells


def _count_up(numbers: set[int]) -> bool:
    return min(numbers) <= 1 or any(number + 1 in numbers for number in numbers)


def _numbered(lines: list[str]) -> Numbered | None:
    """Parts the numbers from the names, unless they belong to them, as in "360 flip" or "level 2"."""
    lines = [re.sub(r'^"(\d+)"|"(\d+)"$', r"\1\2", line) for line in lines]
    for pattern, number_at, name_at in ((_NUMBER_FIRST, 1, 3), (_NUMBER_LAST, 3, 1)):
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        entries: Numbered = [(int(match[number_at]), unquoted(match[name_at])) for match in matches]
        numbers = {int(match[number_at]) for match in matches}
        if not lines or not len(lines) == len(numbers) == len({name for _, name in entries}):
            continue
        delimited = all(match[2].strip(" ") for match in matches)
        if delimited or min(numbers) == 0:
            return entries
        if _count_up(numbers) if number_at == 1 else numbers == set(range(1, len(lines) + 1)):
            return entries
    return None
