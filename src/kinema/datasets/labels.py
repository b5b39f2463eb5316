"""Gives names to numbered labels."""

import os
from pathlib import Path

from kinema.config.data import DataSettings
from kinema.datasets.class_files import ClassList, read_class_list
from kinema.datasets.sample import Dataset
from kinema.errors import KinemaError, UsageError
from kinema.names import class_key

Folders = set[tuple[int, str]]
"""Each label's number with the name of a folder in which one of its videos lies."""


def read_class_file(path: Path) -> list[str]:
    """Returns the names in a class file, in the order of their numbers."""
    return read_class_list(path).names


def named(dataset: Dataset, settings: DataSettings, source: Path | str) -> Dataset:
    """Numbered labels take their names from the class file, or else from folders that mirror them."""
    labels = {label for sample in dataset.samples for label in sample.labels}
    if not labels or not all(label.isdecimal() and len(label) < 100 for label in labels):
        return dataset
    folders = {
        (int(sample.labels[0]), os.path.basename(os.path.dirname(sample.path)))
        for sample in dataset.samples
        if len(sample.labels) == 1
    }
    numbers = {int(label) for label in labels}
    if settings.classes:
        classes = read_class_list(Path(settings.classes))
        if labels <= set(classes.names):
            return dataset
        names = _numbering(classes, numbers, folders, settings, source)
        if beyond := numbers - names.keys():
            raise KinemaError(
                f"{source}: label {max(beyond)} is not among the {len(names)} of {settings.classes}"
            )
        if classes.may_start_with_heading and max(names) not in numbers and not _mirror(folders, names):
            raise KinemaError(
                f"{settings.classes}: its first line, {classes.names[0]!r}, may be a class or a heading, and "
                f"the labels of {source} fit both; remove the heading, or number the lines"
            )
    elif 1 < len(numbers) == len(folders) == len(dict(folders)) == len({folder for _, folder in folders}):
        names = dict(folders)
    else:
        names = {number: str(number) for number in numbers}
    dataset.samples = [
        s._replace(labels=tuple(names[int(label)] for label in s.labels)) for s in dataset.samples
    ]
    return dataset


def _numbering(
    classes: ClassList, used: set[int], folders: Folders, settings: DataSettings, source: Path | str
) -> dict[int, str]:
    """Returns the name of each number. Lists often count from 0 beside a class file that counts from 1."""
    own = dict(zip(classes.numbers or (), classes.names, strict=False))
    counted = [dict(enumerate(classes.names, first)) for first in (0, 1)]
    if own and own not in counted:
        if settings.first_label not in (None, min(own)):
            raise UsageError(
                f"first_label = {settings.first_label}: {settings.classes} gives its own numbers"
            )
        return own
    if settings.first_label is not None:
        return counted[settings.first_label]
    if 0 in used or max(used) >= len(classes.names):
        return counted[0 not in used]
    if found := next((names for names in counted if _mirror(folders, names)), own):
        return found
    raise UsageError(
        f"{source}: its labels run from {min(used)} to {max(used)}, so they may count the "
        f"{len(classes.names)} classes from 0 or from 1; say which with --first-label"
    )


def _mirror(folders: Folders, names: dict[int, str]) -> bool:
    """Says whether each video lies in a folder that has its label's name."""
    return bool(folders) and all(class_key(names[number]) == class_key(name) for number, name in folders)
