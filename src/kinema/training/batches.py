"""Training batches. Each is a function of the seed, the epoch and its place, whoever reads it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kinema.config.resolved import BatchSettings
from kinema.datasets import Sample
from kinema.errors import UnreadableVideo, UsageError, unknown
from kinema.names import class_key
from kinema.preprocess.reader import ClipReader, stack_clips
from kinema.runtime import Runtime
from kinema.training.clips import training_clips

_ORDER, _CLIP = 0, 1  # keep the random streams apart


class Batch(NamedTuple):
    """This is one process's shard of a step's batch."""

    clips: Tensor
    targets: Tensor
    """(B, classes), 1 at each label."""
    weights: Tensor
    """In the loss; 0 where the video could not be read."""
    rows: slice
    """Where these clips lie in the whole batch."""
    unreadable: dict[str, str]


class _Item(NamedTuple):
    clips: list[Tensor]
    labels: list[list[int]]
    weight: float


def visits_an_epoch(pieces: int) -> int:
    """A long clip shows more than a short one, though much of it alike, so its visits grow with the root."""
    return round(pieces**0.5) if pieces > 2 else 1


class TrainingBatches:
    def __init__(
        self,
        samples: Sequence[Sample],
        classes: Sequence[str],
        reader: ClipReader,
        settings: BatchSettings,
        runtime: Runtime,
        pieces: Sequence[int] | None = None,
    ) -> None:
        """`pieces` says for each sample how many clips of the usual length it holds, if it is long."""
        pieces = pieces or [1] * len(samples)
        visits = [visits_an_epoch(count) for count in pieces]
        samples = [sample for sample, count in zip(samples, visits, strict=True) for _ in range(count)]
        self._pieces = np.repeat(pieces, visits)
        self.samples, self.classes, self.reader, self.settings, self.runtime = (
            samples,
            classes,
            reader,
            settings,
            runtime,
        )
        self.steps = -(-len(samples) // settings.batch_size)
        self._numbers = {name: number for number, name in enumerate(classes)}
        self._mirrored = flipped_classes(classes, settings.augment.flip_pairs)
        counts = Counter(label for sample in samples for label in sample.labels or ("",))
        rarity = np.array(
            [np.mean([1 / counts[label] for label in sample.labels or ("",)]) for sample in samples]
        )
        self._rarity = rarity / rarity.mean()
        # A long clip is visited more often, but must not drown the classes whose clips are short.
        dilution = 1 / np.repeat(visits, visits) if settings.balance == "none" else np.ones(len(samples))
        self._weights = self._rarity if settings.balance == "weights" else dilution / dilution.mean()
        self._first, self._stop = (
            settings.batch_size * rank // runtime.processes for rank in (runtime.rank, runtime.rank + 1)
        )

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Batch]:
        order, size, shard = self._order(epoch), self.settings.batch_size, self._stop - self._first
        places = (
            step * size + row
            for step in range(first_step, self.steps)
            for row in range(self._first, self._stop)
        )

        def read(place: int) -> _Item | tuple[str, str]:
            return self._item(order[place], np.random.default_rng([self.settings.seed, _CLIP, epoch, place]))

        items = self.runtime.map(read, places, shard)
        while outcomes := list(islice(items, shard)):
            yield self._batch(outcomes)

    def _order(self, epoch: int) -> np.ndarray:
        """Every video once; the last batch is filled up with the first of them, so all are full."""
        rng = np.random.default_rng([self.settings.seed, _ORDER, epoch])
        count = self.steps * self.settings.batch_size
        if self.settings.balance == "sampling":
            return rng.choice(len(self.samples), count, p=self._rarity / self._rarity.sum())
        return np.resize(rng.permutation(len(self.samples)), count)

    def _item(self, number: int, rng: np.random.Generator) -> _Item | tuple[str, str]:
        sample, settings = self.samples[number], self.settings
        try:
            clips = training_clips(
                self.reader, sample, settings.augment, rng, settings.epochs, int(self._pieces[number])
            )
        except UnreadableVideo as error:
            return sample.name, error.reason
        own = [self._numbers[label] for label in sample.labels]
        own = own if settings.multi_label else [own[rng.integers(len(own))]]
        labels = [own] * len(clips)
        for copy, clip in enumerate(clips):
            if (settings.augment.flip or settings.augment.flip_pairs) and rng.random() < 0.5:
                clips[copy], labels[copy] = clip.flip(-1), [self._mirrored.get(label, label) for label in own]
        return _Item(clips, labels, self._weights[number])

    def _batch(self, outcomes: list[_Item | tuple[str, str]]) -> Batch:
        repeats = self.settings.augment.repeats
        # An unreadable video's place counts for nothing. A neighbour's pixels fill it, since black
        # would disturb batch norm and mixing.
        filler = next((item for item in outcomes if isinstance(item, _Item)), None)
        if filler is None:
            clip = self.reader.settings
            shape = clip.frames * clip.segment, 3, clip.size, clip.size
            filler = _Item([torch.zeros(shape, dtype=torch.uint8)] * repeats, [[0]] * repeats, 0)
        items = [item if isinstance(item, _Item) else filler._replace(weight=0) for item in outcomes]
        targets = np.zeros((len(items) * repeats, len(self.classes)), np.float32)
        for row, labels in enumerate(labels for item in items for labels in item.labels):
            targets[row, labels] = 1
        weights = np.repeat([item.weight for item in items], repeats).astype(np.float32)
        arrays = (stack_clips([clip.numpy() for item in items for clip in item.clips]), targets, weights)
        clips, *rest = (self.runtime.to_device(torch.from_numpy(array)) for array in arrays)
        unreadable = dict(item for item in outcomes if not isinstance(item, _Item))
        return Batch(clips, rest[0], rest[1], slice(self._first * repeats, self._stop * repeats), unreadable)


def flipped_classes(classes: Sequence[str], pairs: Sequence[str]) -> dict[int, int]:
    """Maps the number of each class that a flip changes to the number of what it becomes."""
    numbers = {class_key(name): number for number, name in enumerate(classes)}
    swaps: dict[int, int] = {}
    for pair in pairs:
        names = pair.split(":")
        if len(names) != 2:
            raise UsageError(f"augment.flip_pairs: write {pair!r} as two classes, such as left:right")
        for name in names:
            if class_key(name) not in numbers:
                raise unknown("class in augment.flip_pairs", name, classes)
        one, other = (numbers[class_key(name)] for name in names)
        swaps |= {one: other, other: one}
    return swaps
