"""Which files and folders are videos, and which files are frames."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kinema.suffixes import is_tiff_name, is_video_name
from kinema.video.tiff import is_stack

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
_NUMBER = re.compile(r"\d+(?:\.\d+)*")
_OPTICAL_FLOW = re.compile(r"(flow_?)?[xy]_?\..*", re.IGNORECASE)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS


def listing(folder: str) -> tuple[list[str], list[str]]:
    """The names of a folder's visible folders and files, sorted."""
    folders: list[str] = []
    files: list[str] = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not is_hidden(entry.name):
                (folders if entry.is_dir() else files).append(entry.name)
    return sorted(folders), sorted(files)


def is_picture_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in IMAGE_SUFFIXES


def frame_names(files: Iterable[str]) -> list[str]:
    """The longest series of pictures whose names differ only in numbers. Optical flow comes last."""
    series = defaultdict(list)
    for name in files:
        if is_picture_name(name) and (pattern := _NUMBER.sub("", name)) != name:
            series[pattern.lower()].append(name)
    return series[
        max(series, key=lambda name: (not _OPTICAL_FLOW.match(name), len(series[name])), default="")
    ]


def stacks_among(folder: str, files: Iterable[str]) -> set[str]:
    """The names of the TIFF stacks. Of a long series of single pictures, only three files are opened."""
    tiffs = [name for name in files if is_tiff_name(name)]
    series = frame_names(tiffs)
    tried = series[:: max(1, (len(series) - 1) // 2)]
    if not any(is_stack(os.path.join(folder, name)) for name in tried):
        tiffs = list(set(tiffs) - set(series))
    return {name for name in tiffs if is_stack(os.path.join(folder, name))}


def find_videos(
    folder: str,
    *,
    may_be_frames: bool = True,
    passed_over: list[str] | None = None,
    _above: tuple[str, ...] = (),
) -> Iterator[str]:
    """Yields video files and folders of frames at any depth. Links are followed, though not in circles.

    The paths of all other files that are not hidden are added to `passed_over`.
    """
    if (real := os.path.realpath(folder)) in _above:
        return
    folders, files = listing(folder)
    used = stacks_among(folder, files).union(filter(is_video_name, files))
    found = [os.path.join(folder, name) for name in files if name in used]
    for name in folders:
        found += find_videos(os.path.join(folder, name), passed_over=passed_over, _above=(*_above, real))
    if not found and may_be_frames and len(frames := frame_names(files)) > 1:
        found, used = [folder], set(frames)
    if passed_over is not None:
        passed_over += [os.path.join(folder, name) for name in files if name not in used]
    yield from found
