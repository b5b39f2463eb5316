"""Finding the videos that are copies of each other, re-encoded and resized ones too.

A fixed camera makes all its clips look alike, so likeness is not enough: copies also move alike.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kinema import machine
from kinema.errors import UnreadableVideo
from kinema.progress import track
from kinema.video.picture import Size
from kinema.video.reader import Video

_MOMENTS, _SIDE = 6, 48
_GLANCE_LEVELS, _LENGTH_SHARE = 12, 0.05  # how far a copy's first frame and length may be off
_LEAST_CORRELATION, _STILL_LEVELS = 0.85, 40
_BLOCK = 1024
# Summing values at random, with random signs, makes a vector shorter and keeps its correlations.
_SKETCH = (
    np.random.default_rng(0).permutation(_MOMENTS * _SIDE**2),
    np.random.default_rng(1).choice(np.array([-1, 1], np.float32), _MOMENTS * _SIDE**2),
)


class Facts(NamedTuple):
    """What is kept of each video of a large set."""

    digest: str
    duration: float
    fps: float
    size: Size
    codec: str
    glance: str
    """In hex."""

    @classmethod
    def of(cls, video: Video) -> "Facts":
        index = video.index
        return cls(
            index.digest, video.duration, video.fps, video.size, index.codec, bytes(index.glance).hex()
        )


def find_copies(videos: Mapping[str, Facts]) -> list[list[str]]:
    """All the paths, in sets that show the same footage."""
    by_digest = defaultdict(list)
    for path, facts in videos.items():
        by_digest[facts.digest].append(path)
    sets = {paths[0]: paths for paths in by_digest.values()}
    for one, other in _re_encoded({path: videos[path] for path in sets}):
        if sets[one] is not sets[other]:
            sets[one] += sets[other]
            sets.update((path, sets[one]) for path in sets[other] if path in sets)
    return list({id(paths): paths for paths in sets.values()}.values())


def _re_encoded(videos: Mapping[str, Facts]) -> Iterator[tuple[str, str]]:
    suspects = _suspects(videos)
    prints = track(
        machine.parallel_map(_fingerprint, suspects, machine.cores()), "Comparing videos", len(suspects)
    )
    found = {path: both for path, both in zip(suspects, prints, strict=True) if both}
    if not found:
        return
    paths, motions = list(found), np.stack([motion for _, motion in found.values()])
    for first in range(0, len(paths), _BLOCK):
        alike = np.triu(motions[first : first + _BLOCK] @ motions[first:].T, 1) > _LEAST_CORRELATION
        for one, other in ((paths[first + i], paths[first + j]) for i, j in np.argwhere(alike)):
            same_length = abs(np.log(videos[one].duration / videos[other].duration)) <= _LENGTH_SHARE
            if same_length and np.abs(found[one][0] - found[other][0]).max() <= _STILL_LEVELS:
                yield one, other


def _suspects(videos: Mapping[str, Facts]) -> list[str]:
    """Videos that share their length and first frame with another. Only these need decoding."""
    if len(videos) < 2:
        return []
    from scipy.spatial import KDTree

    glances = np.frombuffer(
        bytes.fromhex("".join(facts.glance for facts in videos.values())), np.uint8
    ).reshape(len(videos), -1)
    lengths = np.log([facts.duration for facts in videos.values()])
    points = np.column_stack([glances / _GLANCE_LEVELS, lengths / _LENGTH_SHARE])
    distances, _ = KDTree(points).query(points, [2], p=np.inf, distance_upper_bound=1.001)
    return [path for path, (distance,) in zip(videos, distances, strict=True) if np.isfinite(distance)]


def _fingerprint(path: str) -> tuple[NDArray[np.int16], NDArray[np.float32]] | None:
    """The still part, and the motion scaled to length 1; None if nothing moves or the video is damaged."""
    try:
        video = Video(path)
        moments = (np.arange(_MOMENTS) + 0.47) / _MOMENTS * min(video.duration, 10)
        frames = video.pixels(np.searchsorted(video.times, moments, side="right") - 1, (2 * _SIDE,) * 2)
    except UnreadableVideo:
        return None
    still = frames.reshape(_MOMENTS, _SIDE // 2, 4, _SIDE // 2, 4, 3).mean((0, 2, 4)).astype(np.int16)
    grey = frames.reshape(_MOMENTS, _SIDE, 2, _SIDE, 2, 3).mean((2, 4, 5), dtype=np.float32)
    motion = grey - grey.mean(0)
    motion -= motion.mean((1, 2), keepdims=True)  # flicker is the lamp's, not the clip's
    strongest = np.abs(motion).max()
    if strongest < 2:
        return None
    motion -= motion.clip(-strongest / 10, strongest / 10)  # faint changes are the codec's
    order, signs = _SKETCH
    sketch = (motion.ravel()[order] * signs).reshape(12, -1).sum(0)
    return still, sketch / np.linalg.norm(sketch)
