"""Cutting a stream of frames into clips over sliding windows, while holding only one window."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice, pairwise
from typing import NamedTuple, cast

import numpy as np

from kinema.config.clip import ClipSettings
from kinema.preprocess.cropping import scoring_crops
from kinema.preprocess.sampling import FrameRange, View, choose_frames
from kinema.video.clock import is_long
from kinema.video.picture import Pixels
from kinema.video.scan import Damage, TimedFrame

_TIME_LAPSE_INTERVALS = 3  # so many slow frames in a row are the recording's pace, and no gaps
_MOST_FRAMES_HELD = 512


class TimeBin(NamedTuple):
    """The time that one window's scores stand for. Within a contiguous run of frames, bins adjoin."""

    start: float
    end: float
    take: int
    """The number of the contiguous run, which rises after each gap or damaged part."""


def windows(
    frames: Iterable[TimedFrame | Damage], settings: ClipSettings, stride: float
) -> Iterator[tuple[TimeBin, Pixels]]:
    """Yields a clip every `stride` seconds. No window reaches into a gap or a damaged part."""
    run = _ContiguousRun(settings, stride, 0)
    for frame in _split_at_gaps(frames):
        if frame is None:
            yield from run.close()
            run = _ContiguousRun(settings, stride, run.number + 1)
        else:
            yield from run.add(frame)
    yield from run.close()


def _split_at_gaps(frames: Iterable[TimedFrame | Damage]) -> Iterator[TimedFrame | None]:
    """Passes the frames on, with None at each gap or damaged part. It looks ahead only after a long wait."""
    for is_damage, group in groupby(frames, lambda item: isinstance(item, Damage)):
        if is_damage:
            yield None
            continue
        whole = cast(Iterator[TimedFrame], group)
        before: deque[float] = deque(maxlen=_TIME_LAPSE_INTERVALS)
        ahead: deque[TimedFrame] = deque()
        while frame := ahead.popleft() if ahead else next(whole, None):
            if before and _is_gap(before, frame.time, _times_to_come(ahead, whole)):
                yield None
            before.append(frame.time)
            yield frame


def _times_to_come(ahead: deque[TimedFrame], frames: Iterator[TimedFrame]) -> Iterator[float]:
    yield from [frame.time for frame in ahead]
    for frame in frames:
        ahead.append(frame)
        yield frame.time


def _is_gap(before: Sequence[float], time: float, after: Iterator[float]) -> bool:
    """Whether the wait for the frame at `time` was long, and the frames around it do not come as slowly."""
    wait = time - before[-1]
    if not is_long(wait):
        return False
    slow, any_quick = 1, False
    for side in (reversed(before), chain([time], after)):
        intervals = (abs(one - other) for one, other in pairwise(side))
        for interval in islice(intervals, _TIME_LAPSE_INTERVALS - slow):
            if is_long(wait, interval):
                any_quick = True
                break
            slow += 1
    return slow < (_TIME_LAPSE_INTERVALS if any_quick else 2)  # the whole recording may be shorter


class _ContiguousRun:
    """Frames with no gap between them, of which the last window's worth is held."""

    def __init__(self, settings: ClipSettings, stride: float, number: int) -> None:
        self.settings, self.stride, self.number = settings.replace(sampling="window"), stride, number
        self.span = settings.span or 1.0
        self.held: deque[TimedFrame] = deque()
        self.opens = self.covered = self.latest = self.step = 0.0

    def add(self, frame: TimedFrame) -> Iterator[tuple[TimeBin, Pixels]]:
        if not self.held:
            self.opens = self.covered = self.latest = frame.time
        self.step, self.latest = frame.time - self.latest, frame.time
        while frame.time >= self.opens + self.span - 1e-6:
            yield self._window(
                self.opens, self.span, min(frame.time, self.opens + (self.span + self.stride) / 2)
            )
            self.opens += self.stride
        if not self.held or frame.time - self.held[-1].time >= self.span / _MOST_FRAMES_HELD:
            self.held.append(frame)
        # Keep a whole span, for the last window, which ends with the run.
        while len(self.held) > 1 and self.held[1].time <= frame.time - self.span:
            self.held.popleft()

    def close(self) -> Iterator[tuple[TimeBin, Pixels]]:
        if self.held:
            end = self.latest + (self.step or 1 / 30)
            start = max(self.held[0].time, end - self.span)
            yield self._window(start, end - start, end)

    def _window(self, start: float, length: float, bin_end: float) -> tuple[TimeBin, Pixels]:
        held = list(self.held)
        times = np.array([frame.time for frame in held])
        first = max(0, int(np.searchsorted(times, start + 1e-6, side="right")) - 1)
        numbers = first + choose_frames(FrameRange(times[first:].clip(start), length), self.settings, View())
        clip = np.stack([held[number].pixels for number in numbers]).transpose(0, 3, 1, 2)
        time_bin, self.covered = TimeBin(self.covered, bin_end, self.number), bin_end
        return time_bin, scoring_crops(clip, self.settings)[0]
