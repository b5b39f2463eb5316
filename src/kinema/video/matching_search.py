"""Proposing moments at which two videos may show the same footage, without comparing all pairs.

The references' hashes are sorted in several orders of their bytes, and each probe looks at its neighbours
in each order. Unlike a bucket of a hash table, a neighbourhood does not grow with the number of videos.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from kinema.video.fingerprint import Fingerprint
from kinema.video.matching_hashes import RATE_TOLERANCE, WINDOW, Hashes, hashed_windows

CANDIDATE = np.dtype([("query", WINDOW), ("reference", WINDOW), ("votes", "f4")])
"""Two windows with similar hashes, and how strongly the windows around them agree."""

_BYTE_ORDERS = (
    (0, 1, 2, 3, 4, 5, 6, 7),
    (1, 4, 5, 3, 0, 6, 2, 7),
    (0, 6, 5, 2, 1, 7, 4, 3),
    (3, 4, 2, 0, 7, 1, 5, 6),
)
_NEAR, _VERY_NEAR = 13, 5  # in bits that differ
# Past the first few, only very near neighbours and candidates count, as a video with many copies has them.
_NEIGHBOURS, _MOST_NEIGHBOURS = 3, 128
_CANDIDATES, _MOST_CANDIDATES = 3, 256  # for each block of a query
_BLOCK_SECONDS, _OFFSET_SECONDS = 4.0, 0.6


def candidates(queries: Sequence[Fingerprint], references: Sequence[Fingerprint]) -> NDArray:
    """Returns the candidates. If the two lists are one object, no video is proposed for itself."""
    tables, windows = _index(references)
    query_fps, reference_fps = (
        np.array([1 / one.interval if one.timed else np.nan for one in side])
        for side in (queries, references)
    )
    found = [np.empty(0, CANDIDATE)]
    for probes, probed in hashed_windows(queries, probing=True):
        probe, row, distance = _look_up(tables, probes)
        hits = np.empty(len(probe), CANDIDATE)
        hits["query"], hits["reference"] = query, reference = probed[probe], windows[row]
        hits["votes"] = 2.0 ** ((_VERY_NEAR - distance) / 2)
        # Two true clocks run at one rate, unless the same frames are played faster or slower.
        rate = reference["seconds"] / query["seconds"]
        frame_for_frame = query_fps[query["video"]] / reference_fps[reference["video"]]
        possible = np.isnan(frame_for_frame)
        possible |= (np.abs(np.log([rate, rate / frame_for_frame])) < RATE_TOLERANCE).any(0)
        if queries is references:
            possible &= query["video"] != reference["video"]
        if possible.any():
            found.append(_best(hits[possible]))
    return np.concatenate(found)


def _index(references: Sequence[Fingerprint]) -> tuple[list[tuple[Hashes, NDArray[np.uint32]]], NDArray]:
    """Returns the sorted hashes and their rows for each byte order, and the window of each row."""
    hashes, windows = map(np.concatenate, zip(*hashed_windows(references, probing=False), strict=True))
    tables = []
    for order in _BYTE_ORDERS:
        keys = _reordered(hashes, order)
        rows = np.argsort(keys, kind="stable").astype(np.uint32)
        tables.append((keys[rows], rows))
    return tables, windows


def _reordered(hashes: Hashes, order: Sequence[int]) -> Hashes:
    return hashes.view(np.uint8).reshape(-1, 8).take(order, 1).view(">u8")[:, 0].astype(np.uint64)


def _look_up(tables: list[tuple[Hashes, NDArray[np.uint32]]], probes: Hashes) -> NDArray[np.int64]:
    """Returns three rows with a column for each hit: the probe, the row that it hit, and their distance."""
    hits = [np.empty((3, 0), np.int64)]
    for order, (keys, rows) in zip(_BYTE_ORDERS, tables, strict=True):
        for probe, place, distance in _neighbours(keys, _reordered(probes, order)):
            hits.append(np.stack([probe, rows[place], distance], dtype=np.int64))
    joined = np.concatenate(hits, 1)
    return joined[:, np.unique(joined[0] << 32 | joined[1], return_index=True)[1]]


def _neighbours(keys: Hashes, probes: Hashes) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
    """Walks outwards from each probe's place, and yields the probes, places and distances that are near."""
    order = np.argsort(probes)  # sorted probes read the keys in one sweep
    start = np.searchsorted(keys, probes[order])
    for direction in (1, -1):
        probe, place, patience = order, start - (direction < 0), np.full(len(order), _NEIGHBOURS)
        for _ in range(_MOST_NEIGHBOURS):
            going = (patience > 0) & (place >= 0) & (place < len(keys))
            probe, place, patience = probe[going], place[going], patience[going]
            if not len(probe):
                break
            distance = np.bitwise_count(keys[place] ^ probes[probe])
            near = distance <= _NEAR
            yield probe[near], place[near], distance[near]
            place, patience = place + direction, patience - (distance > _VERY_NEAR)


def _best(hits: NDArray) -> NDArray:
    """Merges the hits that propose the same alignment, and keeps the best for each block of a query."""
    query, reference = hits["query"], hits["reference"]
    block, since = np.divmod(query["middle"], _BLOCK_SECONDS)
    rate = reference["seconds"] / query["seconds"]
    offset = np.rint((reference["middle"] - rate * since) / _OFFSET_SECONDS)
    order, starts = _groups(
        hits["votes"], query["video"], block, reference["video"], np.rint(4 * np.log(rate)), offset
    )
    merged, block = hits[order[starts]], block[order[starts]]
    allowed = np.where(merged["votes"] >= 1, _MOST_CANDIDATES, _CANDIDATES)
    merged["votes"] = np.add.reduceat(hits["votes"][order], starts)
    order, starts = _groups(merged["votes"], merged["query"]["video"], block)
    rank = np.arange(len(order)) - np.repeat(starts, np.diff(starts, append=len(order)))
    return merged[order[rank < allowed[order]]]


def _groups(votes: NDArray, *columns: NDArray) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns an order that puts equal rows together, most votes first, and where each group starts in it."""
    order = np.lexsort((-votes, *columns[::-1]))
    changed = np.any([np.diff(column[order]) != 0 for column in columns], 0)
    return order, np.flatnonzero(np.append(True, changed))
