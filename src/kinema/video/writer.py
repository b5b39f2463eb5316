"""Writing frames as an MP4 file that any player opens."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path

import av
from av.container import OutputContainer

from kinema.files import replacing
from kinema.video.container import open_video
from kinema.video.picture import Pixels

_TICK = Fraction(1, 90_000)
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
        sound = _sound(stack, sound_from, container) if sound_from else iter(())
        stamp, heard = -1, 0.0
        for time, pixels in frames:
            if stamp < 0:
                encoder.height, encoder.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format="yuv420p", threads=1)
            frame.pts, frame.time_base = (stamp := max(stamp + 1, round(time / _TICK))), _TICK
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


def _sound(stack: ExitStack, path: str, target: OutputContainer) -> Iterator[av.Packet]:
    """The packets of a video's first sound track, if MP4 can hold it as it is, timed from its first frame."""
    source, picture = stack.enter_context(open_video(path))
    track = next(iter(source.streams.audio), None)
    if (
        track is None
        or track.codec_context is None
        or track.codec_context.codec.canonical_name not in ("aac", "mp3", "opus", "ac3")
    ):
        return iter(())
    copy = target.add_stream_from_template(track)
    origin = round((picture.start_time or 0) * (picture.time_base or 0) / (track.time_base or 1))

    def copied() -> Iterator[av.Packet]:
        for packet in source.demux(track):
            if packet.size and packet.pts is not None:
                packet.pts = packet.dts = packet.pts - origin
                packet.stream = copy
                yield packet

    return copied()
