"""Building the index of a video file, from its packets alone where they can be believed."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoFrame, VideoStream
from numpy.typing import NDArray

from kinema.errors import UnreadableVideo
from kinema.video.clock import sort_timestamps
from kinema.video.container import (
    assumed_fps,
    clock_of,
    is_indexed,
    lists_beyond_its_end,
    open_video,
    packets,
)
from kinema.video.decode import every_frame, reorder_depth
from kinema.video.display import display_of
from kinema.video.index import ORIGIN_TAG, Index, duration_of

# In MP4 and Matroska, one packet of these is one frame and carries its true time.
_ORDERLY_CODECS = frozenset({"h264", "hevc", "vp9", "av1", "mjpeg", "prores"})
_SEEKABLE_CODECS = _ORDERLY_CODECS | {"mpeg2video", "mpeg4", "vp8"}


class _Packet(NamedTuple):
    timestamp: int | None
    duration: int
    is_key: bool
    is_hidden: bool
    """By an edit list."""
    is_flagged: bool
    """As corrupt, by the container."""


def index_file(path: str) -> Index:
    with open_video(path) as (container, stream):
        digest, listed = hashlib.sha1(), list[_Packet]()

        def noted() -> Iterator[av.Packet]:
            for p in packets(path, container, stream):
                # MPEG-TS flags each place where segments were joined, so there only decoding can tell.
                if p.is_corrupt and container.format.name != "mpegts":
                    raise UnreadableVideo(path, "damaged or cut short")
                digest.update(p)
                listed.append(_Packet(p.pts, p.duration or 0, p.is_keyframe, p.is_discard, p.is_corrupt))
                yield p

        clock, depth, fps = clock_of(stream), reorder_depth(stream), assumed_fps(container, stream)
        feed = noted()
        first = next(every_frame(path, stream, feed), None)
        for _ in feed:
            pass
        if first is None:
            raise UnreadableVideo(path, "it holds no frame that can be decoded")
        # Where the packets cannot be taken at their word, a full decode tells, and may yet confirm them.
        decoded = None if _is_orderly(stream, first, listed) else _decoded_timestamps(path, listed)
        timestamps, keys = _seekable(stream, listed, decoded)
        times = clock.times(_in_order(decoded or [], depth) if timestamps is None else timestamps.tolist())
        last_shown = 0 if timestamps is None else listed[-1].duration * clock.unit
        duration = duration_of(times, clock.interval, last_shown)
        _check_complete(path, container, stream, duration)
        size, display = display_of(path, stream, first)
        comment = container.metadata.get("comment", "")
        return Index(
            times,
            duration,
            *size,
            stream.codec_context.codec.canonical_name,
            comment.removeprefix(ORIGIN_TAG) if comment.startswith(ORIGIN_TAG) else digest.hexdigest()[:16],
            display,
            fps,
            timestamps,
            keys,
        )


def _shown(listed: list[_Packet]) -> list[int]:
    return [packet.timestamp for packet in listed if packet.timestamp is not None and not packet.is_hidden]


def _in_order(timestamps: Sequence[int | None], depth: int) -> list[int | None]:
    return [timestamp for timestamp, _ in sort_timestamps(zip(timestamps, repeat(None)), depth)]


def _is_orderly(stream: VideoStream, first: VideoFrame, listed: list[_Packet]) -> bool:
    shown = _shown(listed)
    rising = sorted(shown)
    return (
        is_indexed(stream.container)
        and stream.codec_context.codec.canonical_name in _ORDERLY_CODECS
        and len({packet.timestamp for packet in listed} - {None}) == len(listed)
        and not first.interlaced_frame  # fields may come as packets of their own
        and rising[:1] == [first.pts]
        # If frames may be reordered and yet the timestamps rise, they may tell only the order of decoding.
        and not (stream.codec_context.has_b_frames and shown == rising)
        # More disorder than the codec causes is a clock that goes back.
        and (shown == rising or _in_order(shown, reorder_depth(stream)) == rising)
    )


def _seekable(
    stream: VideoStream, listed: list[_Packet], decoded: list[int | None] | None
) -> tuple[NDArray[np.int64], NDArray[np.int64]] | tuple[None, None]:
    """The frames' timestamps and the key frames' numbers, if each packet is one frame."""
    shown = sorted(set(_shown(listed)))
    if decoded is not None and (
        decoded != shown
        or len(shown) != len(listed)
        or stream.codec_context.codec.canonical_name not in _SEEKABLE_CODECS
    ):
        return None, None
    return np.array(shown), np.union1d([0], np.searchsorted(shown, _shown([p for p in listed if p.is_key])))


def _decoded_timestamps(path: str, listed: list[_Packet]) -> list[int | None]:
    is_flagged, timestamps = any(packet.is_flagged for packet in listed), []
    with open_video(path) as (container, stream):
        for frame in every_frame(path, stream, packets(path, container, stream)):
            if is_flagged and frame.is_corrupt:
                raise UnreadableVideo(path, "damaged or cut short")
            timestamps.append(frame.pts)
    return timestamps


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
