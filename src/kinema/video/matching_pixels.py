"""A closer look at videos that fingerprints cannot decide, for when both files are at hand.

A fingerprint is too coarse for faint motion under heavy compression. Whole videos of one length whose
fingerprints lie close together are therefore compared on a few decoded frames.
"""

from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from kinema.errors import UnreadableVideo
from kinema.video.fingerprint import Fingerprint
from kinema.video.reader import Video

_MOMENTS, _SIDE = 6, 48
_LENGTH_SHARE, _SIGNAL_LEVELS, _NEIGHBOURS = 0.05, 40.0, 2
_LEAST_CORRELATION = 0.85


def whole_copies(
    videos: Mapping[str, Fingerprint], matched: Collection[tuple[str, str]]
) -> Iterator[tuple[Fingerprint, Fingerprint]]:
    """Yields the videos, given by path, that copy each other whole, but for pairs of `matched` digests."""
    paths = list(videos)
    motion = lru_cache(256)(_motion)
    for first, second in _lookalikes(list(videos.values())):
        one, other = videos[paths[first]], videos[paths[second]]
        if (one.digest, other.digest) not in matched and (
            np.vdot(motion(paths[first]), motion(paths[second])) > _LEAST_CORRELATION
        ):
            yield one, other


def _lookalikes(fingerprints: list[Fingerprint]) -> list[tuple[int, int]]:
    """Returns each video with its few nearest ones, if they agree in length and at every moment."""
    if len(fingerprints) < 2:
        return []
    from scipy.spatial import KDTree

    points = np.array([_outline(one) for one in fingerprints])
    distances, nearest = KDTree(points).query(points, _NEIGHBOURS + 1, p=np.inf, distance_upper_bound=1)
    pairs = ((int(row), int(nearest[row, column])) for row, column in np.argwhere(np.isfinite(distances)))
    return sorted({(min(pair), max(pair)) for pair in pairs if pair[0] != pair[1]})


def _outline(fingerprint: Fingerprint) -> NDArray[np.float64]:
    """Returns a point that lies within 1 of a copy's in every coordinate."""
    signal = fingerprint.signal()[_spread(fingerprint.samples)]
    return np.append(signal / _SIGNAL_LEVELS, np.log(fingerprint.duration) / _LENGTH_SHARE)


def _spread(count: int) -> NDArray[np.intp]:
    return ((np.arange(_MOMENTS) + 0.47) / _MOMENTS * count).astype(np.intp)


def _motion(path: str) -> NDArray[np.float32]:
    """Returns how a few frames differ from their mean, scaled to length 1, or zeros if nothing moves."""
    nothing = np.zeros((_MOMENTS, _SIDE, _SIDE), np.float32)
    try:
        video = Video(path)
        frames = video.pixels(_spread(len(video)), (2 * _SIDE, 2 * _SIDE))
    except UnreadableVideo:
        return nothing
    grey = frames.reshape(_MOMENTS, _SIDE, 2, _SIDE, 2, 3).mean((2, 4, 5), dtype=np.float32)
    motion = grey - grey.mean(0)
    motion -= motion.mean((1, 2), keepdims=True)  # flicker is the lamp's, not the clip's
    strongest = np.abs(motion).max()
    if strongest < 2:
        return nothing
    motion -= motion.clip(-strongest / 10, strongest / 10)  # faint changes are the codec's
    return motion / np.linalg.norm(motion)
