"""Writing frames as an MP4 file that any player opens."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path

import av

from kinema.errors import KinemaError
from kinema.files import replacing
from kinema.video.picture import Pixels
from kinema.video.sound import sound_packets

_TICK = Fraction(1, 90_000)
_LONGEST_FRAME = 3600  # seconds; in MP4, a few frames in a row must fit into 2**31 ticks
_BT601 = 6  # the matrix that the conversion below uses; untagged, players would guess by the size


def write_video(
    path: Path,
    frames: Iterable[tuple[float, Pixels]],
    fps: float,
    *,
    options: Mapping[str, str] | None = None,
    comment: str | None = None,
    sound_from: str | None = None,
) -> None:
    """`frames` are seconds and RGB pixels (H, W, 3), with even sides. `options` are x264's."""
    with (
        replacing(path) as scratch,
        _writing(path),
        av.open(f"file:{scratch}", "w", "mp4") as container,
        ExitStack() as stack,
    ):
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("h264", rate, {"crf": "20", "preset": "veryfast", **(options or {})})
        encoder = stream.codec_context
        encoder.pix_fmt, encoder.thread_count, encoder.colorspace = "yuv420p", 1, _BT601
        stream.time_base = encoder.time_base = _TICK
        if comment:
            container.metadata["comment"] = comment
        sound = stack.enter_context(sound_packets(sound_from, container)) if sound_from else iter(())
        timestamp, heard = -1, 0.0
        for time, pixels in _without_long_gaps(frames):
            if timestamp < 0:
                encoder.height, encoder.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format="yuv420p", threads=1)
            frame.pts, frame.time_base = (timestamp := max(timestamp + 1, round(time / _TICK))), _TICK
            container.mux(_lasting(stream.encode(frame), rate))
            while heard < time - 1 and (
                packet := next(sound, None)
            ):  # behind, so the picture's size is known
                heard = float((packet.pts or 0) * packet.time_base)
                container.mux(packet)
        container.mux(_lasting(stream.encode(None), rate))
        for packet in sound:
            container.mux(packet)


def _lasting(packets: list[av.Packet], rate: Fraction) -> list[av.Packet]:
    """Without a duration, the last frame would be cut off by the file's edit list."""
    for packet in packets:
        packet.duration = round(1 / rate / packet.time_base)
    return packets


def _without_long_gaps(frames: Iterable[tuple[float, Pixels]]) -> Iterator[tuple[float, Pixels]]:
    """Repeats the frame before a gap that is longer than MP4 can hold."""
    last = None
    for frame in frames:
        while last and frame[0] - last[0] > _LONGEST_FRAME:
            yield (last := (last[0] + _LONGEST_FRAME, last[1]))
        yield (last := frame)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise KinemaError(f"cannot write {path}: {error.strerror}") from None
    except MemoryError:
        raise KinemaError(f"cannot write {path}: not enough memory") from None
