"""A compact record of how a video's picture changes, by which its copies can be recognised.

Each frame is reduced to six numbers, which are stored in about two bytes. `docs/copies.md` describes the
format. Models carry fingerprints, so any change to these numbers or their layout needs a new `VERSION`.
"""

import hashlib
import math
import os
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from kinema.errors import KinemaError
from kinema.video import cache
from kinema.video.container import status
from kinema.video.reader import Video

VERSION = 1
CHANNELS = 6
"""How many numbers stand for one frame."""
SIDE = 32
"""Frames are decoded at this height and width."""
# Lower spatial frequencies tell two people apart less well, and higher ones do not survive rescaling.
_LOWEST_FREQUENCY, _HIGHEST_FREQUENCY = 4, 18
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_HIGHEST_RATE = 31
_MOST_SAMPLES_A_FRAME = 32
_SCALES = 2.0 ** (np.arange(32) / 2 - 1)
_COARSE_LEVELS, _FINE_LEVELS = 3, 7
_PRECISE_RATE, _PRECISE_SAMPLES = 20, 40
_BYTES_A_SAMPLE = 1 + CHANNELS // 2
_MAGIC = b"KFP"
_HEADER = np.dtype(
    [
        *((name, "<f8") for name in ("duration", "interval", "step")),
        *((name, "<u4") for name in ("frames", "samples", "digest_bytes")),
        ("timed", "u1"),
    ]
)


def _projection() -> NDArray[np.float32]:
    """Returns one pattern of pixel weights for each channel: a sum of cosines with pseudo-random signs.

    Only even horizontal frequencies take part, so a picture and its mirror image give the same numbers.
    """
    down, across = np.mgrid[:SIDE, :SIDE]
    squared = down**2 + across**2
    noise = hashlib.shake_128(b"kinema fingerprint").digest(CHANNELS * SIDE**2)
    signs = (np.frombuffer(noise, np.uint8) & 1).reshape(CHANNELS, SIDE, SIDE) * 2.0 - 1
    band = (across % 2 == 0) & (squared > _LOWEST_FREQUENCY**2) & (squared <= _HIGHEST_FREQUENCY**2)
    weights = signs * band * 2 / np.sqrt(band.sum())
    cosines = np.cos(np.pi * down * (across + 0.5) / SIDE) * np.sqrt(np.where(down, 2, 1) / SIDE)
    return (cosines.T @ weights @ cosines).reshape(CHANNELS, -1).T.astype(np.float32)


_PROJECTION = _projection()


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """What is kept of a video in order to recognise its footage elsewhere."""

    digest: str
    duration: float
    frames: int
    interval: float
    """The mean number of seconds from one frame to the next."""
    step: float
    """The seconds from one sample to the next. Most videos have one sample for each frame."""
    timed: bool
    """False for footage that states no frame rate, such as numbered frames: its clock may be wrong."""
    code: bytes = field(repr=False)

    @property
    def samples(self) -> int:
        return len(self.code) // _BYTES_A_SAMPLE

    def signal(self) -> NDArray[np.float32]:
        """Decodes the samples, of shape (samples, CHANNELS). The first lies at time 0."""
        pairs = np.frombuffer(self.code, np.uint8).reshape(-1, _BYTES_A_SAMPLE)[:, 1:]
        levels = np.concatenate([pairs >> 4, pairs & 15], 1) - 8.0
        return (levels * self.scales()[:, None]).cumsum(0).astype(np.float32)

    def scales(self) -> NDArray[np.float64]:
        """Returns the unit to which each sample was rounded."""
        return _SCALES[np.frombuffer(self.code, np.uint8)[::_BYTES_A_SAMPLE].cumsum() % len(_SCALES)]


def fingerprint_of(video: Video) -> Fingerprint:
    """Decodes every frame, unless the cache knows the video, and so raises `UnreadableVideo` on damage."""
    index, file = video.index, status(video.path)
    # The digest alone is no key: a prepared copy, or the same packets turned upright, shows other pixels.
    source = os.path.realpath(video.path), file.st_size, file.st_mtime_ns, index.digest, index.revision
    clock = hashlib.sha256(np.append(video.times, video.duration).tobytes()).hexdigest()
    key = ascii((VERSION, source, clock))
    with suppress(KinemaError, ValueError):
        (known,) = unpack(cache.read("fingerprint", key) or b"")
        return known
    frames, parts = video.stream(range(len(video)), (SIDE, SIDE)), []
    while batch := list(islice(frames, 256)):
        parts.append(project(np.stack(batch)))
    timed = index.assumed_fps is None
    found = from_signal(np.concatenate(parts), video.times, video.duration, index.digest, timed)
    cache.write("fingerprint", key, pack([found]))
    return found


