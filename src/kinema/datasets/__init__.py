"""Reading a folder, table, list or benchmark as one list of samples."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from natsort import natsorted

from kinema.config.data import MAX_CLASSES, DataSettings
from kinema.datasets.benchmarks import read_benchmark
from kinema.datasets.folders import read_folders
from kinema.datasets.gaps import background_samples
from kinema.datasets.items import clip_dataset_behind, holds_clips, read_items
from kinema.datasets.labels import named, read_class_file
from kinema.datasets.lists import lists_in, read_lists
from kinema.datasets.prepared import MARKER, read_prepared
from kinema.datasets.sample import Dataset, Sample
from kinema.datasets.tables import dataset_from_rows, read_table
from kinema.errors import KinemaError, UsageError, some, unknown
from kinema.names import class_key
from kinema.suffixes import is_video_name

__all__ = ["Dataset", "Sample", "read_dataset"]
_WITH_FOLDS = "UCF101", "HMDB51"
_UCF101_GROUP = re.compile(r"v_[A-Za-z]+_g\d\d(?=_c\d\d)")


def read_dataset(data: Any, settings: DataSettings, default_fold: int = 1) -> Dataset:
    """Lists the samples of a folder, table, list or benchmark, or of rows or a `Dataset` in memory.

    `default_fold` is the benchmark's split where the settings name none.
    """
    is_path = isinstance(data, str | os.PathLike)
    path = Path(data if is_path else "the data")
    fold = settings.fold if "fold" in settings.model_fields_set else None
    try:
        chosen = settings.model_copy(update={"fold": fold or default_fold})
        dataset = _read(path, chosen) if is_path else _in_memory(data, chosen)
    except OSError as error:
        raise KinemaError(f"{error.filename or path}: {error.strerror}") from None
    if fold not in (None, dataset.fold or 1):
        held = (
            f"holds only fold {dataset.fold}"
            if dataset.fold
            else "has no numbered splits, or does not say which"
        )
        raise UsageError(
            f"fold = {fold}: {path} {held}; give the benchmark's own folder, or leave --fold out"
        )
    if settings.fps:
        dataset.samples = [sample._replace(fps=settings.fps) for sample in dataset.samples]
    if settings.classes:
        _keep_listed(dataset, Path(settings.classes))
    if not dataset.samples:
        advice = f"; put them in one folder a class, such as {path}/wave/a.mp4" if path.is_dir() else " in it"
        raise KinemaError(f"{path}: no videos found{advice}")
    _add_groups(dataset, settings.group_by)
    if settings.gaps:
        if not settings.background:
            raise UsageError("gaps needs --background NAME, the class to give them")
        dataset.samples += background_samples(dataset.samples, settings.background)
    _unify_classes(dataset)
    if len(dataset.classes) > MAX_CLASSES:
        raise KinemaError(f"{path}: {len(dataset.classes)} classes are over the limit of {MAX_CLASSES}")
    if settings.background and class_key(settings.background) not in map(class_key, dataset.classes):
        raise unknown("background class", settings.background, dataset.classes)
    return dataset


def _read(path: Path, settings: DataSettings) -> Dataset:
    if not path.exists():
        raise KinemaError(f"{path}: no such file or folder")
    if not path.is_dir():
        if is_video_name(path.name):
            raise KinemaError(f"{path}: one video is no data set; give a folder of class folders, or a table")
        return named(read_table(path, settings) or read_lists({path: None}, settings), settings, path)
    if settings.worksheet or any(settings.columns.model_dump().values()):
        raise UsageError(f"{path}: is a folder, and --columns and --worksheet are for a table")
    if (path / MARKER).is_file():
        return read_prepared(path)
    if benchmark := read_benchmark(path, settings):
        benchmark.fold = settings.fold if benchmark.benchmark in _WITH_FOLDS else None
        return benchmark
    folders = read_folders(path)
    if (lists := lists_in(path)) and not any(sample.split for sample in folders.samples):
        return named(read_lists(lists, settings), settings, path)
    return folders


def _in_memory(data: Any, settings: DataSettings) -> Dataset:
    source, numbers = clip_dataset_behind(data)
    if source:
        return source.listing(numbers)
    return read_items(data, settings) if holds_clips(data) else dataset_from_rows(data, settings)


def _keep_listed(dataset: Dataset, class_file: Path) -> None:
    dataset.classes = read_class_file(class_file)
    listed = {class_key(name) for name in dataset.classes}
    kept = [(s, tuple(label for label in s.labels if class_key(label) in listed)) for s in dataset.samples]
    if dataset.samples and not any(labels for _, labels in kept):
        found = sorted({label for sample in dataset.samples for label in sample.labels})
        raise KinemaError(f"{class_file}: names none of the data's classes ({some(found)})")
    dataset.samples = [s._replace(labels=labels) for s, labels in kept if labels or not s.labels]


def _add_groups(dataset: Dataset, group_by: str | None) -> None:
    """Gives samples their groups from their paths, and each group one spelling."""
    pattern = re.compile(group_by) if group_by else _UCF101_GROUP
    spellings: dict[str, str] = {}
    missed, matched = [], False
    for number, sample in enumerate(dataset.samples):
        group = sample.group
        if group_by or (not group and "_g" in sample.path):
            name = dataset.relative(sample.path) if group_by else os.path.basename(sample.path)
            if match := pattern.search(name):
                group, matched = "/".join(filter(None, match.groups())) or match[0], True
            if group_by and not group:
                missed.append(name)
        if group and (group := spellings.setdefault(class_key(group), group)) != sample.group:
            dataset.samples[number] = sample._replace(group=group)
    if group_by and not matched:
        example = dataset.relative(dataset.samples[0].path)
        raise UsageError(f"group_by = {group_by!r} matches no path; they look like {example}")
    if missed:
        raise UsageError(
            f"group_by = {group_by!r} does not match these paths, which could then fall on either side of "
            f"the split: {some(dict.fromkeys(missed))}"
        )


def _unify_classes(dataset: Dataset) -> None:
    """Gives each class one spelling, its most common, and merges rows that name the same clip."""
    spellings = Counter(label for sample in dataset.samples for label in sample.labels)
    chosen = {class_key(name): name for name in dataset.classes}
    listed = len(chosen)
    for name, _ in spellings.most_common():
        chosen.setdefault(class_key(name), name)
    names = list(chosen.values())
    dataset.classes = names[:listed] + natsorted(names[listed:], key=class_key)
    clips: dict[tuple[object, ...], Sample] = {}
    for sample in dataset.samples:
        earlier = clips.get(key := (sample.path, sample.start, sample.end, sample.split))
        labels = (earlier.labels if earlier else ()) + tuple(
            chosen[class_key(name)] for name in sample.labels
        )
        labels = tuple(dict.fromkeys(labels))
        clips[key] = sample if labels == sample.labels else sample._replace(labels=labels)
    dataset.samples = list(clips.values())
