"""Cuts overlapping spans into pieces, so that each piece has the labels of all that happens in it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from kinema.datasets.frames import Clocks
from kinema.datasets.sample import Sample


def share_labels(samples: list[Sample], clocks: Clocks) -> list[Sample]:
    """Spans that overlap none with other labels stay as they are, and in their order."""
    recordings = defaultdict(list)
    for number, sample in enumerate(samples):
        recordings[sample.path, sample.split].append(number)
    replaced: dict[int, list[Sample]] = {}
    for numbers in recordings.values():
        for cluster in _clusters(samples, numbers) if len(numbers) > 1 else ():
            spans = [samples[number] for number in cluster]
            if len({frozenset(s.labels) for s in spans}) > 1 and len({(s.start, s.end) for s in spans}) > 1:
                replaced |= {number: [] for number in cluster} | {min(cluster): list(_pieces(spans, clocks))}
    return [piece for number, sample in enumerate(samples) for piece in replaced.get(number, [sample])]


def _end(sample: Sample) -> float:
    return math.inf if sample.end is None else sample.end


def _clusters(samples: list[Sample], numbers: list[int]) -> Iterator[list[int]]:
    """Yields the sets of one recording's spans that are chained together by overlaps."""
    cluster: list[int] = []
    covered = 0.0
    for number in sorted(numbers, key=lambda number: samples[number].start or 0):
        if cluster and (samples[number].start or 0) >= covered:
            yield cluster
            cluster = []
        cluster.append(number)
        covered = max(covered, _end(samples[number]))
    yield cluster


def _pieces(spans: list[Sample], clocks: Clocks) -> Iterator[Sample]:
    changes: dict[float, Counter[str]] = defaultdict(Counter)
    for span in spans:
        changes[span.start or 0.0].update(span.labels)
        changes[_end(span)].subtract(span.labels)
    active: Counter[str] = Counter()
    pieces: list[Sample] = []
    for start, end in pairwise(sorted(changes)):
        active += changes[start]
        stop = None if end == math.inf else end
        if pieces and set(pieces[-1].labels) == active.keys():
            pieces[-1] = pieces[-1]._replace(end=stop)
        else:
            pieces.append(spans[0]._replace(labels=tuple(active), start=start, end=stop))
    # Another span may already have reached the end to which an open one runs.
    last = pieces[-1]
    if last.end is None and 0 < clocks.of(last.path).edges[-1] <= (last.start or 0) + 1e-4:
        pieces.pop()
    yield from pieces


def whole_events(samples: Iterable[Sample]) -> list[Sample]:
    """Joins the pieces of `share_labels` again, into one sample for each event of each label."""
    events: list[Sample] = []
    latest: dict[tuple[str, str], tuple[int, set[str]]] = {}
    for sample in sorted(samples, key=lambda sample: (sample.path, sample.start or 0)):
        if not sample.labels:
            events.append(sample)
        for label in sample.labels:
            number, beside = latest.get((sample.path, label), (-1, set()))
            # Neighbouring pieces never have the same labels, so spans that do were annotated apart.
            if beside and beside != set(sample.labels) and events[number].end == (sample.start or 0):
                events[number] = events[number]._replace(end=sample.end)
            else:
                number = len(events)
                events.append(sample._replace(labels=(label,)))
            latest[sample.path, label] = number, set(sample.labels)
    return events
