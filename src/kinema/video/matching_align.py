"""Lining two videos up around a proposed moment, and finding how far their pictures agree.

A copy's frames are frames of its original. So each sample of the video that has fewer of them, the sparse
one, is paired with one sample of the other, the dense one, along a straight line.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinema.video.fingerprint import Fingerprint
from kinema.video.index import FOLDER_FPS
from kinema.video.matching_evidence import Signal, energy, margin
from kinema.video.matching_hashes import RATE_TOLERANCE

Numbers = NDArray[np.intp]

_FEWEST_SAMPLES = 4
_STRIDES = np.array([2, 3, 4, 5, 6, 8, 10])
_CAMERA_FPS = np.array([24000 / 1001, 24, 25, 30000 / 1001, 30, 50, 60000 / 1001, 60])
_EXTRACTION_FPS = np.concatenate([_CAMERA_FPS, _CAMERA_FPS / 5, [1, 2, 3, 4, 8, 15, 20]])
# Each liberty in lining two videos up also helps unrelated ones, and is taken off the margin.
_COST_OF_RATE, _COST_OF_JITTER, _COST_OF_PARTIAL_OVERLAP, _COST_OF_CUT = 0.15, 0.35, 0.35, 0.05
_HOPELESS_ERROR, _HOPELESS_MARGIN = 0.5, -0.4
_LONGEST_DISAGREEMENT = 10  # in samples


class Track(NamedTuple):
    """A decoded fingerprint."""

    fingerprint: Fingerprint
    signal: Signal
    rounding: NDArray[np.floating]
    """The variance that storing added to each sample."""

    @classmethod
    def of(cls, fingerprint: Fingerprint) -> "Track":
        return cls(fingerprint, fingerprint.signal(), fingerprint.scales() ** 2 / 12)


class Alignment(NamedTuple):
    """Footage that two videos share, in seconds on the clock of each, and how sure that is."""

    start: float
    end: float
    other_start: float
    other_end: float
    margin: float

    def swapped(self) -> "Alignment":
        return Alignment(self.other_start, self.other_end, self.start, self.end, self.margin)

    @property
    def merit(self) -> float:
        """Ranks rival alignments: a longer one is better, unless it fits much worse."""
        return math.log(self.end - self.start) + self.margin


class _Line(NamedTuple):
    """Sample `n` of the sparse video is sample `slope * n + intercept` of the dense one."""

    slope: float
    intercept: float
    jitter: bool
    """Whether it may be a neighbour of that sample instead, as after a change of frame rate."""
    cost: float
    """What the liberties taken with this line subtract from the margin."""

    def at(self, numbers: Numbers) -> NDArray[np.float64]:
        return self.slope * numbers + self.intercept


def align(
    one: Track, other: Track, time: float, other_time: float, rate: float, slack: float
) -> Alignment | None:
    """Returns the shared footage in which `time` of one video is about `other_time` of the other, if any.

    About `rate` seconds pass in the other video for each in the first, and `other_time` may be `slack` off.
    """
    if one.fingerprint.step * rate < other.fingerprint.step * 0.99:
        found = _Pair(other, one).align(other_time, time, 1 / rate, slack / rate)
        return found and found.swapped()
    return _Pair(one, other).align(time, other_time, rate, slack)


class _Pair(NamedTuple):
    """Two videos, of which the first has no more samples for the same footage than the second."""

    sparse: Track
    dense: Track

    def align(self, time: float, dense_time: float, rate: float, slack: float) -> Alignment | None:
        """Tries each possible rate and offset on about two seconds, and follows the best few."""
        step, dense_step = self.sparse.fingerprint.step, self.dense.fingerprint.step
        rates = _rates(self.sparse.fingerprint, self.dense.fingerprint, rate)
        anchor = min(round(time / step), len(self.sparse.signal) - 1)
        reach = min(max(round(1 / self._real_step(rate)), 6), 30)
        near = np.arange(max(0, anchor - reach), min(len(self.sparse.signal), anchor + reach + 1))
        if not rates or len(near) < _FEWEST_SAMPLES:
            return None
        slopes, costs = np.array(rates).T * [[step / dense_step], [1]]
        spread = min(math.ceil(slack / dense_step), 30)
        middle = round((dense_time + (anchor * step - time) * rate) / dense_step)
        places = middle + np.arange(-spread, spread + 1)
        errors = self._errors(near, places[:, None] + slopes[:, None, None] * (near - anchor))
        least = errors.min(1)
        found = []
        for best in np.argsort(least + costs / 100, kind="stable")[:4]:
            if least[best] < min(_HOPELESS_ERROR, 2 * least.min() + 0.05):
                intercept = places[errors[best].argmin()] - slopes[best] * anchor
                found += self._follow(_Line(slopes[best], intercept, False, costs[best]), near)
        return max(found, key=lambda alignment: alignment.merit, default=None)

    def _real_step(self, rate: float) -> float:
        """Returns the seconds between the sparse samples, by the clock that deserves more trust."""
        sparse, dense = self.sparse.fingerprint, self.dense.fingerprint
        return sparse.step * (1 if sparse.timed else rate if dense.timed else max(1, rate))

    def _errors(self, numbers: Numbers, places: NDArray[np.floating]) -> NDArray[np.floating]:
        """Compares motion for many pairings at once: 0 where it is the same, and about 1 where unrelated."""
        paired = np.rint(places).astype(np.intp)
        inside = ((paired >= 0) & (paired < len(self.dense.signal))).astype(np.float32)
        count = inside.sum(-1)
        mine = self.sparse.signal[numbers]
        centre = mine.mean(0)  # keeps the sums of squares small
        mine, theirs = mine - centre, self.dense.signal.take(paired, 0, mode="clip") - centre
        both = np.stack([theirs + mine, theirs - mine])
        sums = (inside[..., None, :] @ both)[..., 0, :]
        common, residual = (energy(both) * inside).sum(-1) - energy(sums) / np.maximum(count, 1)
        return np.where(count >= _FEWEST_SAMPLES, (2 * residual + 0.1) / (common + residual + 0.1), 1)

    def _follow(self, line: _Line, near: Numbers) -> list[Alignment]:
        """Tries the line frame for frame and, unless that explains the whole overlap, with jitter."""
        found = []
        whole = round(line.slope)
        if abs(line.slope - whole) * min(len(self.sparse.signal), len(self.dense.signal)) < 0.5:
            if alignment := self._extend(line, near):
                found.append(alignment)
                if alignment[:2] == self._seconds(line, self._overlap(line))[:2]:
                    return found
        else:
            shifts = np.arange(-0.75, 0.76, 0.125)
            errors = self._errors(near, line.at(near) + shifts[:, None])
            line = line._replace(intercept=line.intercept + shifts[errors <= errors.min() * 1.01].mean())
        alignment = self._extend(line._replace(jitter=True, cost=line.cost + _COST_OF_JITTER), near)
        return [*found, alignment] if alignment else found

    def _overlap(self, line: _Line) -> range:
        """Returns the numbers of the sparse samples that have a partner."""
        first = math.ceil((-0.51 - line.intercept) / line.slope)
        last = math.floor((len(self.dense.signal) - 0.49 - line.intercept) / line.slope)
        return range(max(first, 0), min(last + 1, len(self.sparse.signal)))

    def _extend(self, line: _Line, near: Numbers) -> Alignment | None:
        """Returns the run of agreeing pictures around the `near` samples, if it is the same footage."""
        overlap = self._overlap(line)
        near = near[(near >= overlap.start) & (near < overlap.stop)]
        if len(near) < _FEWEST_SAMPLES:
            return None
        mine, theirs = self.sparse.signal[near], _nearest(self.dense.signal, line.at(near))
        # A copy may have lost some contrast or sharpness.
        gain = min(max(math.sqrt((energy(theirs).sum() + 1) / (energy(mine).sum() + 1)), 0.8), 1.25)
        bias = (mine * gain - theirs).mean(0)
        step = self._real_step(line.slope * self.dense.fingerprint.step / self.sparse.fingerprint.step)
        # Looking further by stages keeps a false lead cheap in a recording of hours.
        reach = 4 * len(near)
        while True:
            numbers = np.arange(max(overlap.start, near[0] - reach), min(overlap.stop, near[-1] + 1 + reach))
            mine, places = self.sparse.signal[numbers] * gain, line.at(numbers)
            theirs = _nearest(self.dense.signal, places)
            if line.jitter:
                theirs = _most_alike(mine - bias, self.dense.signal, places)
            kept = _agreeing(mine, theirs, bias, near - numbers[0])
            shared = range(numbers[0] + kept.start, numbers[0] + kept.stop)
            if len(shared) < _FEWEST_SAMPLES:
                return None
            rounding = self.sparse.rounding[numbers] + _nearest(self.dense.rounding, places)
            # Where the videos part, the last sample may already belong to other footage.
            sure = slice(kept.start + (kept.start > 0), kept.stop - (kept.stop < len(numbers)))
            found = margin(mine[sure], theirs[sure], rounding[sure], step)
            unseen_before = numbers[0] > overlap.start and kept.start < reach // 2
            unseen_after = numbers[-1] + 1 < overlap.stop and len(numbers) - kept.stop < reach // 2
            if found < _HOPELESS_MARGIN or not (unseen_before or unseen_after):
                break
            reach *= 8
        seconds = self._seconds(line, shared)
        cuts = (shared.start > overlap.start) + (shared.stop < overlap.stop)
        sparse, dense = self.sparse.fingerprint, self.dense.fingerprint
        part = max((seconds[1] - seconds[0]) / sparse.duration, (seconds[3] - seconds[2]) / dense.duration)
        found -= line.cost + _COST_OF_CUT * cuts + _COST_OF_PARTIAL_OVERLAP * (part < 0.9)
        return Alignment(*seconds, found) if found > 0 else None

    def _seconds(self, line: _Line, shared: range) -> tuple[float, float, float, float]:
        """Turns sparse samples into times on both clocks. The overlap's own ends are a video's ends."""
        sparse, dense, overlap = self.sparse.fingerprint, self.dense.fingerprint, self._overlap(line)
        rate, offset = float(line.slope) * dense.step / sparse.step, float(line.intercept) * dense.step
        start, end = max(0.0, -offset / rate), min(sparse.duration, (dense.duration - offset) / rate)
        start = start if shared.start == overlap.start else shared.start * sparse.step
        end = end if shared.stop == overlap.stop else shared.stop * sparse.step
        return start, end, max(0.0, start * rate + offset), min(dense.duration, end * rate + offset)


def _rates(one: Fingerprint, other: Fingerprint, guess: float) -> list[tuple[float, float]]:
    """Returns each rate near the guess at which copying can make the other's clock run, and its cost."""
    frame_for_frame = other.interval / one.interval
    rates = [(1.0, 0.0), (frame_for_frame, 0.0)]
    if not (one.timed and other.timed):
        rates += [(rate, 0.0) for rate in (*(frame_for_frame * _STRIDES), *(frame_for_frame / _STRIDES))]
    if one.timed != other.timed:
        extracted = FOLDER_FPS / _EXTRACTION_FPS if other.timed else _EXTRACTION_FPS / FOLDER_FPS
        rates += [(rate, _COST_OF_RATE) for rate in extracted]
    kept: list[tuple[float, float]] = []
    seconds = min(one.duration, other.duration / guess)
    for rate, cost in rates:
        distinct = all(abs(rate - earlier) * seconds > other.step / 2 for earlier, _ in kept)
        if distinct and abs(math.log(rate / guess)) < RATE_TOLERANCE:
            kept.append((rate, cost))
    return kept


