"""The one rule that turns a source's timestamps into seconds, for files, folders and streams alike."""

import heapq
from collections import deque
from collections.abc import Iterable, Iterator
from statistics import median_low
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from kinema.errors import UsageError

T = TypeVar("T")

_SHORTEST_GAP = 2.0  # seconds
_GAP_INTERVALS = 4
_RESET_FRAMES = 3  # fewer frames than this behind the clock are a glitch
_MOST_FRAMES_WAITING = 64


def check_fps(fps: float) -> None:
    if not 0 < fps < float("inf"):
        raise UsageError(f"fps = {fps}: must be above 0")


def is_long(interval: float, usual: float = 0.0) -> bool:
    """Whether this wait for a frame is too long for the frame before to stand for all of it."""
    return interval > max(_SHORTEST_GAP, _GAP_INTERVALS * usual)


class Clock(NamedTuple):
    """Gives frames times that rise strictly, whatever their timestamps do.

    Rising timestamps are believed, gaps included. A frame whose timestamp is missing, repeated or a lone
    outlier is placed between its neighbours. After a reset or a wrap, time goes on one frame later.
    """

    unit: float
    """The seconds in one tick of the timestamps."""
    interval: float
    """The seconds between frames, until the timestamps tell."""
    from_zero: bool = True
    """Whether the first frame is at 0, rather than at its timestamp."""
    period: int | None = None
    """The ticks after which the source's own counter wraps, where FFmpeg has made up for that."""

    def hides_a_reset(self, before: float, after: float) -> bool:
        """Whether a leap ahead is really a reset by over a minute, which FFmpeg takes for a wrap."""
        if self.period is None or (after - before) * self.unit <= 60:
            return False
        return after % self.period < before % self.period

    def timed(self, frames: Iterable[tuple[float | None, T]]) -> Iterator[tuple[float, T]]:
        """Turns (timestamp, frame) into (seconds, frame). It looks ahead only past odd timestamps."""
        return _Reading[T](self, frames).run()

    def times(self, timestamps: Iterable[float | None]) -> NDArray[np.float64]:
        return np.array([time for time, _ in self.timed((timestamp, None) for timestamp in timestamps)])


class _Reading(Generic[T]):
    """A clock's state while it goes through one source."""

    def __init__(self, clock: Clock, frames: Iterable[tuple[float | None, T]]) -> None:
        self.clock, self.frames = clock, iter(frames)
        self.ahead: deque[tuple[float | None, T]] = deque()
        self.intervals = deque([clock.interval], maxlen=9)
        # Counting from one origin, and not from frame to frame, lets no rounding error add up.
        self.origin = self.origin_time = 0.0
        self.anchor: float | None = None  # the last timestamp that was believed
        self.anchor_time, self.unanchored = 0.0, 0  # its time, and how many frames have come since
        self.latest = -np.inf

    def run(self) -> Iterator[tuple[float, T]]:
        while self._has(0):
            for time in self._first_times() if self.anchor is None else self._next_times(self.anchor):
                self.latest = time
                yield time, self.ahead.popleft()[1]

    def _has(self, place: int) -> bool:
        """Reads on up to this place among the frames to come, and says whether there is one."""
        while len(self.ahead) <= place and (frame := next(self.frames, None)):
            self.ahead.append(frame)
        return place < len(self.ahead)

    def _first_times(self) -> list[float]:
        timestamp, time = self.ahead[0][0], self.unanchored * self.clock.interval
        if timestamp is None:
            self.unanchored += 1
            return [time]
        if not self.clock.from_zero and not self.unanchored:
            self.anchor, self.anchor_time = timestamp, timestamp * self.clock.unit
            return [self.anchor_time]
        return self._restart(timestamp, time)

    def _next_times(self, anchor: float) -> list[float]:
        """The times of the frames up to the next timestamp that is believed."""
        place, behind = 0, list[int]()
        reach = 1 if self.unanchored else _MOST_FRAMES_WAITING
        while place < reach and len(behind) < _RESET_FRAMES and self._has(place):
            timestamp = self.ahead[place][0]
            if timestamp is not None and timestamp < anchor:
                behind.append(place)
                reach = _MOST_FRAMES_WAITING
            elif timestamp is not None and timestamp > anchor and not self._is_outlier(place, anchor):
                if not self.clock.hides_a_reset(anchor, timestamp):
                    return self._up_to(place, timestamp)
                behind.append(place)
                break
            place += 1
        usual = median_low(self.intervals)
        if behind and behind[0] == 0:
            return self._restart(self.ahead[0][0] or 0, self.latest + usual)
        count = behind[0] if behind else place
        self.unanchored += count
        return [self.latest + usual * (n + 1) for n in range(count)]

    def _is_outlier(self, place: int, anchor: float) -> bool:
        """Whether this timestamp leaps ahead, and the next one carries on from before the leap."""
        timestamp = self.ahead[place][0] or 0
        leap = (timestamp - anchor) * self.clock.unit / (self.unanchored + place + 1)
        if not (is_long(leap) and is_long(leap, median_low(self.intervals)) and self._has(place + 1)):
            return False
        following = self.ahead[place + 1][0]
        return following is not None and anchor < following < (anchor + timestamp) / 2

    def _up_to(self, place: int, timestamp: float) -> list[float]:
        time = self.origin_time + (timestamp - self.origin) * self.clock.unit
        interval = (time - self.anchor_time) / (self.unanchored + place + 1)
        if time <= self.latest:  # the frames before were given more time than had passed
            self.intervals.append(interval or self.clock.interval)
            times = [self.latest + self.intervals[-1] * (n + 1) for n in range(place + 1)]
            return times[:-1] + self._restart(timestamp, times[-1])
        between: list[float] = []
        if place:
            usual, even = median_low(self.intervals), (time - self.latest) / (place + 1)
            is_gap = even > 2 * usual and (len(self.intervals) > 3 or is_long(time - self.latest))
            between = [self.latest + (usual if is_gap else even) * (n + 1) for n in range(place)]
        self.intervals.append(interval)
        self.anchor, self.anchor_time, self.unanchored = timestamp, time, 0
        return [*between, time]

    def _restart(self, timestamp: float, time: float) -> list[float]:
        self.anchor = self.origin = timestamp
        self.anchor_time = self.origin_time = time
        self.unanchored = 0
        return [time]


def sort_timestamps(frames: Iterable[tuple[int | None, T]], depth: int) -> Iterator[tuple[int | None, T]]:
    """Hands out rising timestamps where they are up to `depth` places out of order. The frames stay put.

    Containers such as AVI stamp frames in the order of decoding, while decoders give them as they are shown.
    """
    held: deque[T] = deque()
    heap: list[int] = []
    released = None
    for timestamp, frame in frames:
        # What would come before all that is held, and has no room there, begins another clock.
        if timestamp is None or (released is not None and timestamp <= released):
            while held:
                yield heapq.heappop(heap), held.popleft()
            released = None
        if timestamp is None or (released is None and not held):
            released = timestamp
            yield timestamp, frame
            continue
        held.append(frame)
        heapq.heappush(heap, timestamp)
        if len(held) > depth:
            yield (released := heapq.heappop(heap)), held.popleft()
    while held:
        yield heapq.heappop(heap), held.popleft()
