"""Reading a whole recording once, front to back, with its times and past its damage."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import av
from av.container import InputContainer
from av.video import VideoFrame, VideoStream

from kinema.errors import UnreadableVideo
from kinema.video.clock import check_fps, sort_timestamps
from kinema.video.container import assumed_fps, clock_of, lists_beyond_its_end, open_video, packets
from kinema.video.decode import frames_or_damage, reorder_depth
from kinema.video.display import display_of
from kinema.video.failures import reading
from kinema.video.names import is_picture_name
from kinema.video.picture import Pixels, Size, to_pixels
from kinema.video.reader import Video

T = TypeVar("T")


class TimedFrame(NamedTuple):
    time: float
    pixels: Pixels


class Damage(NamedTuple):
    start: float
    end: float


def scan(
    path: str, size_for: Callable[[Size], Size], fps: float | None = None
) -> Iterator[TimedFrame | Damage]:
    """Yields each frame at the size that `size_for` gives for the picture's, at the time that `Video` gives.

    `fps` is the frame rate of footage that states none.
    """
    if is_sequence(path):
        video = Video(path, fps)
        pictures = video.stream(range(len(video)), size_for(video.size))
        yield from map(TimedFrame, video.times.tolist(), pictures)
        return
    with reading(path), open_video(path) as (container, stream):
        slower, shown = _slowing(container, stream, fps), None

        def converted(frame: VideoFrame) -> Pixels:
            nonlocal shown
            size, display = shown = shown or display_of(path, stream, frame)
            return to_pixels(frame, size_for(size), display)

        last, damaged = 0.0, False
        for time, _, pixels in timed_frames(path, container, stream, converted):
            if pixels is None:
                damaged = True
                continue
            if damaged:
                yield Damage(last, time * slower)
            last, damaged = time * slower, False
            yield TimedFrame(last, pixels)
        if shown is None:
            raise UnreadableVideo(path, "it holds no frame that can be decoded")
        claimed = float((stream.duration or 0) * (stream.time_base or 0))
        if damaged or (stream.frames and claimed > last / slower + 2 and _is_short(stream, path)):
            yield Damage(last, max(last, claimed * slower))


def claimed_seconds(path: str, fps: float | None = None) -> float:
    """The length that the header states, without reading on; 0 if it states none."""
    if is_sequence(path):
        return Video(path, fps).duration
    with open_video(path) as (container, stream):
        return max(0, container.duration or 0) / av.time_base * _slowing(container, stream, fps)


def is_sequence(path: str) -> bool:
    """Whether this is a folder of frames or a TIFF stack, which FFmpeg does not read."""
    return os.path.isdir(path) or is_picture_name(path)


def timed_frames(
    path: str, container: InputContainer, stream: VideoStream, convert: Callable[[VideoFrame], T]
) -> Iterator[tuple[float, int | None, T | None]]:
    """Yields the time and the timestamp of each frame with what `convert` makes of it, or None if damaged.

    Frames lean on a damaged one up to the next key frame, and count as damaged too.
    """

    def frames() -> Iterator[tuple[int | None, T | None]]:
        waiting = False
        for number, item in enumerate(frames_or_damage(path, stream, packets(path, container, stream))):
            if isinstance(item, UnreadableVideo):
                waiting = True
                yield None if number else stream.start_time, None
            else:
                waiting = item.is_corrupt or (waiting and not item.key_frame)
                yield item.pts, None if waiting else convert(item)

    ordered = sort_timestamps(frames(), reorder_depth(stream))
    for time, (timestamp, frame) in clock_of(stream).timed((pair[0], pair) for pair in ordered):
        yield time, timestamp, frame


def _slowing(container: InputContainer, stream: VideoStream, fps: float | None) -> float:
    if fps is None:
        return 1.0
    check_fps(fps)
    return (assumed_fps(container, stream) or fps) / fps


def _is_short(stream: VideoStream, path: str) -> bool:
    return not len(stream.index_entries) or lists_beyond_its_end(path, stream)
