"""A compact record of how a video's picture changes, by which its copies can be recognised.

Each frame is reduced to twelve numbers, and these are stored about ten times a second. `docs/copies.md`
describes the format. Models carry fingerprints, so any change to the numbers needs a new `VERSION`.
"""

import hashlib
import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from kinema.errors import KinemaError
from kinema.video import cache
from kinema.video.reader import Video

VERSION = 1
CHANNELS = 12
SIDE = 32
"""Frames are decoded at this height and width."""
_SAMPLES_A_SECOND = 10
_BYTES_A_SAMPLE = 1 + CHANNELS // 2
_STEPS = 2.0 ** (np.arange(32) / 2 - 3)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MAGIC = b"KFP"
_HEADER = struct.Struct("<ddII?H")  # duration, interval, frames, samples, timed, length of the digest


def _projection(grid: int = 16) -> NDArray[np.float32]:
    bits = np.frombuffer(hashlib.shake_128(b"kinema fingerprint").digest(CHANNELS * grid**2 // 2), np.uint8)
    half = (bits & 1).reshape(CHANNELS, grid, grid // 2) * 2.0 - 1
    weights = np.kron(np.concatenate([half, half[..., ::-1]], 2), np.ones((SIDE // grid,) * 2))
    weights = weights.reshape(CHANNELS, -1) - weights.mean((1, 2))[:, None]
    return (weights / SIDE).T.astype(np.float32)


_PROJECTION = _projection()


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """What is kept of a video in order to recognise its footage elsewhere."""

    digest: str
    duration: float
    frames: int
    interval: float
    """The mean number of seconds from one frame to the next."""
    timed: bool
    """False for a folder of frames, whose clock may run at any rate."""
    code: bytes = field(repr=False)

    @property
    def samples(self) -> int:
        return len(self.code) // _BYTES_A_SAMPLE

    def signal(self) -> NDArray[np.float32]:
        """Returns the samples, of shape (samples, CHANNELS). They divide the duration evenly."""
        rows = np.frombuffer(self.code, np.uint8).reshape(-1, _BYTES_A_SAMPLE)
        levels = np.concatenate([rows[:, 1:] >> 4, rows[:, 1:] & 15], 1) - 8.0
        return np.cumsum(levels * _STEPS[rows[:, :1] % len(_STEPS)], 0).astype(np.float32)


def fingerprint_of(video: Video) -> Fingerprint:
    """Decodes every frame, unless the cache knows the video, and so raises `UnreadableVideo` on damage."""
    clock = hashlib.sha256(np.append(video.times, video.duration).tobytes()).hexdigest()
    key = repr((VERSION, _PROJECTION[:9].sum(), video.index.digest, video.size, video.index.codec, clock))
    with suppress(KinemaError, ValueError):
        (known,) = unpack(cache.read("fingerprints", key) or b"")
        return known
    frames, parts = video.stream(range(len(video)), (SIDE, SIDE)), []
    while batch := list(islice(frames, 256)):
        parts.append((np.stack(batch) @ _LUMA).reshape(len(batch), -1) @ _PROJECTION)
    timed = video.index.pictures is None
    found = from_signal(np.concatenate(parts), video.times, video.duration, video.index.digest, timed)
    cache.write("fingerprints", key, pack([found]))
    return found


def from_signal(
    signal: NDArray[np.float32], times: NDArray[np.float64], duration: float, digest: str, timed: bool
) -> Fingerprint:
    """Makes a fingerprint from each frame's numbers, of shape (frames, CHANNELS), and each frame's time."""
    frames = len(times)
    count = min(frames, max(round(duration * _SAMPLES_A_SECOND), 1 if timed else 48))
    edges = np.append(times, duration)
    integral = np.cumsum(np.vstack([np.zeros(CHANNELS), signal * np.diff(edges)[:, None]]), 0)
    bins = np.linspace(0, duration, count + 1)
    samples = np.diff([np.interp(bins, edges, channel) for channel in integral.T]).T * (count / duration)
    interval = float(times[-1]) / (frames - 1) if frames > 1 else duration
    return Fingerprint(digest, float(duration), frames, interval, timed, _encode(samples))


def _encode(samples: NDArray[np.float64]) -> bytes:
    """Stores each sample as its difference from the one decoded before, so errors do not add up."""
    steps, levels = np.empty(len(samples), np.uint8), np.empty(samples.shape)
    decoded = np.zeros(CHANNELS)
    for number, sample in enumerate(samples):
        change = sample - decoded
        steps[number] = step = _STEPS.searchsorted(np.abs(change).max() / 7.49)
        levels[number] = level = np.rint(change / _STEPS[step])
        decoded += level * _STEPS[step]
    high, low = np.hsplit((levels + 8).astype(np.uint8), 2)
    return np.column_stack([steps, high << 4 | low]).tobytes()


def pack(fingerprints: Sequence[Fingerprint]) -> bytes:
    """Returns the stored form of the fingerprints."""
    squeezer = zlib.compressobj(strategy=zlib.Z_HUFFMAN_ONLY)
    parts = [_MAGIC, bytes([VERSION])]
    for one in fingerprints:
        digest = one.digest.encode()
        header = _HEADER.pack(one.duration, one.interval, one.frames, one.samples, one.timed, len(digest))
        parts.append(squeezer.compress(header + digest + one.code))
    return b"".join([*parts, squeezer.flush()])


def unpack(content: bytes) -> list[Fingerprint]:
    """Reads what `pack` wrote."""
    if content[:4] != _MAGIC + bytes([VERSION]):
        raise KinemaError("the fingerprints are damaged")
    found, place = [], 0
    try:
        body = zlib.decompress(content[4:])
        while place < len(body):
            duration, interval, frames, samples, timed, length = _HEADER.unpack_from(body, place)
            start = place + _HEADER.size + length
            place = start + samples * _BYTES_A_SAMPLE
            digest = body[start - length : start].decode()
            found.append(Fingerprint(digest, duration, frames, interval, timed, body[start:place]))
    except (zlib.error, struct.error, UnicodeDecodeError):
        raise KinemaError("the fingerprints are damaged") from None
    return found
