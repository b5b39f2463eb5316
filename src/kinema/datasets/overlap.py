"""The one rule for whether two clips show the same footage.

Footage is an interval of a recording, and copies are one recording: files with the same encoded pictures,
and files whose fingerprints match in whole or in part. Two clips overlap if their intervals share any time.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from kinema.video.fingerprint import Fingerprint
from kinema.video.matching import find_matches
from kinema.video.matching_pixels import whole_copies

_EXACT = 1e-6
_MATCH_ERROR = 0.1  # seconds by which a match may misplace one copy against the other


class Recording(NamedTuple):
    digest: str
    duration: float
    fingerprint: Fingerprint | None = None
    """Without one, only files with the same digest are known as copies."""


class Footage(NamedTuple):
    recording: Recording
    start: float
    end: float


class _Alignment(NamedTuple):
    """An interval of one recording, and the interval of another that shows the same."""

    other: str
    start: float
    end: float
    other_start: float
    other_end: float

    def carry(self, start: float, end: float) -> tuple[float, float]:
        """Returns the other recording's times for the part of an interval that the two share."""
        pace = (self.other_end - self.other_start) / max(self.end - self.start, _EXACT)
        first, last = max(start, self.start), min(end, self.end)
        return self.other_start + (first - self.start) * pace, self.other_start + (last - self.start) * pace


class Copies:
    """Knows which recordings show the same footage, and where.

    Given `references`, it compares the recordings with those alone, and else with each other.
    `files` holds the recordings that can be decoded for a closer look, by path.
    """

    def __init__(
        self,
        recordings: Iterable[Recording],
        references: Iterable[Recording] | None = None,
        files: Mapping[str, Fingerprint] | None = None,
    ) -> None:
        own, others = _by_digest(recordings), _by_digest(references or ())
        self._durations = {digest: recording.duration for digest, recording in (others | own).items()}
        self._alignments: dict[str, list[_Alignment]] = defaultdict(list)
        queries, known = ([r.fingerprint for r in side.values() if r.fingerprint] for side in (own, others))
        for match in find_matches(queries, None if references is None else known):
            one, other = queries[match.query], (queries if references is None else known)[match.reference]
            self._link(one, other, match[2:4], match[4:])
        distinct = {found.digest: (path, found) for path, found in (files or {}).items()}
        self._faint: dict[str, list[Recording]] = defaultdict(list)
        for one, other in whole_copies(dict(distinct.values()), set(self.linked())):
            self._link(one, other, (0, one.duration), (0, other.duration))
            self._faint[one.digest].append(own[other.digest])
            self._faint[other.digest].append(own[one.digest])

    def _link(
        self, one: Fingerprint, other: Fingerprint, here: tuple[float, float], there: tuple[float, float]
    ) -> None:
        if one.digest != other.digest:
            here, there = self._on_clock(one, *here), self._on_clock(other, *there)
            self._alignments[one.digest].append(_Alignment(other.digest, *here, *there))
            self._alignments[other.digest].append(_Alignment(one.digest, *there, *here))

    def with_faint_copies(self, clips: Iterable[Footage]) -> Iterator[Footage]:
        """Yields each clip, and the same interval of the copies that its fingerprint alone would not find."""
        for clip in clips:
            yield clip
            for copy in self._faint.get(clip.recording.digest, ()):
                pace = copy.duration / clip.recording.duration
                yield Footage(copy, clip.start * pace, clip.end * pace)

    def linked(self) -> Iterator[tuple[str, str]]:
        """Yields the digests of different recordings that share footage."""
        return ((digest, found.other) for digest, own in self._alignments.items() for found in own)

    def overlaps(self, clips: Sequence[Footage], others: Sequence[Footage] | None = None) -> dict[int, int]:
        """Maps the number of each clip that overlaps any of the others to the number of one of them.

        Without `others`, the clips are compared among themselves, and each maps to one that comes before it.
        """
        intervals = _Intervals(
            (other.recording.digest, *self._on_clock(*other))
            for other in (clips if others is None else others)
        )
        found = {}
        for number, clip in enumerate(clips):
            digest, (start, end) = clip.recording.digest, self._on_clock(*clip)
            own = number if others is None else None
            hits = [intervals.overlapping(digest, start, end, _EXACT, own)] + [
                intervals.overlapping(aligned.other, *aligned.carry(start, end), _MATCH_ERROR)
                for aligned in self._alignments.get(digest, ())
                if own is None or intervals.comes_before(aligned.other, digest)
            ]
            if (hit := next((hit for hit in hits if hit is not None), None)) is not None:
                found[number] = hit
        return found

    def _on_clock(self, recording: Recording | Fingerprint, start: float, end: float) -> tuple[float, float]:
        """The same folder of frames may have been read at two frame rates."""
        duration = self._durations.get(recording.digest, recording.duration)
        pace = duration / recording.duration if abs(duration - recording.duration) > _MATCH_ERROR else 1
        return start * pace, end * pace


def _by_digest(recordings: Iterable[Recording]) -> dict[str, Recording]:
    unique: dict[str, Recording] = {}
    for recording in recordings:
        if recording.digest not in unique or not unique[recording.digest].fingerprint:
            unique[recording.digest] = recording
    return unique


def _later_end(one: tuple[float, int, float], other: tuple[float, int, float]) -> tuple[float, int, float]:
    return other if other[2] > one[2] else one


class _Intervals:
    """Numbered intervals of recordings, in which an overlap is found in logarithmic time."""

    def __init__(self, intervals: Iterable[tuple[str, float, float]]) -> None:
        by_digest = defaultdict(list)
        for number, (digest, start, end) in enumerate(intervals):
            by_digest[digest].append((start, number, end))
        self._sorted = {digest: sorted(own) for digest, own in by_digest.items()}
        self._places = {digest: place for place, digest in enumerate(by_digest)}
        # For each interval in the order of their starts, the one that ends last so far.
        self._latest = {digest: list(accumulate(own, _later_end)) for digest, own in self._sorted.items()}

    def comes_before(self, digest: str, other: str) -> bool:
        return digest in self._places and self._places[digest] < self._places[other]

    def overlapping(
        self, digest: str, start: float, end: float, slack: float, before: int | None = None
    ) -> int | None:
        """Returns an interval that shares more than `slack` seconds with this one."""
        if digest not in self._sorted or end - start <= slack:
            return None
        count = bisect_left(self._sorted[digest], (end - slack,) if before is None else (start, before))
        if count == 0:
            return None
        _, number, latest_end = self._latest[digest][count - 1]
        return number if latest_end > start + slack else None
