"""Which files are videos and frames, going by their names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from natsort import natsorted

VIDEO_SUFFIXES = frozenset({
    ".264", ".265", ".3g2", ".3gp", ".asf", ".avi", ".divx", ".dv", ".f4v", ".flv", ".gif", ".h264", ".h265",
    ".hevc", ".ivf", ".m2ts", ".m2v", ".m4v", ".mjpeg", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts",
    ".mxf", ".nut", ".ogv", ".qt", ".ts", ".vob", ".webm", ".wmv", ".y4m",
})  # fmt: skip
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
_SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
_OPTICAL_FLOW = re.compile(r"(flow_?)?[xy]_?\..*", re.IGNORECASE)


def is_video_name(name: str) -> bool:
    return name[name.rfind(".") :].lower() in VIDEO_SUFFIXES


def stem(name: str) -> str:
    """Less every suffix of a video."""
    while is_video_name(name):
        name = name.rpartition(".")[0]
    return name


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


def frame_names(files: Iterable[str]) -> list[str]:
    """The longest numbered series of pictures, in natural order; optical flow and stray pictures lose."""
    series = defaultdict(list)
    for name in files:
        if os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES and re.search(r"\d", name):
            series[re.sub(r"\d+", "", name).lower()].append(name)
    if not series:
        return []
    return natsorted(series[max(series, key=lambda stem: (not _OPTICAL_FLOW.match(stem), len(series[stem])))])


def find_videos(folder: str, *, may_be_frames: bool = True, _above: tuple[str, ...] = ()) -> Iterator[str]:
    """Video files and folders of frames at any depth. Links are followed, though not in circles."""
    if (real := os.path.realpath(folder)) in _above:
        return
    folders, files = listing(folder)
    found = [os.path.join(folder, name) for name in files if is_video_name(name)]
    for name in folders:
        found += find_videos(os.path.join(folder, name), _above=(*_above, real))
    if not found and may_be_frames and len(frame_names(files)) > 1:
        found = [folder]
    yield from found
