"""TSM's and MMAction2's list files: `video label...` or `folder [offset] frames label...`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from kinema.annotations.cells import read_lines
from kinema.annotations.columns import names_a_video
from kinema.annotations.events import split_named
from kinema.config.data import ColumnSettings, DataSettings
from kinema.datasets.frames import Clocks, FrameTimes
from kinema.datasets.locate import locate, resolved
from kinema.datasets.sample import Dataset, Sample
from kinema.errors import KinemaError, UsageError, some
from kinema.video.names import listing


def lists_in(folder: Path) -> dict[Path, str | None]:
    """Returns the list files whose names tell their split, such as train_videofolder.txt."""
    lists: dict[Path, str | None] = {}
    for name in listing(str(folder))[1]:
        splits = {split_named(word.removesuffix("list")) for word in re.findall("[a-z]+", name.lower())} - {
            None
        }
        if name.lower().endswith(".txt") and len(splits) == 1:
            _, first = next(read_lines(folder / name), (0, ""))
            if first and _name_and_numbers(first)[1]:
                lists[folder / name] = splits.pop()
    if len(set(lists.values())) < len(lists):
        raise KinemaError(
            f"{folder}: several lists for one split ({some(path.name for path in lists)}); keep one"
        )
    return lists


def read_lists(lists: Mapping[Path, str | None], settings: DataSettings) -> Dataset:
    """Reads list files, each of which holds the split that `lists` gives it."""
    if settings.columns != ColumnSettings():
        raise UsageError(f"{next(iter(lists))}: is no table, so the settings under columns do not apply")
    root = os.path.normpath(settings.root or next(iter(lists)).parent)
    entries = []
    for path, split in lists.items():
        for number, line in read_lines(path):
            if (entry := _entry(line, root, settings.multi_label)) is None:
                raise KinemaError(
                    f"{path}, line {number}: expected a header with the columns video and label, or list "
                    f"lines such as `a.mp4 3` or `folder 45 3`, not {line[:60]!r}; a table's columns can be "
                    "named with --columns.video and --columns.label"
                )
            entries.append((*entry, split))
    moved = locate((entry[0] for entry in entries), root, search=True) if settings.root else {}
    dataset, clocks = Dataset(root, []), Clocks(settings.fps)
    for listed, labels, frames, split in entries:
        video = moved.get(listed, listed)
        start, end = (None, None) if frames is None else _span(frames, clocks.of(video))
        dataset.samples.append(Sample(video, labels, split, None, start, end))
    return dataset


def _span(frames: range, clock: FrameTimes) -> tuple[float, float]:
    """Frame counts are often one or two too high, and then mean all frames to the last."""
    count = len(clock.edges) - 1
    stop = min(frames.stop, count) if frames.start < count else frames.stop
    return clock.of_frame(frames.start), clock.of_frame(stop)


def _entry(line: str, root: str, multi_label: bool) -> tuple[str, tuple[str, ...], range | None] | None:
    """Returns a line's path, its labels, and the frames that it covers if it counts them."""
    name, numbers = _name_and_numbers(line)
    if not numbers:
        return None
    if names_a_video(name):
        return resolved(root, name), tuple(numbers), None
    while len(numbers) > 2 and os.path.isdir(resolved(root, f"{name} {numbers[0]}")):  # as in "take 2"
        name = f"{name} {numbers.pop(0)}"
    path = resolved(root, name)
    if len(numbers) == 1:
        return (path, tuple(numbers), None) if os.path.exists(path) else None
    offset = int(numbers.pop(0)) if len(numbers) == 3 and not multi_label else 0
    return path, tuple(numbers[1:]), range(offset, offset + int(numbers[0]))


def _name_and_numbers(line: str) -> tuple[str, list[str]]:
    words = line.split()
    first = len(words)
    while first > 1 and words[first - 1].isdecimal() and len(words[first - 1]) < 19:
        first -= 1
    name = words[0] if first == 1 else line.rsplit(None, len(words) - first)[0]
    return name.strip('"'), words[first:]
