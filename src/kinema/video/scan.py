"""Reading a whole recording once, front to back, with its times and past its damage."""

import heapq
import os
from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import av
from av.container import InputContainer
from av.video import VideoFrame, VideoStream

from kinema.errors import UnreadableVideo
from kinema.video.container import lists_beyond_its_end, open_video, packets
from kinema.video.index import Look, look_of
from kinema.video.picture import Pixels, Size, to_pixels
from kinema.video.reader import Video

_REORDERED_WITHIN = 6  # frames; AVI gives right frames with their stamps out of order
_JUMP_BACK = 1.0  # seconds; more than this is a new clock, as where two recordings were joined


class TimedFrame(NamedTuple):
    time: float
    pixels: Pixels


class Damage(NamedTuple):
    start: float
    end: float


def scan(
    path: str, size_for: Callable[[Size], Size], fps: float | None = None
) -> Iterator[TimedFrame | Damage]:
    """Each frame at the size that `size_for` gives for the picture's, with seconds from the first."""
    if os.path.isdir(path):
        video = Video(path, fps)
        yield from map(
            TimedFrame, video.times.tolist(), video.stream(range(len(video)), size_for(video.size))
        )
        return
    with open_video(path) as (container, stream):
        look: Look | None = None
        last, damaged = 0.0, False
        for time, frame in _timed(stream, _sound_frames(path, container, stream)):
            if frame is None:
                damaged = True
                continue
            if damaged:
                yield Damage(last, time)
            look = look or look_of(path, stream, frame)
            yield TimedFrame(
                time, to_pixels(frame, size_for((look.height, look.width)), look.turns, look.hdr)
            )
            last, damaged = time, False
        if look is None:
            raise UnreadableVideo(path, "it holds no frame that can be decoded")
        claimed = float((stream.duration or 0) * (stream.time_base or 0))
        if damaged or (stream.frames and claimed > last + 2 and _is_short(stream, path)):
            yield Damage(last, max(last, claimed))


def claimed_seconds(path: str, fps: float | None = None) -> float:
    """What the header says, without reading on; 0 if it does not."""
    if os.path.isdir(path):
        return Video(path, fps).duration
    with open_video(path) as (container, _):
        return (container.duration or 0) / av.time_base


def _is_short(stream: VideoStream, path: str) -> bool:
    return not len(stream.index_entries) or lists_beyond_its_end(path, stream)


def _sound_frames(path: str, container: InputContainer, stream: VideoStream) -> Iterator[VideoFrame | None]:
    """None where something is damaged; what follows leans on it up to the next key frame, and is dropped."""
    waiting = False
    try:
        for packet in chain(packets(path, container, stream), [None]):
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                waiting = True
                yield None
                continue
            for frame in frames:
                waiting = frame.is_corrupt or (waiting and not frame.key_frame)
                yield None if waiting else frame
    except (av.FFmpegError, UnreadableVideo):  # the container itself cannot be followed further
        yield None


def _timed(
    stream: VideoStream, frames: Iterator[VideoFrame | None]
) -> Iterator[tuple[float, VideoFrame | None]]:
    unit, step = float(stream.time_base or 0), 1 / float(stream.guessed_rate or 25)
    held: deque[VideoFrame | None] = deque()
    stamps: list[float] = []
    origin, latest = None, -step

    def release() -> tuple[float, VideoFrame | None]:
        nonlocal origin
        if (frame := held.popleft()) is None:
            origin = float((stream.start_time or 0) * unit) if origin is None else origin
            return 0.0, None
        stamp = heapq.heappop(stamps)
        origin = stamp if origin is None else origin
        return max(0.0, stamp - origin), frame

    shift = 0.0
    for frame in frames:
        if frame is not None:
            stamp = latest + step if frame.pts is None else frame.pts * unit + shift
            if stamp < latest - _JUMP_BACK and stamps:
                shift, stamp = shift + latest + step - stamp, latest + step
            latest = max(latest, stamp)
            heapq.heappush(stamps, stamp)
        held.append(frame)
        if len(held) > _REORDERED_WITHIN:
            yield release()
    while held:
        yield release()
