"""Class lists, and giving names to numbered labels."""

import os
import re
from pathlib import Path

from kinema.config.data import DataSettings
from kinema.datasets.sample import Dataset, class_key
from kinema.errors import KinemaError, UsageError
from kinema.files import read_json, read_text

_HEADINGS = frozenset({"action", "class", "classes", "label", "labels", "name", "id,name", "id,label"})


def read_class_file(path: Path) -> list[str]:
    """One name a line, perhaps numbered ("1 Archery"); or JSON: a list, or names with their numbers."""
    names = _json_classes(path) if path.suffix.lower() == ".json" else _text_classes(path)
    if not names:
        raise KinemaError(f"{path}: lists no classes")
    seen = set()
    for name in names:
        if class_key(name) in seen:
            raise KinemaError(f"{path}: lists the class {name!r} twice")
        seen.add(class_key(name))
    return names


def _json_classes(path: Path) -> list[str]:
    stored = read_json(path)
    if isinstance(stored, list):
        return [str(name) for name in stored]
    if isinstance(stored, dict):
        for pairs in (list(stored.items()), [(name, number) for number, name in stored.items()]):
            if all(str(number).isdecimal() for _, number in pairs):
                return [str(name) for name, _ in sorted(pairs, key=lambda pair: int(pair[1]))]
    raise KinemaError(f"{path}: expected a list of class names, or names with their numbers")


def _text_classes(path: Path) -> list[str]:
    lines = [line for raw in read_text(path).splitlines() if (line := raw.strip(" \t,;")) and line[0] != "#"]
    if lines and re.sub("[;\t]", ",", lines[0].lower()) in _HEADINGS:
        lines = lines[1:]
    matches = [re.fullmatch(r"(\d+)[\s,;:]+(.+)", line) for line in lines]
    numbered = sorted((int(match[1]), match[2]) for match in matches if match)
    numbers = [number for number, _ in numbered]
    if numbers in (list(range(len(lines))), list(range(1, len(lines) + 1))):
        lines = [name for _, name in numbered]
    elif len(numbered) > max(2, len(lines) // 2):
        raise KinemaError(f"{path}: its lines are numbered, but not all of them and without gaps from 0 or 1")
    return [line[1:-1].replace('""', '"') if line[0] == line[-1] == '"' else line for line in lines]


def named(dataset: Dataset, settings: DataSettings, source: Path) -> Dataset:
    """Numbered labels take their names from the class file, or else from folders that mirror them."""
    labels = {label for sample in dataset.samples for label in sample.labels}
    if not labels or not all(label.isdecimal() for label in labels):
        return dataset
    folders = {
        (int(sample.labels[0]), os.path.basename(os.path.dirname(sample.path)))
        for sample in dataset.samples
        if len(sample.labels) == 1
    }
    numbers = {int(label) for label in labels}
    if settings.classes:
        classes = read_class_file(Path(settings.classes))
        if labels <= set(classes):
            return dataset
        first = settings.first_label
        first = _first_label(numbers, classes, folders, source) if first is None else first
        names = dict(enumerate(classes, first))
        if beyond := numbers - names.keys():
            raise KinemaError(
                f"{source}: label {max(beyond)} is not among the {len(classes)} of {settings.classes}"
            )
    elif 1 < len(numbers) == len(folders) == len(dict(folders)) == len({folder for _, folder in folders}):
        names = dict(folders)
    else:
        names = {number: str(number) for number in numbers}
    dataset.samples = [
        s._replace(labels=tuple(names[int(label)] for label in s.labels)) for s in dataset.samples
    ]
    return dataset


def _first_label(numbers: set[int], classes: list[str], folders: set[tuple[int, str]], source: Path) -> int:
    if 0 in numbers:
        return 0
    if max(numbers) >= len(classes):
        return 1
    for first in (0, 1):
        if folders and all(class_key(classes[number - first]) == class_key(name) for number, name in folders):
            return first
    raise UsageError(
        f"{source}: its labels run from {min(numbers)} to {max(numbers)}, so they may "
        f"count the {len(classes)} "
        "classes from 0 or from 1; say which with --first-label"
    )
