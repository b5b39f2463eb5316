"""Kinema's data as a PyTorch `Dataset`, for the user's own loop."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kinema.annotations.events import SPLITS
from kinema.augment.normalise import Normalise
from kinema.config.clip import ClipSettings, InputSettings
from kinema.config.data import DataSettings
from kinema.config.keywords import takes_settings
from kinema.config.training import AugmentSettings
from kinema.datasets import Dataset, read_dataset
from kinema.datasets.sample import held_out_split
from kinema.datasets.selection import for_training, open_samples
from kinema.errors import KinemaError, UsageError, some
from kinema.files import PathLike
from kinema.names import class_key
from kinema.preprocess.reader import ClipReader
from kinema.runs.metadata import metadata_of, weights_file
from kinema.training.batches import flipped_classes
from kinema.training.clips import training_clips


class DatasetSettings(InputSettings, DataSettings):
    pass


class ClipDataset(torch.utils.data.Dataset[tuple[Tensor, Any]]):
    """A map-style `Dataset` of normalised clips of shape (T, 3, H, W) and their labels.

    A label is the class's number in `classes`, or under `multi_label` a float row with 1 at each class.
    It holds no file open, so it works in a `DataLoader` with worker processes.
    """

    @takes_settings(DatasetSettings)
    def __init__(
        self,
        data: Any,
        split: str | None = None,
        *,
        frames: int | None = None,
        size: int | None = None,
        augment: bool | dict[str, Any] = False,
        like: PathLike | None = None,
        **settings: Any,
    ) -> None:
        """Lists the clips of one split of `data`: by default train, or all of data that has no split.

        Asked for train or val, data without a split is divided as `kinema.train` divides it.
        With `augment`, which may hold the `augment` settings, each visit draws new frames and a new crop
        from torch's random stream. `like` is a run whose preprocessing and classes are taken over.
        """
        given = DatasetSettings.dotted(settings)
        parent = metadata_of(weights_file(Path(like))) if like else None
        own = {name: given.pop(name) for name in InputSettings.model_fields if name in given}
        shape = {name: value for name, value in (("frames", frames), ("size", size)) if value is not None}
        self.settings = (parent.clip if parent else ClipSettings()).replace(**own, **shape)
        self.augment = AugmentSettings.parse({} if augment is True else augment) if augment else None
        if self.augment and (self.augment.mixup or self.augment.cutmix or self.augment.repeats > 1):
            raise UsageError("augment: mixup, cutmix and repeats act on batches, so they belong in your loop")
        data_settings = DataSettings.parse(given)
        self._listing = _listing(data, split, data_settings)
        self.samples, self.multi_label = self._listing.samples, data_settings.multi_label
        self.classes = parent.classes if parent else self._listing.classes
        self._numbers = {class_key(name): number for number, name in enumerate(self.classes)}
        if foreign := {
            name for s in self.samples for name in s.labels if class_key(name) not in self._numbers
        }:
            raise KinemaError(f"{like}: has no class {some(sorted(foreign))}")
        if not self.multi_label and (several := next((s for s in self.samples if len(s.labels) > 1), None)):
            raise UsageError(f"{several.name} has several labels; if so meant, give multi_label=True")
        self._flipped = flipped_classes(self.classes, self.augment.flip_pairs if self.augment else ())
        self._reader, self._normalise = ClipReader(self.settings), Normalise(self.settings)

    def __len__(self) -> int:
        return len(self.samples)

    def __repr__(self) -> str:
        return f"ClipDataset({len(self)} clips, classes: {some(self.classes)})"

    def __getitem__(self, index: int) -> tuple[Tensor, Any]:
        sample, augment = self.samples[index], self.augment
        labels = [self._numbers[class_key(name)] for name in sample.labels]
        if augment is None:
            clip = torch.from_numpy(self._reader.centre_view(sample))
        else:
            rng = np.random.default_rng(int(torch.randint(2**62, ())))
            (clip,) = training_clips(self._reader, sample, augment, rng)
            if (augment.flip or augment.flip_pairs) and rng.random() < 0.5:
                clip, labels = clip.flip(-1), [self._flipped.get(label, label) for label in labels]
        normalised = self._normalise(clip[None])[0].contiguous()
        if not self.multi_label:
            return normalised, labels[0]
        return normalised, torch.zeros(len(self.classes)).index_fill_(
            0, torch.tensor(labels, dtype=torch.long), 1
        )

    def listing(self, numbers: Sequence[int] | None = None) -> Dataset:
        """Returns the files behind these clips, which `train` and `evaluate` read in place of the tensors."""
        listing = copy.copy(self._listing)
        chosen = self.samples if numbers is None else [self.samples[number] for number in numbers]
        listing.samples, listing.benchmark = [sample._replace(split=None) for sample in chosen], None
        return listing


def _listing(data: Any, split: str | None, settings: DataSettings) -> Dataset:
    if split not in (None, *SPLITS):
        raise UsageError(f"split = {split!r}: choose train, val or test")
    dataset = read_dataset(data, settings)
    if dataset.items is not None:
        raise UsageError("ClipDataset takes a folder, a table or (path, label) pairs, and not decoded clips")
    has_split = held_out_split(dataset.samples) and not settings.cv_fold
    if split is None and not (has_split or settings.cv_fold):
        samples = open_samples(dataset, dataset.samples, "index").samples
    elif split in (None, "train") and has_split:
        samples = open_samples(dataset, dataset.of("train"), "index").samples
    else:
        samples = for_training(dataset, settings).of(split or "train")
    if not samples:
        raise KinemaError(f"{dataset.root}: there is no readable clip in its {split or 'train'} split")
    listing = copy.copy(dataset)
    listing.samples = samples
    return listing
