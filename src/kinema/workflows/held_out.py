"""Finding the clips of a data set that a stored model may be scored on."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from kinema.annotations.events import SPLITS
from kinema.config.clip import ClipSettings
from kinema.config.data import DataSettings
from kinema.datasets import Dataset, read_dataset
from kinema.datasets.overlap import Footage, Recording
from kinema.datasets.seen import BEHIND_THE_WEIGHTS, SeenFootage, Use
from kinema.datasets.selection import Selection, for_scoring
from kinema.errors import KinemaError, UsageError, some
from kinema.names import class_key
from kinema.preprocess.frame_cache import FrameCache
from kinema.preprocess.reader import ClipReader
from kinema.runs.folder import RunFolder
from kinema.runs.metadata import ModelMetadata
from kinema.sharding import ONE_PROCESS, ProcessGroup


def held_out(
    metadata: ModelMetadata,
    file: Path,
    data: Any,
    split: str | None,
    settings: DataSettings,
    *,
    uses: Collection[Use] = BEHIND_THE_WEIGHTS,
    whole_recordings: bool = False,
    group: ProcessGroup = ONE_PROCESS,
) -> Selection:
    """Selects the clips that the model in `file` has not seen. Classes are matched by name."""
    if split not in (None, *SPLITS):
        raise UsageError(f"split = {split!r}: choose train, val or test")
    settings = settings.replace(
        multi_label=settings.multi_label or metadata.multi_label, fps=settings.fps or metadata.fps
    )
    dataset = read_dataset(data, settings, own_fold(metadata, file))
    known = set(map(class_key, metadata.classes))
    if not known & set(map(class_key, dataset.classes)):
        raise KinemaError(
            f"{dataset.root}: has none of the model's classes ({some(metadata.classes)}), "
            f"but {some(dataset.classes)}"
        )
    seen = seen_by(metadata, file)
    selection = for_scoring(dataset, split, seen, uses=uses, whole_recordings=whole_recordings, group=group)
    if not whole_recordings:
        foreign = {
            s: [label for label in s.labels if class_key(label) not in known] for s in selection.samples
        }
        selection.leave_out({s: f"the model has no class {own[0]!r}" for s, own in foreign.items() if own})
    return selection


def reader_for(dataset: Dataset, settings: ClipSettings, cache: FrameCache | None = None) -> ClipReader:
    """Returns the reader of a data set's clips, whether they are in files or in the user's own `Dataset`."""
    if dataset.items is None:
        return ClipReader(settings, cache)
    from kinema.training.items import ItemReader

    return ItemReader(settings, dataset.items)


def seen_by(metadata: ModelMetadata, file: Path) -> SeenFootage:
    """Returns the footage that a model has seen. A run folder of format 1 tells its intervals."""
    seen, run = SeenFootage.from_document(metadata.footage), RunFolder(file.parent)
    if not (seen.clip_hashes and run.split.is_file() and run.videos.is_file()):
        return seen
    videos = run.read_videos()
    footage = {
        sample: Footage(Recording(info.digest, info.duration), sample.start or 0, sample.end or info.duration)
        for sample in run.read_split("", metadata.classes)
        if sample.split == "train" and (info := videos.get(sample.path))
    }
    return seen.recognising(footage)


def own_fold(metadata: ModelMetadata, file: Path) -> int:
    """Format 1 has the fold only in the run's config."""
    run = RunFolder(file.parent)
    if metadata.fold is None and file == run.weights and run.config.is_file():
        return run.read_config()["settings"]["fold"]
    return metadata.fold or 1
