"""Hashes of short windows of a fingerprint. Windows of the same footage differ in few of their 64 bits."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from kinema.video.fingerprint import CHANNELS, Fingerprint

WINDOW = np.dtype([("video", "i4"), ("middle", "f4"), ("seconds", "f4")])
"""Where a window lies: the video's number, and the window's middle and length on that video's clock."""
Hashes = NDArray[np.uint64]
RATE_TOLERANCE = 0.16
"""Windows of the same footage still hash alike if one is this much longer, as a logarithm."""

_BINS = 8
# The short window finds short clips; the others find slow motion under a codec's noise, and low frame rates.
_SECONDS = (0.8, 3.2, 12.8)
# How much faster than life the clock of numbered frames may run: 30 fps over the rate they were taken at.
_SPEEDS = (0.5, 0.6, 1, 1.22, 1.5, 2, 2.45, 3, 3.7, 5, 6.1)
_STRIDES = np.array([1, 2, 3, 4, 5, 6, 10])
_LEAST_CHANGE = 1.0
_CHUNK = 20_000
# How many of the bits come from each cosine in time. The first is the mean, and so stands for the scene.
_BITS = (16, 16, 12, 8, 6, 6)


def _hyperplanes() -> NDArray[np.float32]:
    single = np.eye(CHANNELS)
    mixed = np.hstack([single, single - np.roll(single, 1, 0), single + np.roll(single, 2, 0)])
    cosines = np.cos(np.pi * np.outer(np.arange(len(_BITS)), np.arange(_BINS) + 0.5) / _BINS)
    planes = [np.kron(cosine[:, None], mixed[:, :bits]) for cosine, bits in zip(cosines, _BITS, strict=True)]
    return np.hstack(planes).astype(np.float32)


_HYPERPLANES = _hyperplanes()


def hashed_windows(fingerprints: Sequence[Fingerprint], probing: bool) -> Iterator[tuple[Hashes, NDArray]]:
    """Yields hashes and their windows, some thousands at a time.

    Windows for `probing` an index lie closer together than those in it, and allow for a wrong clock.
    """
    parts, count = [], 0
    for number, fingerprint in enumerate(fingerprints):
        for bins, middles, lengths in _windows(fingerprint, probing):
            windows = np.empty(len(bins), WINDOW)
            windows["video"] = number
            windows["middle"], windows["seconds"] = middles * fingerprint.step, lengths * fingerprint.step
            parts.append((bins, windows))
            count += len(bins)
            if count >= _CHUNK:
                yield _hashed(parts)
                parts, count = [], 0
    if parts:
        yield _hashed(parts)


def _hashed(parts: list[tuple[NDArray, NDArray]]) -> tuple[Hashes, NDArray]:
    """Hashes the windows in which anything moves."""
    bins = np.concatenate([bins for bins, _ in parts], dtype=np.float32)
    windows = np.concatenate([windows for _, windows in parts], dtype=WINDOW)
    hashes = np.packbits(bins.reshape(len(bins), -1) @ _HYPERPLANES > 0, 1).view(np.uint64)[:, 0]
    moving = np.abs(bins - bins[:, :1]).max((1, 2)) > _LEAST_CHANGE
    return hashes[moving], windows[moving]


def _windows(fingerprint: Fingerprint, probing: bool) -> Iterator[tuple[NDArray, NDArray, NDArray]]:
    """Yields batches of windows: the signal in each one's bins, and its middle and length in samples."""
    signal = fingerprint.signal()
    # A copy of every n-th frame of fast motion is unlike the means below, but like every n-th frame.
    openings = np.minimum(np.arange(_BINS), (len(signal) - 1) // _STRIDES[:, None]) * _STRIDES[:, None]
    yield signal[openings], (_BINS - 1) / 2 * _STRIDES, _BINS * _STRIDES
    before = signal.cumsum(0, float) - signal
    starts, lengths = _layout(fingerprint, probing)
    order = np.argsort(starts + lengths / 2)  # windows of one moment compete, so they stay together
    for first in range(0, len(order), _CHUNK):
        start, length = starts[order[first : first + _CHUNK]], lengths[order[first : first + _CHUNK]]
        edges = start[:, None] + length[:, None] * (np.arange(_BINS + 1) / _BINS)
        whole = np.minimum(edges.astype(np.intp), len(signal) - 1)
        sums = before.take(whole, 0) + signal.take(whole, 0) * (edges - whole)[..., None]
        yield (sums[:, 1:] - sums[:, :-1]) * (_BINS / length)[:, None, None], start + (length - 1) / 2, length


def _layout(fingerprint: Fingerprint, probing: bool) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Returns the windows' starts and lengths, in samples. The first window is the whole video."""
    samples = fingerprint.samples
    starts, lengths = [np.zeros(1)], [np.full(1, float(samples))]
    for speed in _SPEEDS if probing and not fingerprint.timed else (1,):
        for seconds in _SECONDS:
            length = seconds / speed / fingerprint.step
            if seconds == _SECONDS[-1] and length < 3.5:  # a time-lapse
                length = _BINS
            if 3.5 <= length <= samples:
                stride = max(length / 16, 1) if probing else length / 4
                count = int((samples - length) / stride) + 1
                starts.append((samples - length) / 2 + (np.arange(count) - (count - 1) / 2) * stride)
                lengths.append(np.full(count, length))
    return np.concatenate(starts), np.concatenate(lengths)
