"""Windows' scores → labelled segments, as they come."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from kinema.config.timeline import TimelineSettings
from kinema.errors import unknown
from kinema.inference.windows import TimeBin
from kinema.names import class_key
from kinema.runs.metadata import ModelMetadata

Scored = tuple[TimeBin, np.ndarray]
DEFAULT_THRESHOLD = 0.5


class Segment(NamedTuple):
    start: float
    end: float
    label: str
    probability: float


class SegmentRules(NamedTuple):
    """The timeline settings, with what was left open taken from the model."""

    stride: float
    smoothing: float
    shortest: float
    merge_gap: float
    thresholds: np.ndarray
    """For each class; infinite for the background."""

    @classmethod
    def of(cls, metadata: ModelMetadata, settings: TimelineSettings) -> "SegmentRules":
        span = metadata.clip.span or 1.0
        background = class_key(settings.background or metadata.background or "")
        if settings.background and background not in map(class_key, metadata.classes):
            raise unknown("background class", settings.background, metadata.classes)
        stored = [metadata.thresholds.get(name, DEFAULT_THRESHOLD) for name in metadata.classes]
        thresholds = np.array(stored if settings.threshold is None else [settings.threshold] * len(stored))
        thresholds[[class_key(name) == background for name in metadata.classes]] = np.inf
        given = settings.smoothing, settings.shortest, settings.merge_gap
        smoothing, shortest, merge_gap = (span / 2 if value is None else value for value in given)
        return cls(settings.stride or span / 4, smoothing, shortest, merge_gap, thresholds)


def smoothed(scored: Iterable[Scored], rules: SegmentRules) -> Iterator[Scored]:
    """A centred moving mean that stays within each take."""
    reach = round(rules.smoothing / rules.stride / 2)
    for _, take in groupby(scored, key=lambda item: item[0].take):
        near: deque[np.ndarray] = deque(maxlen=2 * reach + 1)
        waiting: deque[TimeBin] = deque()
        for cell, scores in take:
            near.append(scores)
            waiting.append(cell)
            if len(waiting) > reach:
                yield waiting.popleft(), np.mean(near, 0)
        while waiting:
            yield waiting[0], np.mean(list(near)[-len(waiting) - reach :], 0)
            waiting.popleft()


@dataclass
class _Event:
    start: float
    end: float
    mass: float = 0.0
    seconds: float = 0.0


def segments(scored: Iterable[Scored], metadata: ModelMetadata, rules: SegmentRules) -> Iterator[Segment]:
    """From smoothed scores. A segment comes out as soon as nothing later can prolong it."""

    def long_enough(event: _Event) -> bool:
        return event.seconds > 0 and event.end - event.start >= rules.shortest - 1e-6

    for _, take in groupby(scored, key=lambda item: item[0].take):
        events: dict[int, _Event] = {}

        def finish(numbers: list[int], events: dict[int, _Event] = events) -> Iterator[Segment]:
            for number in numbers:
                if long_enough(event := events.pop(number)):
                    start, end = round(event.start, 3), round(event.end, 3)
                    yield Segment(start, end, metadata.classes[number], event.mass / event.seconds)

        for cell, scores in take:
            active = np.flatnonzero(
                (scores >= rules.thresholds) & (metadata.multi_label | (scores == scores.max()))
            )
            for number in active[: None if metadata.multi_label else 1].tolist():
                event = events.setdefault(number, _Event(cell.start, cell.end))
                event.end = cell.end
                event.mass += float(scores[number]) * (cell.end - cell.start)
                event.seconds += cell.end - cell.start
                if not metadata.multi_label and long_enough(
                    event
                ):  # it stands, so no other may bridge over it
                    others = [other for other in events if other != number]
                    ends = [events[other].end for other in others if long_enough(events[other])]
                    event.start = max([event.start, *ends])
                    yield from finish(others)
            yield from finish(
                [n for n, event in events.items() if cell.end - event.end > rules.merge_gap + 1e-6]
            )
        yield from finish(list(events))
