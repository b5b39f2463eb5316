"""Which frames a video has, and when. Built once and cached by the file's size and time of change."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoFrame, VideoStream
from av.video.reformatter import ColorTrc
from numpy.typing import NDArray
from platformdirs import user_cache_dir

from kinema.errors import KinemaError, UnreadableVideo
from kinema.files import write_text
from kinema.video.container import check_size, every_frame, lists_beyond_its_end, open_video, packets, status
from kinema.video.names import frame_names, listing
from kinema.video.picture import read_picture, to_pixels
from kinema.video.tones import HDR, only_tagged_as_pq

FOLDER_FPS = 30.0
GLANCE = (4, 4)
ORIGIN_TAG = "kinema prepared from "
"""Begins a prepared video's comment; its original's digest follows, and stands for it too."""
_CACHE_VERSION = 2
# In these, one packet is one frame and carries its true time.
_ORDERLY_FORMATS = ("mov,", "matroska,")
_ORDERLY_CODECS = frozenset({"h264", "hevc", "vp9", "av1", "mjpeg", "prores"})
_SEEKABLE_CODECS = _ORDERLY_CODECS | {"mpeg2video", "mpeg4", "vp8"}


class _Packet(NamedTuple):
    stamp: int | None
    is_key: bool
    is_hidden: bool
    """By an edit list."""


class Look(NamedTuple):
    """How a player shows a stream's frames."""

    height: int
    width: int
    turns: int
    hdr: int | None


@dataclass(frozen=True)
class Index:
    times: NDArray[np.float64]
    """When each frame is shown, in seconds from the first."""
    duration: float
    height: int
    width: int
    codec: str
    digest: str
    """Of the encoded pictures: the same for a copy under any name."""
    glance: list[int]
    """The first frame, tiny."""
    turns: int = 0
    hdr: int | None = None
    stamps: NDArray[np.int64] | None = None
    """Each frame's timestamp in the stream's units; None where seeking cannot be trusted."""
    keys: NDArray[np.int64] | None = None
    """Numbers of the frames at which decoding can begin."""
    pictures: list[str] | None = None
    """File names, in a folder of frames."""


def index_of(path: str) -> Index:
    found = status(path)
    return _cached(path, os.path.realpath(path), found.st_size, found.st_mtime_ns)


@lru_cache(maxsize=4096)
def _cached(path: str, real_path: str, size: int, changed: int) -> Index:
    key = hashlib.sha256(ascii((real_path, size, changed, _CACHE_VERSION)).encode()).hexdigest()[:32]
    entry = Path(os.environ.get("KINEMA_CACHE") or user_cache_dir("kinema"), "index", key[:2], key)
    with suppress(OSError, ValueError, TypeError):
        stored = json.loads(entry.read_bytes())
        arrays = {name: np.array(stored[name]) for name in ("times", "stamps", "keys") if stored[name]}
        return Index(**stored | arrays)
    index = _index_folder(path) if os.path.isdir(path) else _index_file(path)
    with suppress(KinemaError):  # a read-only home costs time, nothing else
        write_text(entry, json.dumps(vars(index), default=np.ndarray.tolist), durable=False)
    return index


