"""`kinema evaluate --timeline`: how well events are found in whole recordings."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from kinema.config.data import DataSettings
from kinema.config.machine import MachineSettings
from kinema.config.timeline import TimelineSettings
from kinema.datasets import Sample
from kinema.datasets.sample import class_key
from kinema.errors import KinemaError, UsageError
from kinema.evaluation.metrics import matched_events
from kinema.files import PathLike
from kinema.inference.segments import DEFAULT_THRESHOLD, Rules, Scored, segments
from kinema.progress import log, track
from kinema.runs.metadata import ModelMetadata, weights_file
from kinema.runs.tensors import write_tensors
from kinema.workflows.recognizer import Recognizer, load

Recording = tuple[list[Scored], list[Sample]]
_THRESHOLDS = sorted(
    [*np.arange(0.05, 1, 0.05).round(2).tolist(), 0.98], key=lambda t: abs(t - DEFAULT_THRESHOLD)
)


class EventSettings(MachineSettings, TimelineSettings, DataSettings):
    pass


def evaluate_timeline(
    model: PathLike, data: PathLike, split: str | None = None, *, fit_thresholds: bool = False, **given: Any
) -> dict[str, Any]:
    """`data` is a table with start and end that lists every event of its recordings.

    With `fit_thresholds`, each class's threshold is set for the best F1 here and stored with the model.
    """
    settings = EventSettings.parse(given)
    recognizer = load(model, **MachineSettings.part_of(settings).flat())
    metadata, rules = recognizer.metadata, Rules.of(recognizer.metadata, TimelineSettings.part_of(settings))
    weights = recognizer.model.state_dict() if fit_thresholds else {}
    events = _events_by_recording(recognizer, data, split, DataSettings.part_of(settings))
    recordings = [
        (list(recognizer.window_scores(path, rules)), own)
        for path, own in track(events.items(), "Scanning", len(events))
    ]
    result = _measures(recordings, metadata, rules)
    if fit_thresholds:
        fitted = _fitted(recordings, metadata, rules)
        thresholds = np.array(
            [fitted.get(name, old) for name, old in zip(metadata.classes, rules.thresholds, strict=True)]
        )
        result |= {
            "thresholds": fitted,
            "fitted": _measures(recordings, metadata, rules._replace(thresholds=thresholds)),
        }
        metadata = metadata.model_copy(update={"thresholds": metadata.thresholds | fitted})
        write_tensors(weights_file(Path(model)), weights, metadata.model_dump())
    return result


def _events_by_recording(
    recognizer: Recognizer, data: PathLike, split: str | None, settings: DataSettings
) -> dict[str, list[Sample]]:
    selection = recognizer.select(data, split, settings.replace(background=None, gaps=False))
    if not any(sample.span for sample in selection.samples):
        raise UsageError(f"{data}: --timeline needs a table with the columns start and end")
    events = defaultdict(list)
    for sample in selection.samples:
        events[sample.path].append(sample._replace(end=(sample.start or 0) + selection.audit.seconds(sample)))
    # A recording is scanned whole, so none of it may belong to another split or have been trained on.
    usable = {*selection.samples, *(s for s, why in selection.left_out.items() if "has no class" in why)}
    for path in {
        sample.path for sample in selection.audit.dataset.samples if sample not in usable
    } & events.keys():
        log.warning(
            f"left out of the scores: {path}: part of it was trained on, is in another split or is unreadable"
        )
        del events[path]
    if not events:
        raise KinemaError(f"{data}: no whole recording is left to score")
    return events


def _counts(recordings: Iterable[Recording], metadata: ModelMetadata, rules: Rules) -> np.ndarray:
    """For each class: true events, found events, and found events that are right."""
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


def _measures(recordings: list[Recording], metadata: ModelMetadata, rules: Rules) -> dict[str, Any]:
    hours = sum(cell.end - cell.start for scored, _ in recordings for cell, _ in scored) / 3600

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


def _fitted(recordings: list[Recording], metadata: ModelMetadata, rules: Rules) -> dict[str, float]:
    """Of equally good thresholds, the one nearest the default. A class without events keeps its own."""
    tried = (np.where(np.isfinite(rules.thresholds), threshold, np.inf) for threshold in _THRESHOLDS)
    true, found, right = np.stack(
        [_counts(recordings, metadata, rules._replace(thresholds=t)) for t in tried]
    ).T
    best = (right / (true + found).clip(1)).argmax(1)
    return {
        name: _THRESHOLDS[best[number]] for number, name in enumerate(metadata.classes) if true[number, 0]
    }
