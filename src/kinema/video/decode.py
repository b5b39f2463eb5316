"""The one loop that turns packets into frames."""

from collections.abc import Iterable, Iterator
from itertools import chain

import av
from av.video import VideoFrame, VideoStream

from kinema.errors import UnreadableVideo
from kinema.video.container import is_indexed
from kinema.video.failures import from_ffmpeg, unreadable


def frames_or_damage(
    path: str, stream: VideoStream, feed: Iterable[av.Packet]
) -> Iterator[VideoFrame | UnreadableVideo]:
    """Yields the frames in the order of showing, and an error for each packet that cannot be decoded."""
    decoder, begun = stream.codec_context, False
    failures: list[UnreadableVideo] = []

    def readable() -> Iterator[av.Packet]:
        try:
            for packet in feed:  # noqa: UP028 (`yield from` would close a feed that the caller reads on)
                yield packet
        except UnreadableVideo as error:  # the container cannot be followed, but the decoder holds more
            failures.append(error)

    for number, packet in enumerate(chain(readable(), [None])):
        try:
            frames = stream.decode(packet)
        except av.FFmpegError as error:
            damage = from_ffmpeg(path, error, pixels=decoder.width * decoder.height)
            # A capture may begin between key frames, so what fails before its first frame is no damage.
            begun = begun or (number == 0 and _is_a_beginning(stream, packet))
            if begun or not isinstance(error, av.InvalidDataError):
                yield damage
            continue
        for frame in frames:
            begun = True
            if frame.is_corrupt:
                unreadable(path, "damaged", pixels=frame.width * frame.height)  # raises if memory is short
            yield frame
    yield from failures


def _is_a_beginning(stream: VideoStream, packet: av.Packet | None) -> bool:
    return packet is not None and packet.is_keyframe and is_indexed(stream.container)


def every_frame(path: str, stream: VideoStream, feed: Iterable[av.Packet]) -> Iterator[VideoFrame]:
    """Yields the same frames, and raises at the first packet that cannot be decoded."""
    for item in frames_or_damage(path, stream, feed):
        if isinstance(item, UnreadableVideo):
            raise item
        yield item


def reorder_depth(stream: VideoStream) -> int:
    """By how many places the timestamps of this stream's decoded frames may be out of order."""
    if stream.container.format.name == "avi":  # it has only the order of decoding, with up to 16 B-frames
        return 16
    return 6 if stream.codec_context.has_b_frames else 0
