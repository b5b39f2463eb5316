"""Opening a file as one local video and nothing else."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video import VideoFrame, VideoStream

from kinema.errors import UnreadableVideo

MAX_PIXELS = 8192 * 8192
STALL_SECONDS = 60.0
# No playlists or scripts (hls, concat, dash): they would open other files.
_FORMATS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,asf,ogg,gif,h264,hevc,m4v,mxf,yuv4mpegpipe,ivf,dv,nut,mjpeg,"
    "mp3,wav,aac,flac"  # let in only to be told that they hold no video
)
_OPTIONS = {"format_whitelist": _FORMATS, "protocol_whitelist": "file", "max_pixels": str(MAX_PIXELS)}
# PyAV 18 fails on titles that are not UTF-8 unless told otherwise; 19 needs no telling, and takes none.
ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}


def status(path: str) -> os.stat_result:
    try:
        found = os.stat(path)
    except OSError as error:
        raise UnreadableVideo(path, (error.strerror or "cannot be opened").lower()) from None
    if not stat.S_ISDIR(found.st_mode):
        if not stat.S_ISREG(found.st_mode):
            raise UnreadableVideo(path, "not a regular file")
        if found.st_size == 0:
            raise UnreadableVideo(path, "the file is empty")
    return found


def check_size(path: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UnreadableVideo(path, f"its {width}x{height} picture is over the limit of 8192x8192 pixels")


@contextmanager
def open_video(path: str, *, probe: bool = True) -> Iterator[tuple[InputContainer, VideoStream]]:
    """The first video stream that is no cover picture. FFmpeg's errors in the block name the file.

    Without `probe`, FFmpeg does not decode the first frames to learn about the streams.
    """
    status(path)
    url = "file:" + os.path.abspath(path)
    options, opened = _OPTIONS if probe else _OPTIONS | {"codec_whitelist": "none"}, False
    try:
        with av.open(url, options=options, timeout=STALL_SECONDS, **ANY_METADATA) as container:
            opened = True
            streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
            if not streams:
                raise UnreadableVideo(path, "it has no video stream")
            stream = streams[0]
            if stream.codec_context is None:
                raise UnreadableVideo(path, "there is no decoder for its codec")
            check_size(path, stream.codec_context.width, stream.codec_context.height)
            stream.codec_context.thread_count = 1  # videos are read side by side, one a worker
            yield container, stream
    except av.FFmpegError as error:
        cause = "damaged" if opened else "not a video, or its header is damaged"
        raise UnreadableVideo(path, f"{cause} ({(error.strerror or 'no reason given').lower()})") from None


def lists_beyond_its_end(path: str, stream: VideoStream) -> bool:
    """Whether the header's last packet lies outside the file, as after a download that stopped."""
    entries = stream.index_entries
    last = entries[len(entries) - 1] if len(entries) else None
    return last is not None and last.pos + last.size > os.path.getsize(path)


def packets(path: str, container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
    """The stream's packets that hold data, from the current position."""
    last = time.monotonic()
    try:
        for packet in container.demux(stream):
            if packet.size:
                yield packet
                last = time.monotonic()
            elif time.monotonic() - last > STALL_SECONDS:
                raise UnreadableVideo(path, f"it gave no picture for {STALL_SECONDS:.0f} seconds")
    except IndexError:  # PyAV's answer to a stream that appears in mid-file
        raise UnreadableVideo(path, "damaged (a stream begins in mid-file)") from None


def every_frame(path: str, container: InputContainer, stream: VideoStream) -> Iterator[VideoFrame]:
    """Front to back. A capture may begin between key frames: early errors are no damage."""
    begun = False
    for packet in chain(packets(path, container, stream), [None]):
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            if begun:
                raise
            continue
        begun = begun or bool(frames)
        yield from frames
