"""Videos that are stored as separate pictures: folders of frames and TIFF stacks."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from kinema.errors import UnreadableVideo
from kinema.video.clock import Clock
from kinema.video.failures import unreadable
from kinema.video.frame_names import read_frame_names
from kinema.video.index import FOLDER_FPS, Index, duration_of
from kinema.video.levels import measure_levels
from kinema.video.names import frame_names, listing, stacks_among
from kinema.video.picture import Display, Pixels, Size
from kinema.video.stills import deep_values, from_values, read_picture
from kinema.video.tiff import open_tiff

_FRAMES_WATCHED = 32


def revision_of(folder: str, names: Sequence[str]) -> str:
    """Hashes the sizes and times of change of evenly spread frames, so that a long folder costs no more."""
    states: list[object] = []
    prefix = os.path.join(folder, "")
    for name in (*names[: -1 : len(names) // _FRAMES_WATCHED + 1], names[-1]):
        try:
            found = os.stat(prefix + name)
            states.append((found.st_size, found.st_mtime_ns, found.st_ctime_ns))
        except OSError:
            states.append(None)
    return hashlib.sha1(repr(states).encode()).hexdigest()[:16]


def index_folder(path: str) -> Index:
    try:
        series = frame_names(listing(path)[1])
        if not series:
            raise UnreadableVideo(path, "the folder holds no numbered pictures")
        if stacks_among(path, series):
            raise UnreadableVideo(path, "the folder holds TIFF stacks, each of which is a video; give one")
        names, timestamps, in_seconds = read_frame_names(series)
        revision = revision_of(path, names)
        files = [Path(path, name) for name in names]
        digest = hashlib.sha1(repr([file.stat().st_size for file in files]).encode())
        for file in files[:: max(1, len(files) // 4)]:
            digest.update(file.read_bytes())
    except OSError as error:
        raise unreadable(path, str(error), error) from None
    levels = None
    if deep_values(str(files[0])) is not None:
        levels = measure_levels(values for file in files if (values := deep_values(str(file))) is not None)
    height, width, _ = read_picture(str(files[0]), None, levels).shape
    return Index(
        *_times(timestamps, in_seconds),
        height,
        width,
        "frames",
        digest.hexdigest()[:16],
        Display(levels=levels),
        None if in_seconds else FOLDER_FPS,
        pictures=names,
        revision=revision,
    )


def index_stack(path: str) -> Index:
    with open_tiff(path) as tiff:
        pages = tiff.frame_pages()
        seconds, first = tiff.frame_times(len(pages)), tiff.frame(pages[0].tolist())
        planes = map(tiff.page, pages.ravel().tolist())
        levels = None if first.dtype == np.uint8 else measure_levels(planes)
        with open(path, "rb") as file:
            digest = hashlib.file_digest(file, "sha1")
        return Index(
            *_times(seconds or list(range(len(pages))), bool(seconds)),
            first.shape[0],
            first.shape[1],
            "tiff",
            digest.hexdigest()[:16],
            Display(levels=levels),
            None if seconds else FOLDER_FPS,
            pages=pages,
        )


def _times(timestamps: Sequence[float], in_seconds: bool) -> tuple[NDArray[np.float64], float]:
    """The frames' times and the duration, from seconds or from frame numbers."""
    ticks_a_second = 1.0 if in_seconds else FOLDER_FPS
    interval = ticks_a_second / FOLDER_FPS
    ticks = Clock(1.0, interval).times(timestamps)
    return ticks / ticks_a_second, duration_of(ticks, interval) / ticks_a_second


def sequence_frames(path: str, index: Index, numbers: Sequence[int], size: Size) -> Iterator[Pixels]:
    levels = index.display.levels
    if index.pictures is not None:
        for number in numbers:
            yield read_picture(os.path.join(path, index.pictures[number]), size, levels)
    elif index.pages is not None:
        with open_tiff(path) as tiff:
            for number in numbers:
                yield from_values(tiff.frame(index.pages[number].tolist()), size, levels)
