"""Background clips from the unlabelled stretches of fully labelled recordings."""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from kinema.datasets.sample import Sample
from kinema.errors import UnreadableVideo, UsageError
from kinema.video import Video

# Recordings are mostly idle; beyond this many for each labelled span, more background only costs time.
MOST_PER_SPAN = 3


def background_samples(samples: list[Sample], label: str) -> list[Sample]:
    """Pieces of the gaps, about as long as the labelled spans, evenly spread over each recording."""
    lengths = [sample.end - (sample.start or 0) for sample in samples if sample.end is not None]
    if not lengths:
        raise UsageError("gaps needs a table with the columns start and end")
    length = statistics.median(lengths)
    recordings = defaultdict(list)
    for sample in samples:
        recordings[sample.path].append(sample)
    found = []
    for path, spans in recordings.items():
        try:
            pieces = list(_pieces(spans, Video(path, spans[0].fps).duration, length))
        except UnreadableVideo:
            continue  # named when its spans are checked
        for number in np.linspace(0, len(pieces) - 1, min(len(pieces), MOST_PER_SPAN * len(spans))):
            found.append(pieces[round(number)]._replace(labels=(label,)))
    return found


def _pieces(spans: list[Sample], duration: float, length: float) -> Iterator[Sample]:
    """Each takes its split and group from the span after it, or from the last."""
    spans = sorted(spans, key=lambda span: span.start or 0)
    covered = 0.0
    for span in [*spans, spans[-1]._replace(start=duration, end=duration)]:
        gap = min(span.start or 0, duration) - covered
        if gap >= length / 2:
            edges = np.linspace(covered, covered + gap, max(1, round(gap / length)) + 1).round(3).tolist()
            yield from (span._replace(start=start, end=end) for start, end in pairwise(edges))
        covered = max(covered, duration if span.end is None else span.end)
