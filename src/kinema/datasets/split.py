"""Cutting samples into stratified folds that keep related clips together."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from kinema.config.data import DataSettings
from kinema.datasets.audit import Audit
from kinema.datasets.sample import Sample
from kinema.errors import UsageError
from kinema.suffixes import stem


def with_val(audit: Audit, settings: DataSettings) -> list[Sample]:
    """Returns the readable samples, with one fold of all but the test split as val and the rest as train."""
    fold = (settings.cv_fold or 1) - 1
    if fold >= settings.cv_folds:
        raise UsageError(f"cv_fold = {settings.cv_fold}: there are {settings.cv_folds} folds (--cv-folds)")
    pool = [sample for sample in audit.readable if sample.split != "test"]
    folds = folds_of(audit, pool, settings.cv_folds, related_in(audit, pool))
    pool = [s._replace(split="val" if own == fold else "train") for s, own in zip(pool, folds, strict=True)]
    return pool + [sample for sample in audit.readable if sample.split == "test"]


def folds_of(audit: Audit, samples: Sequence[Sample], folds: int, sets: list[list[int]]) -> list[int]:
    """Returns each sample's fold, keeping each of the sets together."""
    names = [stem(audit.dataset.relative(sample.path)) + sample.span for sample in samples]  # as if prepared
    return assign_folds(samples, names, sets, folds)


def related_in(audit: Audit, samples: Sequence[Sample]) -> list[list[int]]:
    """Returns the samples' numbers, in sets that are joined by a group, a recording or its copies."""
    links: list[tuple[Hashable, Hashable]] = [
        (("digest", one), ("digest", other)) for one, other in audit.copies.linked()
    ]
    for path, video in audit.videos.items():
        # A folder of frames beside the video of the same name was extracted from it.
        links += [(path, ("digest", video.digest)), (path, ("name", stem(path)))]
    return related(samples, links)


def related(samples: Sequence[Sample], links: Iterable[tuple[Hashable, Hashable]] = ()) -> list[list[int]]:
    """Returns the samples' numbers, in sets that are joined by a path, a group or links between paths."""
    from scipy.cluster.hierarchy import DisjointSet

    joined = DisjointSet(sample.path for sample in samples)
    for one, other in [*links, *((s.path, ("group", s.group)) for s in samples if s.group)]:
        joined.add(one)
        joined.add(other)
        joined.merge(one, other)
    sets = defaultdict(list)
    for number, sample in enumerate(samples):
        sets[joined[sample.path]].append(number)
    return list(sets.values())


def assign_folds(
    samples: Sequence[Sample], names: Sequence[str], sets: list[list[int]], folds: int
) -> list[int]:
    """Returns each sample's fold, from 0. It follows from the names, never from a seed or their order.

    Large sets go first, each to the fold that lacks its classes most. A class that lies in one set
    alone cannot be both learnt and scored: that set is in no fold (-1) and always trains.
    """
    contents = [
        Counter(label for number in members for label in samples[number].labels or ("",)) for members in sets
    ]
    totals: Counter[str] = Counter()
    homes: Counter[str] = Counter()
    for content in contents:
        totals.update(content)
        homes.update(content.keys())
    filled = {label: np.zeros(folds) for label in totals}
    assigned = [-1] * len(samples)

    def order(index: int) -> tuple[int, bytes]:
        return -len(sets[index]), hashlib.sha1(
            ascii(min(names[number] for number in sets[index])).encode()
        ).digest()

    for index in sorted(range(len(sets)), key=order):
        content = contents[index]
        if all(homes[label] > 1 for label in content):
            crowding = np.sum([filled[label] * n / totals[label] ** 2 for label, n in content.items()], 0)
            # Ties go to the last fold first and then to the first, the default val: the largest set trains.
            fold = min(range(folds), key=lambda fold: (round(crowding[fold], 12), (fold + 1) % folds))
            for label, count in content.items():
                filled[label][fold] += count
            for number in sets[index]:
                assigned[number] = fold
    return assigned
