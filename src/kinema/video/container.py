"""Opening a file as one local video and nothing else."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import av
from av.container import Container, InputContainer
from av.format import Flags
from av.stream import Disposition
from av.video import VideoStream

from kinema.errors import UnreadableVideo
from kinema.video.clock import Clock
from kinema.video.failures import from_ffmpeg

MAX_PIXELS = 8192 * 8192
STALL_SECONDS = 60.0
# No playlists, scripts or formats in several parts (hls, concat, dash, mlv): they would open other files.
_FORMATS = (
    "mov,matroska,avi,mpeg,mpegts,mpegvideo,flv,asf,ogg,gif,h264,hevc,m4v,mxf,yuv4mpegpipe,ivf,dv,nut,mjpeg,"
    "av1,obu,vvc,h261,h263,vc1,dnxhd,rm,wtv,gxf,nuv,live_flv,"
    "dhav,mpjpeg,jpeg_pipe,hxvs,ifv,ingenient,iv8,luodat,lvf,mxg,nc,sdr2,cine,ser,"  # cameras' own
    "mp3,wav,aac,flac"  # let in only to be told that they hold no video
)
# Saved from a live camera, these have no index, and end wherever the capture was stopped.
CAPTURES = ("dhav", "mpjpeg")
_BARE = ("jpeg_pipe", "ser")  # FFmpeg reads no times from them, yet does not flag them so
_LONGEST_PART_HEADER = 1024  # bytes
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
    """Opens the first video stream that is no cover picture.

    Without `probe`, FFmpeg does not decode the first frames to learn about the streams.
    """
    status(path)
    url = "file:" + os.path.abspath(path)
    options = _OPTIONS if probe else _OPTIONS | {"codec_whitelist": "none"}
    try:
        container = av.open(url, options=options, timeout=STALL_SECONDS, **ANY_METADATA)
    except av.FFmpegError as error:
        raise from_ffmpeg(path, error, "not a video, or its header is damaged") from None
    with container:
        streams = [s for s in container.streams.video if not s.disposition & Disposition.attached_pic]
        if not streams:
            raise UnreadableVideo(path, "it has no video stream")
        stream = streams[0]
        if stream.codec_context is None:
            raise UnreadableVideo(path, "there is no decoder for its codec")
        check_size(path, stream.codec_context.width, stream.codec_context.height)
        stream.codec_context.thread_count = 1  # videos are read side by side, one a worker
        yield container, stream


def clock_of(stream: VideoStream) -> Clock:
    rates = [float(rate) for rate in (stream.guessed_rate, stream.average_rate) if rate]
    # Where frames come unevenly, FFmpeg's guess is only the time base: 1000 for a browser's recording.
    rate = next((rate for rate in rates if rate * float(stream.time_base or 0) < 1 or rate < 1000), 25)
    period = 2**33 if stream.container.format.name in ("mpeg", "mpegts") else None
    return Clock(float(stream.time_base or 0), 1 / rate, period=period)


def assumed_fps(container: InputContainer, stream: VideoStream) -> float | None:
    """The rate that FFmpeg makes up for a file that states none; None if the file has its own clock."""
    is_bare = container.format.flags & Flags.no_timestamps.value or container.format.name in _BARE
    return 1 / clock_of(stream).interval if is_bare and not stream.codec_context.framerate else None


def is_indexed(container: Container) -> bool:
    """Whether this is MP4, Matroska or their kin, which begin with a whole frame and list true times."""
    return container.format.name.startswith(("mov,", "matroska,"))


def lists_beyond_its_end(path: str, stream: VideoStream) -> bool:
    """Whether the header's last packet lies outside the file, as after a download that stopped."""
    entries = stream.index_entries
    last = entries[len(entries) - 1] if len(entries) else None
    return last is not None and last.pos + last.size > os.path.getsize(path)


def packets(path: str, container: InputContainer, stream: VideoStream) -> Iterator[av.Packet]:
    """The stream's packets that hold data, from the current position."""
    last, end, is_capture = time.monotonic(), 0, container.format.name in CAPTURES
    try:
        for packet in container.demux(stream):
            if is_capture:
                end = max(end, (packet.pos or 0) + packet.size)
            if packet.size and not (is_capture and packet.is_corrupt):
                yield packet
                last = time.monotonic()
            elif time.monotonic() - last > STALL_SECONDS:
                raise UnreadableVideo(path, f"it gave no picture for {STALL_SECONDS:.0f} seconds")
    except IndexError:  # PyAV's answer to a stream that appears in mid-file
        raise UnreadableVideo(path, "damaged (a stream begins in mid-file)") from None
    except av.FFmpegError as error:
        # A boundary that no picture follows is the end of the capture.
        if not (is_capture and os.path.getsize(path) - end <= _LONGEST_PART_HEADER):
            raise from_ffmpeg(path, error) from None
