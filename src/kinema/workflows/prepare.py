"""`kinema prepare`: a copy of a data set as small, quickly seekable MP4 files and one table."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import Any

from kinema import machine
from kinema.config.data import DataSettings
from kinema.config.keywords import takes_settings
from kinema.datasets import read_dataset
from kinema.datasets.prepared import MARKER, TABLE, write_prepared
from kinema.datasets.sample import Dataset, Sample
from kinema.datasets.selection import Selection, open_samples, warn_each
from kinema.datasets.tables import read_own_table
from kinema.errors import KinemaError, UnreadableVideo, UsageError
from kinema.evaluation.metrics import with_reasons
from kinema.files import PARTIAL, PathLike, read_text
from kinema.outputs import Output, OutputExists, output_path
from kinema.progress import log, track
from kinema.report.results import Prepared
from kinema.video import Video
from kinema.video.index import ORIGIN_TAG
from kinema.video.picture import Size
from kinema.video.writer import write_video

# Any frame is at most two steps from a key frame, and none waits for a later one.
_X264 = {"g": "3", "bf": "0", "crf": "21", "tune": "fastdecode"}
_TRIAL_VIDEOS, _TRIAL_FRAMES = 8, 24


@takes_settings(DataSettings)
def prepare(
    data: PathLike, out: PathLike, *, short_side: int = 256, overwrite: bool = False, **given: Any
) -> Prepared:
    """Writes the copy. Run again, it makes only what is lacking or has changed. Videos are never enlarged."""
    if not 16 <= short_side <= 2160:
        raise UsageError(f"short_side = {short_side}: choose from 16 to 2160")
    folder, dataset = output_path(out, data), read_dataset(data, DataSettings.parse(given))
    _check_apart(folder, dataset, overwrite)
    targets = _targets(dataset, folder)
    selection = open_samples(dataset, dataset.samples, "index")
    videos, rates = selection.audit.videos, {sample.path: sample.fps for sample in selection.samples}
    copies = {s: s._replace(path=str(targets[s.path]), fps=None) for s in selection.samples}
    harmless = _only_adds(folder, dataset, selection, copies)
    table = Output(folder / TABLE, "prepare", [data, dataset.fold], overwrite or harmless)

    def is_done(path: str) -> bool:
        try:
            copy = Video(targets[path])
        except UnreadableVideo:
            return False
        original = videos[path]
        same_picture = (copy.index.digest, copy.size) == (original.digest, _scaled(original.size, short_side))
        return same_picture and abs(copy.duration - original.duration) < 2 / original.fps

    waiting = [path for path in videos if not is_done(path)]
    if not (folder / MARKER).exists():
        write_prepared(folder, dataset, None)
    for leftover in folder.rglob(f".*{PARTIAL}*"):
        leftover.unlink()
    pixels = sum(
        videos[p].duration * videos[p].fps * _area(_scaled(videos[p].size, short_side)) for p in waiting
    )
    needed, free = (
        round(pixels * _bytes_a_pixel({path: rates[path] for path in waiting}, folder, short_side)),
        shutil.disk_usage(folder).free,
    )
    log.info(
        f"{len(waiting)} of {len(videos)} videos to make; they need about {needed / 1e6:,.1f} MB of disk"
    )
    if needed > free:
        raise KinemaError(f"{folder}: only {free / 1e6:,.0f} MB are free; make room or lower --short-side")

    def convert(path: str) -> str | None:
        try:
            _convert(Video(path, rates[path]), targets[path], short_side)
        except UnreadableVideo as error:
            return error.reason
        return None

    reasons = track(machine.parallel_map(convert, waiting, machine.cores()), "Preparing", len(waiting))
    failed = {path: reason for path, reason in zip(waiting, reasons, strict=True) if reason}
    warn_each([f"skipped {path}: {reason}" for path, reason in failed.items()])
    with table.writing():
        write_prepared(folder, dataset, [copy for s, copy in copies.items() if s.path not in failed])
    return Prepared(
        {
            "out": str(folder),
            "videos": len(videos) - len(failed),
            "made": len(waiting) - len(failed),
            "estimated_bytes": needed,
            "bytes": sum(targets[path].stat().st_size for path in videos if path not in failed),
            "unreadable": with_reasons(selection.unreadable() | failed),
        }
    )


def _only_adds(folder: Path, dataset: Dataset, selection: Selection, copies: dict[Sample, Sample]) -> bool:
    """Tells whether every row of the folder's table will stand in the new one, for the same footage."""
    if not (folder / TABLE).is_file():
        return False
    digests = {copy: selection.audit.videos[sample.path].digest for sample, copy in copies.items()}
    try:
        rows = read_own_table(folder / TABLE, str(folder), dataset.classes)
        return Dataset(str(folder), rows).table() == read_text(folder / TABLE) and all(
            row in digests and (not os.path.exists(row.path) or Video(row.path).index.digest == digests[row])
            for row in rows
        )
    except KinemaError:
        return False