def _nearest(values: NDArray[np.floating], places: NDArray[np.floating]) -> NDArray[np.floating]:
    return values.take(np.rint(places).astype(np.intp), 0, mode="clip")


def _most_alike(wanted: Signal, signal: Signal, places: NDArray[np.floating]) -> Signal:
    """Returns the signal's point, within about a sample of each place, that is most like the wanted one."""
    middle = _nearest(signal, places)
    ways = _nearest(signal, np.rint(places) + np.array([[-1], [1]])) - middle
    parts = np.clip(((wanted - middle) * ways).mean(-1) / (energy(ways) + 1e-6), 0, 1)
    before, after = middle + parts[..., None] * ways
    return np.where((energy(wanted - before) < energy(wanted - after))[:, None], before, after)


def _agreeing(mine: Signal, theirs: Signal, bias: Signal, near: Numbers) -> slice:
    """Returns the run of samples in which the pictures mostly agree, around those that are `near`.

    `bias` is the mean difference in the near samples. It fades as the picture changes.
    """
    residual = energy(mine - theirs - bias)
    change = np.minimum(energy(mine[1:] - mine[:-1]), energy(theirs[1:] - theirs[:-1]))
    usual = np.sort(residual[near])[len(near) // 2] + energy(bias) / 2
    tolerance = 36 + 4 * usual + 0.02 * energy(theirs) + 0.2 * np.append(change[0], change)
    scores = np.clip((1 - residual / tolerance) / 2, -1, 0.25)
    middle = int(near[len(near) // 2])
    return slice(middle - _run_length(scores[:middle][::-1]), middle + _run_length(scores[middle:]))


def _run_length(scores: NDArray[np.floating]) -> int:
    """Returns how many scores give the highest sum, looking no further than the first long disagreement."""
    sums = np.append(0, scores.cumsum())
    parted = np.maximum.accumulate(sums) - sums > _LONGEST_DISAGREEMENT
    length = int(sums[: parted.argmax() or None].argmax())
    return len(scores) if length >= len(scores) - 2 else length  # a codec's ends are often its worst frames
