"""Finding out how a player shows a video file: at what size, which way up, and in which tones."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from av.video import VideoFrame, VideoStream
from av.video.reformatter import ColorTrc

from kinema.video.container import check_size, open_video, packets
from kinema.video.decode import frames_or_damage
from kinema.video.levels import grey_values, is_deep_grey, measure_levels
from kinema.video.picture import Display, Size
from kinema.video.tones import HDR, only_tagged_as_pq


def display_of(path: str, stream: VideoStream, first: VideoFrame) -> tuple[Size, Display]:
    mirrored, turns = _orientation(first)
    aspect = float(stream.sample_aspect_ratio or 1)  # near 1 it is only the rounding of an earlier resize
    height, width = first.height, max(1, round(first.width * (aspect if abs(aspect - 1) > 0.02 else 1)))
    check_size(path, width, height)
    hdr = _hdr_transfer(path, first)
    levels = (
        measure_levels(map(grey_values, _whole_frames(path))) if is_deep_grey(first) and not hdr else None
    )
    return (width, height) if turns % 2 else (height, width), Display(mirrored, turns, hdr, levels)


def _orientation(frame: VideoFrame) -> tuple[bool, int]:
    """Reads the display matrix, which takes the point (x, y) to (ax + cy, bx + dy), with y downwards."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 0
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    mirrored = a * d < b * c
    angle = np.arctan2(b, -a) if mirrored else np.arctan2(-b, a)
    return mirrored, round(angle / (np.pi / 2)) % 4


def _hdr_transfer(path: str, first: VideoFrame) -> int | None:
    if first.color_trc == ColorTrc.SMPTE2084 and any(map(only_tagged_as_pq, _whole_frames(path, keys=8))):
        return None
    return int(first.color_trc) if first.color_trc in HDR else None


def _whole_frames(path: str, keys: int | None = None) -> Iterator[VideoFrame]:
    """All the undamaged frames, or only so many key frames."""
    with open_video(path) as (container, stream):
        feed = packets(path, container, stream)
        if keys:
            feed = islice((packet for packet in feed if packet.is_keyframe), keys)
        for frame in frames_or_damage(path, stream, feed):
            if isinstance(frame, VideoFrame) and not frame.is_corrupt:
                yield frame