def _check_apart(folder: Path, dataset: Dataset, overwrite: bool) -> None:
    place = folder.resolve()
    if folder.exists() and not folder.is_dir():
        raise KinemaError(f"{folder}: is a file; give a new folder")
    if folder.exists() and not (overwrite or (folder / MARKER).is_file()) and any(folder.iterdir()):
        raise OutputExists(f"{folder}: is not empty; choose a new folder, or add --overwrite")
    homes = {Path(home).resolve() for home in {os.path.dirname(sample.path) for sample in dataset.samples}}
    if any(home.is_relative_to(place) for home in homes) or (
        dataset.from_folders and place.is_relative_to(Path(dataset.root).resolve())
    ):
        raise KinemaError(f"{folder}: overlaps the originals in {dataset.root}; choose a folder beside them")


def _targets(dataset: Dataset, folder: Path) -> dict[str, Path]:
    """The originals' own relative names, so that a split that follows from names stays the same."""
    targets: dict[str, Path] = {}
    taken = set()
    for path in dict.fromkeys(sample.path for sample in dataset.samples):
        name = Path(dataset.relative(path) + ("" if path.endswith(".mp4") else ".mp4"))
        if name.is_absolute() or ".." in name.parts or name in taken or not str(name).isprintable():
            name = Path("elsewhere", hashlib.sha1(os.fsencode(path)).hexdigest()[:12] + ".mp4")
        taken.add(name)
        targets[path] = folder / name
    return targets


def _area(size: Size) -> int:
    return size[0] * size[1]


def _scaled(size: Size, short_side: int) -> Size:
    height, width = (max(2, 2 * round(side * min(1, short_side / min(size)) / 2)) for side in size)
    return height, width


def _convert(video: Video, target: Path, short_side: int, count: int | None = None) -> None:
    numbers = range(len(video))[:count]
    frames = zip(video.times.tolist(), video.stream(numbers, _scaled(video.size, short_side)), strict=False)
    last_shown = video.duration - video.times[-1]
    write_video(target, frames, 1 / last_shown, options=_X264, comment=ORIGIN_TAG + video.index.digest)


def _bytes_a_pixel(rates: dict[str, float | None], folder: Path, short_side: int) -> float:
    """Estimates the size of the copies by encoding the beginnings of a few of the videos."""
    trial, size, pixels = folder / f".trial{PARTIAL}.mp4", 0, 0
    for path in list(rates)[:: len(rates) // _TRIAL_VIDEOS + 1]:
        try:
            _convert(video := Video(path, rates[path]), trial, short_side, _TRIAL_FRAMES)
        except UnreadableVideo:
            continue
        size += trial.stat().st_size
        pixels += min(len(video), _TRIAL_FRAMES) * _area(_scaled(video.size, short_side))
        trial.unlink()
    return size / max(1, pixels)
