"""Decoding chosen frames with as little work as gives the result of a front-to-back decode."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoFrame, VideoStream
from av.video.frame import PictureType

from kinema.video.container import CAPTURES, open_video, packets
from kinema.video.decode import every_frame
from kinema.video.failures import unreadable
from kinema.video.index import Index

# Passing over packets without decoding them is cheaper than a seek, up to about this many.
_WORTH_A_SEEK = 24


def chosen_frames(path: str, index: Index, wanted: Sequence[int]) -> Iterator[VideoFrame]:
    """The frames with these numbers, which rise strictly."""
    done = 0
    if index.timestamps is not None:
        for frame in _by_seeking(path, index, wanted):
            yield _check_not_corrupt(path, frame, wanted[done])
            done += 1
    if done < len(wanted):
        yield from _from_the_start(path, index, wanted[done:])


def _check_not_corrupt(path: str, frame: VideoFrame, number: int) -> VideoFrame:
    if frame.is_corrupt:
        raise unreadable(path, f"damaged at frame {number}")
    return frame


def _from_the_start(path: str, index: Index, wanted: Sequence[int]) -> Iterator[VideoFrame]:
    done = 0
    with open_video(path) as (container, stream):
        for number, frame in enumerate(every_frame(path, stream, packets(path, container, stream))):
            if number == wanted[done]:
                if index.timestamps is not None and frame.pts != index.timestamps[number]:
                    break  # frames before this one were lost, so it is not the one asked for
                yield _check_not_corrupt(path, frame, number)
                done += 1
                if done == len(wanted):
                    return
    raise unreadable(path, f"damaged: frame {wanted[done]} cannot be decoded")


def _by_seeking(path: str, index: Index, wanted: Sequence[int]) -> Iterator[VideoFrame]:
    """Stops early, without an error, when the file does not behave as its index says."""
    assert index.timestamps is not None and index.keys is not None
    # H.264 describes itself, and the index has seen the rest.
    with open_video(path, probe=index.codec != "h264") as (container, stream):
        feed, position = packets(path, container, stream), 0
        groups = _groups(index.keys, wanted)
        if index.codec == "mpeg4" and groups[0][0]:
            # The first packet names the encoder, and with it the decoder's rounding.
            next(every_frame(path, stream, islice(feed, 1)), None)
            stream.codec_context.flush_buffers()
        for key, numbers in groups:
            timestamps = index.timestamps[numbers].tolist()
            key_timestamp = int(index.timestamps[key]) if key else None
            if key_timestamp is not None:
                feed = _from_key(path, container, stream, feed, key_timestamp, key - position)
            count = 0
            for frame in every_frame(path, stream, _packets_up_to(stream, feed, set(timestamps))):
                if key_timestamp is not None and frame.pts is not None and frame.pts >= key_timestamp:
                    # Under intra refresh a "key" frame is only the start of a gradual recovery.
                    if frame.pts != key_timestamp or frame.pict_type != PictureType.I:
                        return
                    key_timestamp = None
                if count < len(timestamps) and frame.pts == timestamps[count]:
                    yield frame
                    count += 1
            if count < len(timestamps):
                return
            stream.codec_context.flush_buffers()
            position = numbers[-1]


def _groups(keys: np.ndarray, wanted: Sequence[int]) -> list[tuple[int, list[int]]]:
    """The wanted frames, grouped under the key frames that decoding starts from."""
    groups: list[tuple[int, list[int]]] = []
    before = keys[np.searchsorted(keys, wanted, side="right") - 1].tolist()
    for key, number in zip(before, wanted, strict=True):
        if groups and key <= groups[-1][1][-1] + 1:
            groups[-1][1].append(number)
        else:
            groups.append((key, [number]))
    return groups


def _from_key(
    path: str,
    container: InputContainer,
    stream: VideoStream,
    feed: Iterator[av.Packet],
    timestamp: int,
    gap: int,
) -> Iterator[av.Packet]:
    """Packets from the key frame with this timestamp on; none if it cannot be found."""
    # With reordered frames the key's packet may have been read already, as part of the group before.
    if (gap > _WORTH_A_SEEK or stream.codec_context.has_b_frames) and container.format.name not in CAPTURES:
        has_no_index = container.format.name.startswith("mpeg")  # so the seek lands only somewhere near
        try:
            container.seek(timestamp - round(has_no_index / (stream.time_base or 1)), stream=stream)
        except av.FFmpegError:  # as across a long gap, in a file that plays well
            return iter(())
        feed = packets(path, container, stream)
    for packet in feed:
        if packet.pts == timestamp:
            return chain([packet], feed)
        if packet.is_keyframe and (packet.pts or 0) > timestamp:
            break
    return iter(())


def _packets_up_to(
    stream: VideoStream, feed: Iterator[av.Packet], timestamps: set[int]
) -> Iterator[av.Packet]:
    """The packets up to the last wanted one, with the decoder set to skip what no wanted frame needs."""
    # In HEVC a "non-reference" frame may still serve a higher temporal layer, so only H.264 skips.
    decoder = stream.codec_context
    may_skip = decoder.name == "h264"
    for packet in feed:
        if may_skip:
            decoder.skip_frame = "DEFAULT" if packet.pts in timestamps else "NONREF"
        yield packet
        timestamps.discard(packet.pts)
        if not timestamps:
            break
