"""Finding the footage that videos share, from their fingerprints."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from kinema.video.fingerprint import Fingerprint


class Match(NamedTuple):
    """Footage that two videos share. Times are seconds on each video's own clock, and linear in between."""

    query: int
    reference: int
    query_start: float
    query_end: float
    reference_start: float
    reference_end: float


def find_matches(
    queries: Sequence[Fingerprint], references: Sequence[Fingerprint] | None = None
) -> Iterator[Match]:
    """Yields the footage that queries share with references or, without references, with each other."""
    others = queries if references is None else references
    buckets = defaultdict(list)
    for number, other in enumerate(others):
        for key in _keys(other):
            buckets[key].append(number)
    for number, query in enumerate(queries):
        for candidate in sorted({found for key in _keys(query) for found in buckets.get(key, ())}):
            other = others[candidate]
            if (references is not None or number < candidate) and _same(query, other):
                yield Match(number, candidate, 0, query.duration, 0, other.duration)


def _keys(fingerprint: Fingerprint) -> list[object]:
    signs = (fingerprint.signal().mean(0) > 0).tobytes()
    return [fingerprint.digest, (0, signs[:6], fingerprint.samples), (1, signs[6:], fingerprint.samples)]


def _same(one: Fingerprint, other: Fingerprint) -> bool:
    if one.digest == other.digest:
        return True
    first, second = (signal[2:] - signal[:-2] for signal in (one.signal(), other.signal()))
    return bool(np.square(first - second).sum() < 0.08 * (np.square(first) + np.square(second)).sum())
