"""Cutting samples into stratified folds that keep related clips together."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from kinema.datasets.sample import Sample


def related(samples: Sequence[Sample], copies: Iterable[tuple[Sample, Sample]] = ()) -> list[list[int]]:
    """The samples' numbers, in sets joined by a group, a recording or being copies."""
    leader: dict[Hashable, Hashable] = {}

    def find(key: Hashable) -> Hashable:
        while (above := leader.setdefault(key, key)) != key:
            leader[key], key = leader[above], above
        return key

    links = [(sample.path, ("group", sample.group)) for sample in samples if sample.group]
    for one, other in [*links, *((first.path, second.path) for first, second in copies)]:
        leader[find(one)] = find(other)
    sets = defaultdict(list)
    for number, sample in enumerate(samples):
        sets[find(sample.path)].append(number)
    return list(sets.values())


def assign_folds(
    samples: Sequence[Sample], names: Sequence[str], sets: list[list[int]], folds: int
) -> list[int]:
    """Each sample's fold, from 0. It follows from the names alone, never from a seed or the listing's order.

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
