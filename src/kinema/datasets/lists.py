"""TSM's and MMAction2's list files: `video label...` or `folder [offset] frames label...`."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from kinema.config.data import DataSettings
from kinema.datasets.sample import Dataset, Sample, split_named
from kinema.datasets.tables import resolved
from kinema.errors import KinemaError, some
from kinema.files import read_text
from kinema.video.index import FOLDER_FPS
from kinema.video.names import is_video_name, listing

_NUMBERS_AT_END = re.compile(r"(.*?)((?:[ \t]+\d+)+)")


def lists_in(folder: Path) -> dict[Path, str | None]:
    """The list files whose names tell their split, such as train_videofolder.txt."""
    lists: dict[Path, str | None] = {}
    for name in listing(str(folder))[1]:
        splits = {split_named(word.removesuffix("list")) for word in re.findall("[a-z]+", name.lower())} - {
            None
        }
        if name.lower().endswith(".txt") and len(splits) == 1:
            first = next((line for line in read_text(folder / name).splitlines() if line.strip()), "")
            if _NUMBERS_AT_END.fullmatch(first.strip()):
                lists[folder / name] = splits.pop()
    if len(set(lists.values())) < len(lists):
        raise KinemaError(
            f"{folder}: several lists for one split ({some(path.name for path in lists)}); keep one"
        )
    return lists


def read_lists(lists: Mapping[Path, str | None], settings: DataSettings) -> Dataset:
    dataset = Dataset(os.path.normpath(settings.root or next(iter(lists)).parent), [])
    for path, split in lists.items():
        for number, line in enumerate(read_text(path).splitlines(), 1):
            if not line.strip() or line.startswith("# "):
                continue
            sample = _sample(line.strip(), dataset.root, settings.multi_label)
            if sample is None:
                raise KinemaError(
                    f"{path}, line {number}: expected a header with the columns video "
                    "and label, or list lines "
                    f"such as `a.mp4 3` or `folder 45 3`, not {line.strip()[:60]!r}"
                )
            dataset.samples.append(sample._replace(split=split))
    return dataset


def _sample(line: str, root: str, multi_label: bool) -> Sample | None:
    match = _NUMBERS_AT_END.fullmatch(line)
    if not match:
        return None
    name, numbers = match[1].strip('"'), match[2].split()
    if is_video_name(name):
        return Sample(resolved(root, name), tuple(numbers))
    while len(numbers) > 2 and os.path.isdir(resolved(root, f"{name} {numbers[0]}")):  # as in "take 2"
        name = f"{name} {numbers.pop(0)}"
    if len(numbers) == 1:
        return Sample(resolved(root, name), tuple(numbers)) if os.path.exists(resolved(root, name)) else None
    offset = int(numbers.pop(0)) if len(numbers) == 3 and not multi_label else 0
    start, end = offset / FOLDER_FPS, (offset + int(numbers[0])) / FOLDER_FPS
    return Sample(resolved(root, name), tuple(numbers[1:]), start=start, end=end)
