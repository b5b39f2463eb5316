"""`kinema evaluate --timeline`: how well events are found in whole recordings."""

import shutil
from collections import defaultdict
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from kinema.config.data import DataSettings
from kinema.config.keywords import takes_settings
from kinema.config.machine import MachineSettings
from kinema.config.timeline import TimelineSettings
from kinema.datasets import Sample, read_dataset
from kinema.datasets.audit import audit
from kinema.datasets.seen import BEHIND_THE_WEIGHTS, Use
from kinema.datasets.selection import Selection
from kinema.datasets.simultaneous import whole_events
from kinema.errors import KinemaError, UsageError
from kinema.evaluation.events import ScannedRecording, best_thresholds, event_metrics
from kinema.evaluation.metrics import with_reasons
from kinema.files import PathLike, replacing
from kinema.inference.segments import SegmentRules
from kinema.progress import log, track
from kinema.report.results import EventMetrics
from kinema.runs.tensors import read_tensors, write_tensors
from kinema.workflows.held_out import held_out, seen_by
from kinema.workflows.recognizer import Recognizer, load_recognizer
from kinema.workflows.zero_shot import is_model_name


class EventSettings(MachineSettings, TimelineSettings, DataSettings):
    pass


@takes_settings(EventSettings)
def evaluate_timeline(
    model: PathLike, data: PathLike, split: str | None = None, *, fit_thresholds: bool = False, **given: Any
) -> EventMetrics:
    """Scores timelines against `data`, a table with start and end that lists every event of its recordings.

    With `fit_thresholds`, each class's threshold is set for the best F1 here and stored with the model.
    The model as it was before is kept beside it.
    """
    settings = EventSettings.parse(given)
    if fit_thresholds and is_model_name(str(model)):
        raise UsageError(f"{model}: thresholds are stored in a run of your own; train one first")
    listed = DataSettings.part_of(settings).replace(background=None, gaps=False)
    recognizer = load_recognizer(
        Path(model), MachineSettings.part_of(settings), find_labels=lambda: read_dataset(data, listed).classes
    )
    metadata = recognizer.metadata
    if fit_thresholds and recognizer.file.suffix.lower() == ".onnx":
        raise KinemaError(f"{model}: fit the thresholds on the run folder, and export it again")
    # Stored thresholds may come from these very recordings, so a new fit is compared with the default ones.
    unfitted = metadata.model_copy(update={"thresholds": {}}) if fit_thresholds else metadata
    rules = SegmentRules.of(unfitted, TimelineSettings.part_of(settings))
    uses: list[Use] = [*BEHIND_THE_WEIGHTS]
    if unfitted.thresholds and settings.threshold is None:
        uses.append("thresholds")
    selection = held_out(metadata, recognizer.file, data, split, listed, uses=uses, whole_recordings=True)
    events = _events_by_recording(selection, data)
    recordings = [
        ScannedRecording(list(recognizer.window_scores(path, rules, own[0].fps)), own)
        for path, own in track(events.items(), "Scanning", len(events))
    ]
    left_out = {sample.path: reason for sample, reason in selection.left_out.items()}
    result = event_metrics(recordings, metadata, rules) | {"left_out": with_reasons(left_out)}
    if fit_thresholds:
        fitted = best_thresholds(recordings, metadata, rules)
        thresholds = [
            fitted.get(name, old) for name, old in zip(metadata.classes, rules.thresholds, strict=True)
        ]
        result |= {
            "thresholds": fitted,
            "fitted": event_metrics(recordings, metadata, rules._replace(thresholds=np.array(thresholds))),
            "earlier_model": str(_store(recognizer, fitted, selection)),
        }
    return EventMetrics(result)


def _events_by_recording(selection: Selection, data: PathLike) -> dict[str, list[Sample]]:
    if not any(sample.span for sample in selection.samples):
        raise UsageError(f"{data}: --timeline needs a table with the columns start and end")
    # A recording is scanned whole, so an event of it that is not in use would count as a false alarm.
    usable = set(selection.samples)
    partial = {sample.path for sample in selection.dataset.samples if sample not in usable}
    reason = "part of its recording is in another split or cannot be read"
    selection.leave_out({sample: reason for sample in selection.samples if sample.path in partial})
    events = defaultdict(list)
    for sample, footage in selection.audit.footage(whole_events(selection.samples)).items():
        events[sample.path].append(sample._replace(end=footage.end))
    if not events:
        raise KinemaError(f"{data}: no whole recording is left to score")
    return events


def _store(recognizer: Recognizer, thresholds: dict[str, float], selection: Selection) -> Path:
    """Writes the thresholds into the weights file, and returns where the earlier file is kept."""
    file, metadata = recognizer.file, recognizer.metadata
    names = (file.with_name(f"{file.stem}.before-thresholds-{number}{file.suffix}") for number in count(1))
    earlier = next(name for name in names if not name.exists())
    with replacing(earlier) as scratch:
        shutil.copyfile(file, scratch)
    recordings = [Sample(path) for path in dict.fromkeys(sample.path for sample in selection.samples)]
    footage = audit(selection.dataset, selection.samples).footage(recordings).values()
    changes = {
        "thresholds": metadata.thresholds | thresholds,
        "footage": seen_by(metadata, file).with_more(footage, "thresholds").document(),
    }
    write_tensors(file, read_tensors(file)[0], metadata.model_copy(update=changes).model_dump())
    log.info(f"The model as it was before is kept as {earlier}")
    return earlier
