"""Finding the footage that videos share, from their fingerprints."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinema.video.fingerprint import Fingerprint
from kinema.video.matching_align import Alignment, Track, align
from kinema.video.matching_search import candidates

_MOST_RIVALS = 8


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
    """Yields the footage that queries share with references or, without references, with each other.

    Among the queries themselves, a pair comes with its lower number as `query`. A pair has several matches
    if it shares several pieces of footage. Videos with equal digests always match whole.
    """
    yield from _identical(queries, references)
    query_numbers = _distinct(queries)
    reference_numbers = query_numbers if references is None else _distinct(references)
    if not query_numbers or not reference_numbers:
        return
    ones = list(query_numbers)
    others = ones if references is None else list(reference_numbers)
    for one, other, alignment in _alignments(ones, others):
        for query, reference in product(query_numbers[one], reference_numbers[other]):
            if references is None and query > reference:
                yield Match(reference, query, *alignment.swapped()[:4])
            else:
                yield Match(query, reference, *alignment[:4])


def _identical(queries: Sequence[Fingerprint], references: Sequence[Fingerprint] | None) -> Iterator[Match]:
    others = queries if references is None else references
    by_digest = defaultdict(list)
    for number, other in enumerate(others):
        by_digest[other.digest].append(number)
    if references is None:
        pairs = (pair for numbers in by_digest.values() for pair in combinations(numbers, 2))
    else:
        pairs = ((query, n) for query, one in enumerate(queries) for n in by_digest.get(one.digest, ()))
    for query, reference in pairs:
        yield Match(query, reference, 0.0, queries[query].duration, 0.0, others[reference].duration)


def _distinct(fingerprints: Sequence[Fingerprint]) -> dict[Fingerprint, list[int]]:
    """Returns each different fingerprint with the numbers under which it occurs."""
    numbers = defaultdict(list)
    for number, fingerprint in enumerate(fingerprints):
        numbers[fingerprint].append(number)
    return numbers


def _alignments(
    queries: list[Fingerprint], references: list[Fingerprint]
) -> Iterator[tuple[Fingerprint, Fingerprint, Alignment]]:
    """Yields the footage shared by videos whose digests differ."""
    found = _both_ways(queries, references)
    if not len(found):
        return
    query, reference = found["query"]["video"], found["reference"]["video"]
    # Taking the longer video's pairs together decodes a recording of hours once, not once for each clip.
    lengths = [np.array([one.samples for one in side]) for side in (queries, references)]
    longer = np.where(lengths[0][query] >= lengths[1][reference], query, ~reference)
    order = np.lexsort((-found["votes"], reference, query, longer))
    ends = np.flatnonzero(np.diff(query[order]) | np.diff(reference[order])) + 1
    track = lru_cache(16)(Track.of)
    for start, stop in zip(np.append(0, ends), np.append(ends, len(order)), strict=True):
        one, other = queries[query[order[start]]], references[reference[order[start]]]
        if one.digest != other.digest:
            for alignment in _verified(track(one), track(other), found[order[start:stop]]):
                yield one, other, alignment


def _both_ways(queries: list[Fingerprint], references: list[Fingerprint]) -> NDArray:
    """Returns the candidates, also those that are found only by probing with a reference."""
    found = candidates(queries, references)
    if queries is references:
        _swap(found, found["query"]["video"] > found["reference"]["video"])
    elif untimed := [number for number, one in enumerate(references) if not one.timed]:
        # Only a probe allows for a wrong clock.
        more = candidates([references[number] for number in untimed], queries)
        more["query"]["video"] = np.take(untimed, more["query"]["video"])
        _swap(more, np.ones(len(more), bool))
        found = np.concatenate([found, more])
    return found


def _swap(found: NDArray, where: NDArray[np.bool_]) -> None:
    found["query"][where], found["reference"][where] = found["reference"][where], found["query"][where]


def _verified(one: Track, other: Track, proposed: NDArray) -> list[Alignment]:
    """Tries one pair's candidates in turn, and keeps the best alignment of each piece of shared footage."""
    found: list[Alignment] = []
    rivals = 0
    for (_, time, seconds), (_, other_time, other_seconds), _ in proposed.tolist():
        slack = other_seconds / 4
        around = [k for k in found if k.start <= time <= k.end and k.other_start <= other_time <= k.other_end]
        if around:
            # Periodic motion also fits a period off, so a known match may not be the best one.
            expected = (np.interp(time, known[:2], known[2:4]) for known in around)
            if rivals == _MOST_RIVALS or any(abs(other_time - place) <= slack for place in expected):
                continue
            rivals += 1
        if new := align(one, other, time, other_time, other_seconds / seconds, slack):
            same = [known for known in found if _same_footage(known, new)]
            if all(new.merit > known.merit for known in same):
                found = [known for known in found if known not in same] + [new]
    return sorted(found)


def _same_footage(one: Alignment, other: Alignment) -> bool:
    """Tells whether, in both videos, more than half of the shorter alignment lies within the longer."""
    return all(
        min(a.end, b.end) - max(a.start, b.start) > min(a.end - a.start, b.end - b.start) / 2
        for a, b in ((one, other), (one.swapped(), other.swapped()))
    )
