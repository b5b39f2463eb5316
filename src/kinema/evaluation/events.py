"""How well events are found in whole recordings, and the thresholds that find them best."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from kinema.datasets import Sample
from kinema.evaluation.metrics import matched_events
from kinema.inference.segments import DEFAULT_THRESHOLD, Scored, SegmentRules, segments
from kinema.names import class_key
from kinema.runs.metadata import ModelMetadata

_THRESHOLDS = sorted(
    [*np.arange(0.05, 1, 0.05).round(2).tolist(), 0.98], key=lambda t: abs(t - DEFAULT_THRESHOLD)
)


class ScannedRecording(NamedTuple):
    scores: list[Scored]
    events: list[Sample]
    """The annotated events, each with its end."""


def _counts(
    recordings: Iterable[ScannedRecording], metadata: ModelMetadata, rules: SegmentRules
) -> np.ndarray:
    """Counts for each class: true events, found events, and found events that are right."""
    counts = np.zeros((len(metadata.classes), 3), int)
    for scored, samples in recordings:
        found = list(segments(scored, metadata, rules))
        for number in np.flatnonzero(np.isfinite(rules.thresholds)):
            name = metadata.classes[number]
            true = [
                (s.start or 0, s.end or 0) for s in samples if class_key(name) in map(class_key, s.labels)
            ]
            own = [(segment.start, segment.end) for segment in found if segment.label == name]
            counts[number] += len(true), len(own), matched_events(true, own)
    return counts


def event_metrics(
    recordings: list[ScannedRecording], metadata: ModelMetadata, rules: SegmentRules
) -> dict[str, Any]:
    hours = sum(time_bin.end - time_bin.start for scored, _ in recordings for time_bin, _ in scored) / 3600

    def of(true: int, found: int, right: int) -> dict[str, Any]:
        return {
            "events": true,
            "found": found,
            "precision": right / found if found else None,
            "recall": right / true if true else None,
            "false_alarms_per_hour": (found - right) / hours,
        }

    counts = _counts(recordings, metadata, rules)
    per_class = {
        name: of(*row) for name, row in zip(metadata.classes, counts.tolist(), strict=True) if any(row)
    }
    return {"videos": len(recordings), "hours": hours, **of(*counts.sum(0).tolist()), "per_class": per_class}


def best_thresholds(
    recordings: list[ScannedRecording], metadata: ModelMetadata, rules: SegmentRules
) -> dict[str, float]:
    """Returns, for each class with events, the threshold of best F1 that is nearest to the default."""
    tried = (np.where(np.isfinite(rules.thresholds), threshold, np.inf) for threshold in _THRESHOLDS)
    true, found, right = np.stack(
        [_counts(recordings, metadata, rules._replace(thresholds=t)) for t in tried]
    ).T
    best = (right / (true + found).clip(1)).argmax(1)
    return {
        name: _THRESHOLDS[best[number]] for number, name in enumerate(metadata.classes) if true[number, 0]
    }
