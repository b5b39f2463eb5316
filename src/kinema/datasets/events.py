"""Turns the events of an annotation file into samples: videos are found, and times become seconds."""

import math

from kinema.annotations.events import Annotations, Event, Frame
from kinema.config.data import DataSettings
from kinema.datasets.frames import Clocks
from kinema.datasets.locate import locate, resolved
from kinema.datasets.sample import Dataset, Sample
from kinema.datasets.simultaneous import share_labels
from kinema.errors import KinemaError

_SHORTEST_SECONDS = 0.002


def dataset_of(annotations: Annotations, root: str, settings: DataSettings) -> Dataset:
    """Makes a sample of each event. It opens only videos whose spans are given in frames or timecodes."""
    paths = {
        name: resolved(root, name) for name in dict.fromkeys(event.video for event in annotations.events)
    }
    moved = locate(paths.values(), root, search=settings.root is not None)
    clocks = Clocks(settings.fps)
    samples = []
    for event in annotations.events:
        path = paths[event.video]
        path = moved.get(path, path)
        try:
            start, end = _span(event, path, clocks)
        except ValueError as problem:
            raise KinemaError(f"{annotations.source}, line {event.line}: {problem}") from None
        samples.append(Sample(path, event.labels, event.split, event.group, start, end))
    _check_open_spans(annotations, samples)
    lengths = [sample.end - (sample.start or 0) for sample in samples if sample.end is not None]
    if lengths and max(lengths) < _SHORTEST_SECONDS:
        raise KinemaError(
            f"{annotations.source}: no span lasts {_SHORTEST_SECONDS} s; if the times are a spreadsheet's "
            "fractions of a day, format their cells as times, or else give --columns.unit"
        )
    if settings.multi_label:
        samples = share_labels(samples, clocks)
    return Dataset(root, samples, columns=annotations.columns)


def _span(event: Event, path: str, clocks: Clocks) -> tuple[float | None, float | None]:
    start, end, duration = event.start, event.end, event.duration
    if isinstance(start, tuple) or isinstance(end, tuple) or isinstance(duration, tuple):
        clock = clocks.of(path)
        if isinstance(end, Frame) and start == end:  # an event of one frame
            end = Frame(end.number + 1)
        if duration is not None:
            end = clock.after(start or 0.0, duration)
        start = None if start is None else clock.seconds(start)
        end = None if end is None else clock.seconds(end)
    elif duration is not None:
        end = round((start or 0) + duration, 9)
    if end is not None and end <= (start or 0):
        raise ValueError(f"the span ends at {end:g} s, which is not after its start")
    return start, end


def _check_open_spans(annotations: Annotations, samples: list[Sample]) -> None:
    """A span may run from a recording's start or to its end. If it runs over others, a time was forgotten."""
    open_spans = [number for number, s in enumerate(samples) if (s.start is None) != (s.end is None)]
    first_end = {samples[number].path: math.inf for number in open_spans}
    last_start = dict.fromkeys(first_end, 0.0)
    for sample in samples if open_spans else ():
        if sample.path in first_end:
            last_start[sample.path] = max(last_start[sample.path], sample.start or 0)
            if sample.start is not None and sample.end is not None:
                first_end[sample.path] = min(first_end[sample.path], sample.end)
    for number in open_spans:
        sample, place = samples[number], f"{annotations.source}, line {annotations.events[number].line}"
        if sample.start is not None and sample.start < last_start[sample.path]:
            raise KinemaError(f"{place}: the span has a start but no end, and later spans follow it")
        if sample.end is not None and sample.end > first_end[sample.path]:
            raise KinemaError(f"{place}: the span has an end but no start, and other spans come before it")
