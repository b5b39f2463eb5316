"""The clips that a run trains and is scored on: chosen afresh, or found again for resuming."""

import hashlib
from collections import defaultdict
from pathlib import Path
from typing import Any

from kinema.config.data import DataSettings
from kinema.config.settings import Settings
from kinema.datasets import Sample, read_dataset
from kinema.datasets.audit import Depth
from kinema.datasets.sample import held_out_split
from kinema.datasets.seen import SeenFootage, clip_hash
from kinema.datasets.selection import Selection, official_protocol, open_samples
from kinema.errors import KinemaError
from kinema.runs.folder import RunFolder
from kinema.runs.metadata import metadata_of, weights_file
from kinema.sharding import ONE_PROCESS, ProcessGroup
from kinema.workflows.held_out import seen_by


class DataChanged(KinemaError):
    """A run cannot be resumed, as its data is no longer what it was."""


def parent_files(settings: Settings) -> list[Path]:
    """Lists the files of the runs and checkpoints that a new run takes weights from."""
    named = [settings.transfer.run, None if settings.init in ("pretrained", "none") else settings.init]
    return [weights_file(Path(name)) for name in named if name]


def inherited_footage(settings: Settings) -> SeenFootage:
    """Returns the footage that the starting weights have seen."""
    parents = ((metadata_of(file), file) for file in parent_files(settings))
    return SeenFootage.inherited(seen_by(metadata, file) for metadata, file in parents if metadata)


def seen_in_training(selection: Selection, settings: Settings, inherited: SeenFootage) -> SeenFootage:
    """Returns the footage that the trained model will have seen."""
    found, protocol = selection.audit, official_protocol(selection.dataset, settings)
    trained = found.footage(selection.of("train")).values()
    seen = inherited.with_more(
        trained if protocol else found.copies.with_faint_copies(trained), "training", protocol
    )
    if settings.keep == "best":
        return seen.with_more(found.footage(selection.of("val")).values(), "epoch")
    return seen


def signature(selection: Selection) -> str:
    """Returns a hash that changes with the clips, their order, labels and split, but not with their paths."""
    videos = selection.audit.videos
    listed = [(clip_hash(videos[s.path].digest, s), s.labels, s.split) for s in selection.samples]
    return hashlib.sha256(ascii((selection.dataset.classes, listed)).encode()).hexdigest()[:16]


def resumed_selection(
    data: Any, run: RunFolder, settings: Settings, depth: Depth, group: ProcessGroup = ONE_PROCESS
) -> Selection:
    """Finds the run's own clips in `data`, with the split that the run began with."""
    own = {name: value for name, value in DataSettings.part_of(settings) if name not in ("fold", "group_by")}
    dataset, videos = read_dataset(data, DataSettings(**own), settings.fold), run.read_videos()
    selection = open_samples(dataset, dataset.samples, depth, videos, group)
    changed = DataChanged(
        f"cannot resume {run.path}: the videos, labels or split of {dataset.root} are not those it began with"
    )
    keeps_split = held_out_split(dataset.samples) and not settings.cv_fold

    def key(digest: str, sample: Sample) -> tuple[object, ...]:
        return clip_hash(digest, sample), sample.labels, sample.split if keeps_split else None

    present = defaultdict(list)
    for sample in reversed(selection.samples):
        present[key(selection.audit.videos[sample.path].digest, sample)].append(sample)
    selection.samples = []
    for stored in run.read_split("", dataset.classes):
        alike = present[key(videos[stored.path].digest, stored)] if stored.path in videos else []
        if not alike:
            raise changed
        alike.sort(key=lambda sample: dataset.relative(sample.path) == stored.path)
        selection.samples.append(alike.pop()._replace(split=stored.split, group=stored.group))
    reasons, rest = run.read_left_out(), [sample for alike in present.values() for sample in alike]
    if run.read_config()["signature"] != signature(selection) or (
        reasons is not None and len(rest) > len(reasons)
    ):
        raise changed
    selection.left_out = {
        sample: (reasons or {}).get(dataset.relative(sample.name), "it was left out when the run began")
        for sample in rest
    }
    return selection