def project(frames: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Reduces RGB frames of shape (T, SIDE, SIDE, 3) to a signal of shape (T, CHANNELS)."""
    return (frames.reshape(-1, 3) @ _LUMA).reshape(len(frames), -1) @ _PROJECTION


def from_signal(
    signal: NDArray[np.floating], times: NDArray[np.float64], duration: float, digest: str, timed: bool
) -> Fingerprint:
    """Makes a fingerprint from each frame's numbers and each frame's time."""
    frames, last = len(times), float(times[-1])
    step = interval = last / (frames - 1) if last > 0 else duration
    if np.abs(times - interval * np.arange(frames)).max() > interval / 2:  # a variable frame rate
        step = max(float(np.median(np.diff(times))), interval / _MOST_SAMPLES_A_FRAME)
    if timed:
        step *= math.ceil(1 / step / _HIGHEST_RATE)
    moments = step * np.arange(int(last / step + 1e-6) + 1)
    shown = np.searchsorted(times, moments + min(step, interval) / 2, side="right") - 1
    # Few samples may as well be precise ones.
    few = step > 1 / _PRECISE_RATE or len(shown) <= _PRECISE_SAMPLES
    code = _encode(signal[shown], _FINE_LEVELS if few else _COARSE_LEVELS)
    return Fingerprint(digest, float(duration), frames, interval, step, timed, code)


def _encode(samples: NDArray[np.floating], highest_level: int) -> bytes:
    """Stores each sample as its difference from the one decoded before, so that errors do not add up."""
    exponents, levels = np.empty(len(samples), int), np.empty(samples.shape)
    decoded = np.zeros(CHANNELS)
    for number, sample in enumerate(samples):
        change = sample - decoded
        # The first change is the whole picture, and so needs all that four bits can hold.
        least_scale = np.abs(change).max() / ((highest_level if number else _FINE_LEVELS) + 0.49)
        exponents[number] = exponent = _SCALES.searchsorted(least_scale)
        levels[number] = level = np.rint(change / _SCALES[exponent])
        decoded += level * _SCALES[exponent]
    high, low = np.hsplit((levels + 8).astype(np.uint8), 2)
    changes = np.diff(exponents, prepend=0) % len(_SCALES)
    return np.column_stack([changes.astype(np.uint8), high << 4 | low]).tobytes()


def pack(fingerprints: Sequence[Fingerprint]) -> bytes:
    """Returns the stored form of the fingerprints."""
    digests = [one.digest.encode() for one in fingerprints]
    headers = np.array(
        [
            (one.duration, one.interval, one.step, one.frames, one.samples, len(digest), one.timed)
            for one, digest in zip(fingerprints, digests, strict=True)
        ],
        _HEADER,
    )
    rows = np.frombuffer(b"".join(one.code for one in fingerprints), np.uint8).reshape(-1, _BYTES_A_SAMPLE)
    sections = [len(headers).to_bytes(4, "little"), headers.tobytes(), b"".join(digests)]
    sections += [column.tobytes() for column in rows.T]  # like bytes together compress better
    compressor = zlib.compressobj(strategy=zlib.Z_FILTERED)
    compressed = (compressor.compress(section) + compressor.flush(zlib.Z_BLOCK) for section in sections)
    return b"".join([_MAGIC, bytes([VERSION]), *compressed, compressor.flush()])


def unpack(content: bytes) -> list[Fingerprint]:
    """Reads what `pack` wrote, and raises `KinemaError` for anything else."""
    if len(content) <= len(_MAGIC) or not content.startswith(_MAGIC):
        raise KinemaError("the video fingerprints are damaged")
    if (version := content[len(_MAGIC)]) != VERSION:
        raise KinemaError(f"the video fingerprints are of version {version}, which this Kinema cannot read")
    try:
        return _parse(zlib.decompress(content[len(_MAGIC) + 1 :]))
    except (zlib.error, ValueError):
        raise KinemaError("the video fingerprints are damaged") from None


def _parse(body: bytes) -> list[Fingerprint]:
    headers = np.frombuffer(body, _HEADER, int.from_bytes(body[:4], "little"), 4)
    place, row = 4 + headers.nbytes, 0
    columns = np.frombuffer(body, np.uint8, offset=place + int(headers["digest_bytes"].sum()))
    rows = columns.reshape(_BYTES_A_SAMPLE, int(headers["samples"].sum())).T
    found = []
    for duration, interval, step, frames, samples, digest_bytes, timed in headers.tolist():
        if not all(0 < value < math.inf for value in (duration, interval, step, frames, samples)):
            raise ValueError("a header is out of range")
        digest, code = body[place : place + digest_bytes].decode(), rows[row : row + samples].tobytes()
        found.append(Fingerprint(digest, duration, frames, interval, step, bool(timed), code))
        place, row = place + digest_bytes, row + samples
    return found