def _index_folder(path: str) -> Index:
    try:
        names = frame_names(listing(path)[1])
        if not names:
            raise UnreadableVideo(path, "the folder holds no numbered pictures")
        files = [Path(path, name) for name in names]
        digest = hashlib.sha1(repr([file.stat().st_size for file in files]).encode())
        for file in files[:: max(1, len(files) // 4)]:
            digest.update(file.read_bytes())
    except OSError as error:
        raise UnreadableVideo(path, str(error)) from None
    height, width, _ = read_picture(str(files[0])).shape
    glance = read_picture(str(files[0]), GLANCE).ravel().tolist()
    times, duration = np.arange(len(names)) / FOLDER_FPS, len(names) / FOLDER_FPS
    return Index(times, duration, height, width, "frames", digest.hexdigest()[:16], glance, pictures=names)


def _index_file(path: str) -> Index:
    with open_video(path) as (container, stream):
        digest = hashlib.sha1()
        first: VideoFrame | None = None
        listed: list[_Packet] = []
        last_shown = 0
        for packet in packets(path, container, stream):
            if packet.is_corrupt:
                raise UnreadableVideo(path, "damaged or cut short")
            digest.update(packet)
            listed.append(_Packet(packet.pts, packet.is_keyframe, packet.is_discard))
            last_shown = packet.duration or 0
            if first is None:
                with suppress(av.InvalidDataError):
                    first = next(iter(stream.decode(packet)), None)
        first = first or next(iter(stream.decode(None)), None)
        if first is None:
            raise UnreadableVideo(path, "it holds no frame that can be decoded")
        unit = float(stream.time_base or 0)
        # Where the packets cannot be taken at their word, a full decode tells, and may yet confirm them.
        decoded = None if _is_orderly(container, stream, first, listed) else _decoded_stamps(path)
        stamps, keys = _seekable(stream, listed, decoded)
        step = 1 / float(stream.guessed_rate or stream.average_rate or 25)
        times = _times(decoded or [], unit, step) if stamps is None else (stamps - stamps[0]) * unit
        step = float(np.median(np.diff(times))) if len(times) > 1 else step
        duration = float(times[-1]) + max(step, last_shown * unit if stamps is not None else 0)
        _check_complete(path, container, stream, duration)
        look = look_of(path, stream, first)
        glance = (
            to_pixels(first, (32, 32), look.turns, look.hdr).reshape(4, 8, 4, 8, 3).mean((1, 3)).astype(int)
        )
        comment = container.metadata.get("comment", "")
        return Index(
            times,
            duration,
            codec=stream.codec_context.codec.canonical_name,
            digest=comment.removeprefix(ORIGIN_TAG)
            if comment.startswith(ORIGIN_TAG)
            else digest.hexdigest()[:16],
            glance=glance.ravel().tolist(),
            stamps=stamps,
            keys=keys,
            **look._asdict(),
        )


def look_of(path: str, stream: VideoStream, first: VideoFrame) -> Look:
    turns = round(first.rotation / 90) % 4
    aspect = float(stream.sample_aspect_ratio or 1)  # near 1 it is only the rounding of an earlier resize
    height, width = first.height, max(1, round(first.width * (aspect if abs(aspect - 1) > 0.02 else 1)))
    check_size(path, width, height)
    height, width = (width, height) if turns % 2 else (height, width)
    return Look(height, width, turns, _hdr_transfer(path, first))


def _shown(listed: list[_Packet]) -> list[int]:
    return [packet.stamp for packet in listed if packet.stamp is not None and not packet.is_hidden]


def _is_orderly(
    container: InputContainer, stream: VideoStream, first: VideoFrame, listed: list[_Packet]
) -> bool:
    shown = _shown(listed)
    return (
        container.format.name.startswith(_ORDERLY_FORMATS)
        and stream.codec_context.codec.canonical_name in _ORDERLY_CODECS
        and len({packet.stamp for packet in listed} - {None}) == len(listed)
        and not first.interlaced_frame  # fields may come as packets of their own
        and min(shown, default=None) == first.pts
        # If frames may be reordered and yet the stamps rise, they may tell only the order of decoding.
        and not (stream.codec_context.has_b_frames and shown == sorted(shown))
    )


def _seekable(
    stream: VideoStream, listed: list[_Packet], decoded: list[int | None] | None
) -> tuple[NDArray[np.int64], NDArray[np.int64]] | tuple[None, None]:
    """The frames' stamps and the key frames' numbers, if each packet is one frame."""
    shown = sorted(set(_shown(listed)))
    if decoded is not None and (
        decoded != shown
        or len(shown) != len(listed)
        or stream.codec_context.codec.canonical_name not in _SEEKABLE_CODECS
    ):
        return None, None
    return np.array(shown), np.union1d([0], np.searchsorted(shown, _shown([p for p in listed if p.is_key])))


def _hdr_transfer(path: str, first: VideoFrame) -> int | None:
    if first.color_trc == ColorTrc.SMPTE2084:
        with open_video(path) as (container, stream):
            keys = islice((packet for packet in packets(path, container, stream) if packet.is_keyframe), 8)
            if any(
                only_tagged_as_pq(frame) for packet in chain(keys, [None]) for frame in stream.decode(packet)
            ):
                return None
    return int(first.color_trc) if first.color_trc in HDR else None


def _decoded_stamps(path: str) -> list[int | None]:
    with open_video(path) as (container, stream):
        return [frame.pts for frame in every_frame(path, container, stream)]


def _times(stamps: list[int | None], unit: float, step: float) -> np.ndarray:
    # Frames leave the decoder in showing order even where their stamps do not, as in AVI.
    known = np.unique([stamp for stamp in stamps if stamp is not None])
    return (known - known[0]) * unit if len(known) == len(stamps) and unit else np.arange(len(stamps)) * step


def _check_complete(path: str, container: InputContainer, stream: VideoStream, duration: float) -> None:
    """A download that stopped between two packets shows only against what the header lists."""
    if container.format.name.startswith("mov,"):
        cut = lists_beyond_its_end(path, stream)
    elif container.format.name.startswith("matroska,") and (tag := stream.metadata.get("DURATION")):
        try:
            end: float = sum(float(part) * 60.0**place for place, part in enumerate(reversed(tag.split(":"))))
        except ValueError:
            return
        cut = duration + (stream.start_time or 0) * float(stream.time_base or 0) < 0.9 * end - 0.2
    else:
        return
    if cut:
        raise UnreadableVideo(path, "cut short: its header lists frames that are not in the file")
