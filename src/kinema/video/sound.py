"""Copying a video's sound track, on the clock of its frames."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import av
from av.audio import AudioStream
from av.container import InputContainer, OutputContainer

from kinema.video.clock import Clock
from kinema.video.container import clock_of, open_video
from kinema.video.scan import is_sequence, timed_frames

_MP4_CODECS = ("aac", "mp3", "opus", "ac3")
_NEAR = 2.0  # seconds by which the sound of a joined recording may be longer or shorter than its picture


@contextmanager
def sound_packets(path: str, target: OutputContainer) -> Iterator[Iterator[av.Packet]]:
    """Adds the first sound track to `target`, if MP4 can hold it as it is, and gives the packets to mux."""
    if is_sequence(path):
        yield iter(())
        return
    with open_video(path) as (source, picture):
        track = next(iter(source.streams.audio), None)
        if track and track.codec_context and track.codec_context.codec.canonical_name in _MP4_CODECS:
            yield _retimed(path, source, clock_of(picture), track, target.add_stream_from_template(track))
        else:
            yield iter(())


def _retimed(
    path: str, source: InputContainer, clock: Clock, track: AudioStream, copy: AudioStream
) -> Iterator[av.Packet]:
    unit = float(track.time_base or 1)
    coming = (round(shift / unit) for shift in _shifts(path))
    shift, shifts = next(coming, 0), list[int]()
    previous = written = None
    with suppress(av.FFmpegError, IndexError):  # the sound ends where the file can no longer be followed
        for packet in source.demux(track):
            if not packet.size or packet.pts is None:
                continue
            if previous is not None and (
                (previous - packet.pts) * unit > 0.1 or clock.hides_a_reset(previous, packet.pts)
            ):
                # The clock was reset. Only now is it worth decoding all frames, to do as they do.
                shifts = shifts or [shift, *coming]
                seamless = previous + shift + (packet.duration or 1) - packet.pts
                shift = _nearest([other for other in shifts if other != shift], seamless, _NEAR / unit)
            previous = packet.pts
            if written is None or previous + shift > written:
                packet.pts = packet.dts = written = previous + shift
                packet.stream = copy
                yield packet


def _nearest(values: list[int], wanted: int, reach: float) -> int:
    """The value that is nearest to the wanted one, or that itself if none is within reach."""
    best = min(values, key=lambda value: abs(value - wanted), default=wanted)
    return best if abs(best - wanted) < reach else wanted


def _shifts(path: str) -> Iterator[float]:
    """The seconds that the clock adds to the frames' timestamps, at first and whenever that changes."""
    with open_video(path) as (container, stream):
        last = None
        for time, timestamp, _ in timed_frames(path, container, stream, lambda frame: None):
            if timestamp is not None:
                shift = time - timestamp * float(stream.time_base or 0)
                if last is None or abs(shift - last) > 1e-3:
                    yield (last := shift)
