"""Decoding chosen frames with as little work as gives the result of a front-to-back decode."""

from collections.abc import Iterator, Sequence
from itertools import chain

import av
import numpy as np
from av.container import InputContainer
from av.video import VideoFrame, VideoStream
from av.video.frame import PictureType

from kinema.errors import UnreadableVideo
from kinema.video.container import every_frame, open_video, packets
from kinema.video.index import Index

# Passing over packets without decoding them is cheaper than a seek, up to about this many.
_WORTH_A_SEEK = 24


def decode(path: str, index: Index, wanted: Sequence[int]) -> Iterator[VideoFrame]:
    """The frames with these numbers, which rise strictly."""
    done = 0
    if index.stamps is not None:
        for frame in _by_seeking(path, index, wanted):
            yield _sound(path, frame, wanted[done])
            done += 1
    if done < len(wanted):
        yield from _from_the_start(path, index, wanted[done:])


def _sound(path: str, frame: VideoFrame, number: int) -> VideoFrame:
    if frame.is_corrupt:
        raise UnreadableVideo(path, f"damaged at frame {number}")
    return frame


def _from_the_start(path: str, index: Index, wanted: Sequence[int]) -> Iterator[VideoFrame]:
    done = 0
    with open_video(path) as (container, stream):
        for number, frame in enumerate(every_frame(path, container, stream)):
            if number == wanted[done]:
                if index.stamps is not None and frame.pts != index.stamps[number]:
                    break  # frames before this one were lost, so it is not the one asked for
                yield _sound(path, frame, number)
                done += 1
                if done == len(wanted):
                    return
    raise UnreadableVideo(path, f"damaged: frame {wanted[done]} cannot be decoded")


def _by_seeking(path: str, index: Index, wanted: Sequence[int]) -> Iterator[VideoFrame]:
    """Stops early, without an error, when the file does not behave as its index says."""
    assert index.stamps is not None and index.keys is not None
    # H.264 describes itself, and the index has seen the rest.
    with open_video(path, probe=index.codec != "h264") as (container, stream):
        feed, position = packets(path, container, stream), 0
        stretches = _stretches(index.keys, wanted)
        if index.codec == "mpeg4" and stretches[0][0]:
            # The first packet names the encoder, and with it the decoder's rounding.
            stream.decode(next(feed))
            stream.codec_context.flush_buffers()
        for key, numbers in stretches:
            stamps = index.stamps[numbers].tolist()
            key_stamp = int(index.stamps[key]) if key else None
            if key_stamp is not None:
                feed = _from_key(path, container, stream, feed, key_stamp, key - position)
            count = 0
            for frame in _decode_stretch(stream, feed, set(stamps)):
                if key_stamp is not None and frame.pts is not None and frame.pts >= key_stamp:
                    # Under intra refresh a "key" frame is only the start of a gradual recovery.
                    if frame.pts != key_stamp or frame.pict_type != PictureType.I:
                        return
                    key_stamp = None
                if count < len(stamps) and frame.pts == stamps[count]:
                    yield frame
                    count += 1
            if count < len(stamps):
                return
            stream.codec_context.flush_buffers()
            position = numbers[-1]


def _stretches(keys: np.ndarray, wanted: Sequence[int]) -> list[tuple[int, list[int]]]:
    """The wanted frames, grouped under the key frames that decoding starts from."""
    stretches: list[tuple[int, list[int]]] = []
    before = keys[np.searchsorted(keys, wanted, side="right") - 1].tolist()
    for key, number in zip(before, wanted, strict=True):
        if stretches and key <= stretches[-1][1][-1] + 1:
            stretches[-1][1].append(number)
        else:
            stretches.append((key, [number]))
    return stretches


def _from_key(
    path: str, container: InputContainer, stream: VideoStream, feed: Iterator[av.Packet], stamp: int, gap: int
) -> Iterator[av.Packet]:
    """Packets from the key frame with this stamp on; none if it cannot be found."""
    # With reordered frames the key's packet may have been read already, as part of the stretch before.
    if gap > _WORTH_A_SEEK or stream.codec_context.has_b_frames:
        has_no_index = container.format.name.startswith("mpeg")  # so the seek lands only somewhere near
        container.seek(stamp - round(has_no_index / (stream.time_base or 1)), stream=stream)
        feed = packets(path, container, stream)
    for packet in feed:
        if packet.pts == stamp:
            return chain([packet], feed)
        if packet.is_keyframe and (packet.pts or 0) > stamp:
            break
    return iter(())


def _decode_stretch(stream: VideoStream, feed: Iterator[av.Packet], stamps: set[int]) -> Iterator[VideoFrame]:
    # In HEVC a "non-reference" frame may still serve a higher temporal layer, so only H.264 skips.
    decoder = stream.codec_context
    may_skip = decoder.name == "h264"
    for packet in feed:
        if may_skip:
            decoder.skip_frame = "DEFAULT" if packet.pts in stamps else "NONREF"
        yield from stream.decode(packet)
        stamps.discard(packet.pts)
        if not stamps:
            break
    yield from stream.decode(None)
