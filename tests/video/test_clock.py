"""Every way of reading footage gives the same times, whatever its timestamps do."""

import io
from fractions import Fraction
from itertools import groupby

import av
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import kinema
from kinema.config.clip import ClipSettings
from kinema.inference.windows import windows
from kinema.report.timeline import write_labelled_video
from kinema.video.clock import Clock
from kinema.video.memory import MemoryVideo, arriving
from kinema.video.scan import Damage, claimed_seconds, scan
from support import drifting, encode, front_to_back

TICKS, STEP, WRAP = 90_000, 3600, 2**33


def numbered(number):
    """A frame that shows its number in eight bars."""
    bits = np.unpackbits(np.uint8([number])) * 255
    return np.ascontiguousarray(np.broadcast_to(bits.repeat(8)[None, :, None], (16, 64, 3)))


def numbers_in(frames):
    return [int(np.packbits(frame[8, 4::8, 0] > 128)[0]) for frame in frames]


def same_size(size):
    return size


def stamped_ivf(path, timestamps):
    """IVF holds each frame's timestamp as a plain 64-bit number, so any can be written into it."""
    frames = [numbered(number) for number in range(len(timestamps))]
    content = bytearray(encode(path, frames, "libvpx", options={"deadline": "realtime"}).read_bytes())
    content[16:24] = TICKS.to_bytes(4, "little") + (1).to_bytes(4, "little")
    at = 32
    for timestamp in timestamps:
        content[at + 4 : at + 12] = (-(2**63) if timestamp is None else timestamp).to_bytes(
            8, "little", signed=True
        )
        at += 12 + int.from_bytes(content[at : at + 4], "little")
    path.write_bytes(content)
    return path


@st.composite
def odd_timestamps(draw):
    """Ticks of a 25 fps clock that repeats, is reset, wraps, leaps, glitches and falls silent."""
    now = draw(st.sampled_from([0, -20 * STEP, 30 * TICKS, WRAP - 12 * STEP]))
    timestamps = [now := now + STEP for _ in range(6)]
    kinds = st.sampled_from(["steady", "repeat", "missing", "reset", "gap", "glitch"])
    for kind, count in draw(st.lists(st.tuples(kinds, st.integers(1, 8)), max_size=7)):
        if kind == "reset":
            now -= draw(st.sampled_from([2 * STEP, 10 * STEP, 30 * TICKS]))
        elif kind == "gap":
            now += draw(st.sampled_from([TICKS, 60 * TICKS]))
        elif kind == "glitch":
            timestamps.append(now + draw(st.sampled_from([-100, 100])) * TICKS)
        for _ in range(count):
            now = now + STEP - (WRAP if now + STEP >= WRAP else 0)
            timestamps.append({"repeat": timestamps[-1], "missing": None}.get(kind, now))
    return timestamps


@settings(max_examples=60)
@given(timestamps=odd_timestamps(), data=st.data())
def test_video_spans_scan_streams_and_labelled_copies_agree(timestamps, data, tmp_path_factory):
    folder, count = tmp_path_factory.mktemp("clock"), len(timestamps)
    path = str(stamped_ivf(folder / "a.ivf", timestamps))
    video = kinema.Video(path)
    times = video.times
    assert (len(video), times[0]) == (count, 0)
    assert np.diff([*times, video.duration]).min() > 1e-3

    scanned = list(scan(path, same_size))
    assert [frame.time for frame in scanned] == times.tolist()
    assert numbers_in(frame.pixels for frame in scanned) == list(range(count))

    first, last = sorted(data.draw(st.tuples(*[st.integers(0, count - 1)] * 2)))
    span = video.between(times[first], [*times, video.duration][last + 1])
    assert numbers_in(video.pixels(span)) == list(range(first, last + 1))

    # FFmpeg fills in some missing timestamps, so the stream is given what a plain decode gives.
    with av.open(path) as container:
        pairs = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]
    streamed = [frame.time - pairs[0][0] for frame in arriving(pairs, 25, same_size)]
    assert streamed == pytest.approx(times, abs=1e-6)

    write_labelled_video(folder / "copy.mp4", path, [])
    copy = kinema.Video(folder / "copy.mp4")
    assert copy.times == pytest.approx(times, abs=1e-4)
    assert numbers_in(copy.pixels(range(count))) == list(range(count))


@given(st.lists(st.none() | st.integers(-50, 50) | st.integers(-(2**40), 2**40), max_size=150))
def test_any_timestamps_give_one_rising_time_each(timestamps):
    times = Clock(0.04, 0.04).times(timestamps)
    assert len(times) == len(timestamps)
    assert (np.diff(times) > 0).all() and not times[:1].any()


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=40), st.integers(-(10**9), 10**9))
def test_rising_timestamps_are_kept_exactly(steps, start):
    timestamps = start + np.cumsum(steps)
    assert np.array_equal(Clock(1e-3, 0.04).times(timestamps.tolist()), (timestamps - timestamps[0]) * 1e-3)


STEADY = list(range(100))
FAULTS = {
    "repeat": [*STEADY[:30], 29, *STEADY[31:]],
    "reset": [*range(750, 800), *range(50)],
    "short reset": [*range(5), *range(95)],
    "wrap": [n % 64 for n in STEADY],
    "negative": [n - 40 for n in STEADY],
    "few": [n if n % 12 == 0 else None for n in STEADY],
    "late first": [None] * 10 + STEADY[10:],
    "whole seconds": [n - n % 25 for n in STEADY],
    "stuck": [7] * 100,
    "none": [None] * 100,
    "glitches": [{20: 10**6, 50: 0}.get(n, n) for n in STEADY],
}


@pytest.mark.parametrize("timestamps", FAULTS.values(), ids=FAULTS)
def test_a_steady_camera_with_a_faulty_clock_gets_steady_times(timestamps):
    pairs = [(None if t is None else t / 25, numbered(0)) for t in timestamps]
    times = np.array([frame.time for frame in arriving(pairs, 25, same_size)])
    assert times - times[0] == pytest.approx(np.arange(100) / 25)


def test_sparse_timestamps_overrule_the_assumed_rate():
    timestamps = [n * 100 if n % 10 == 0 else None for n in range(35)]
    assert Clock(1e-3, 1 / 30).times(timestamps) == pytest.approx(np.arange(35) / 10)


def test_a_browsers_recording_with_a_repeated_timestamp(tmp_path):
    stamps = [40 * n + n * 7 % 13 for n in range(100)]
    stamps[30] = stamps[29]
    with av.open(tmp_path / "a.webm", "w", options={"live": "1"}) as container:
        stream = container.add_stream("libvpx", 1000, {"deadline": "realtime"}, width=64, height=16)
        for number, timestamp in enumerate(stamps):
            for packet in stream.encode(av.VideoFrame.from_ndarray(numbered(number))):
                packet.pts = packet.dts = timestamp
                container.mux(packet)
    video = kinema.Video(tmp_path / "a.webm")
    assert video.duration == pytest.approx(4, abs=0.02)
    assert np.delete(video.times, 30) == pytest.approx(np.delete(stamps, 30) / 1000)
    assert stamps[29] < video.times[30] * 1000 < stamps[31]


def segment(numbers, start, sound=False):
    """The bytes of an MPEG-TS file whose clock begins at `start` seconds. The sound begins with a click."""
    content = io.BytesIO()
    with av.open(content, "w", "mpegts") as container:
        stream = container.add_stream("h264", 25, width=64, height=16, thread_count=1)
        track = container.add_stream("aac", 8000, layout="mono") if sound else None
        for place, number in enumerate(numbers):
            frame = av.VideoFrame.from_ndarray(numbered(number))
            frame.pts, frame.time_base = round(start * 25) + place, Fraction(1, 25)
            container.mux(stream.encode(frame))
            if track:
                samples = np.sin(np.arange(320, dtype=np.float32))[None] * (place == 10)
                part = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
                part.pts, part.rate = round(start * 8000) + 320 * place, 8000
                container.mux(track.encode(part))
        container.mux([*stream.encode(None), *(track.encode(None) if track else [])])
    return content.getvalue()


@pytest.mark.parametrize(
    "starts",
    [(31, 1), (3600, 1), (1, 3), (2, 3.4), (WRAP / TICKS - 2.5, WRAP / TICKS - 0.5)],
    ids=["reset", "long reset", "joined", "overlap", "wrap"],
)
def test_joined_transport_streams_run_on(starts, tmp_path):
    path = tmp_path / "a.ts"
    path.write_bytes(segment(range(50), starts[0]) + segment(range(50, 100), starts[1]))
    video = kinema.Video(path)
    assert video.times == pytest.approx(np.arange(100) / 25)
    assert video.duration == pytest.approx(4)
    assert numbers_in(video.pixels(video.between(2.5, 3.5))) == list(range(62, 88))
    assert [frame.time for frame in scan(str(path), same_size)] == video.times.tolist()


def test_frames_are_found_beyond_a_leap_of_hours(tmp_path):
    path = tmp_path / "a.ts"
    path.write_bytes(segment(range(50), 1, sound=True) + segment(range(50, 100), 30_001, sound=True))
    video = kinema.Video(path)
    assert numbers_in(video.pixels(video.between(30_001, 30_001.1))) == [75, 76, 77]


def test_the_sound_of_a_labelled_copy_stays_with_its_frames_over_many_resets(tmp_path):
    path = tmp_path / "a.ts"
    path.write_bytes(b"".join(segment(range(50), start, sound=True) for start in (3100, 31, 1, 1, 1, 1)))
    write_labelled_video(tmp_path / "copy.mp4", str(path), [])
    assert kinema.Video(tmp_path / "copy.mp4").times == pytest.approx(np.arange(300) / 25)
    with av.open(tmp_path / "copy.mp4") as container:
        loud = [
            frame.time + np.flatnonzero(above)[0] / 8000
            for frame in container.decode(audio=0)
            if (above := np.abs(frame.to_ndarray()[0]) > 0.5).any()
        ]
    clicks = [next(times) for _, times in groupby(loud, lambda time: time // 2)]
    assert clicks == pytest.approx(0.4 + 2 * np.arange(6), abs=0.03)


def test_a_labelled_copy_holds_a_gap_of_a_night(tmp_path):
    path = stamped_ivf(tmp_path / "a.ivf", [0, STEP, 14 * 3600 * TICKS, 14 * 3600 * TICKS + STEP])
    write_labelled_video(tmp_path / "copy.mp4", str(path), [])
    copy = kinema.Video(tmp_path / "copy.mp4")
    assert numbers_in(copy.pixels(copy.between(14 * 3600, None))) == [2, 3]


def test_damage_at_the_very_start_moves_no_later_frame(tmp_path):
    path = encode(tmp_path / "a.mp4", drifting(30), "mjpeg", "yuvj420p")
    with av.open(path) as container:
        first = next(container.demux(video=0))
    content = bytearray(path.read_bytes())
    content[first.pos : first.pos + first.size] = bytes(first.size)
    path.write_bytes(content)
    damage, *frames = scan(str(path), same_size)
    assert damage == Damage(0, 0.04)
    assert [frame.time for frame in frames] == pytest.approx(np.arange(1, 30) / 25)
    with pytest.raises(kinema.KinemaError, match="damaged"):
        kinema.Video(path)


def test_avi_with_many_b_frames_is_timed_in_the_order_of_showing(tmp_path):
    options = {"x264-params": "b-adapt=0:scenecut=0"}
    path = encode(tmp_path / "a.avi", drifting(60), options=options, max_b_frames=12)
    scanned = list(scan(str(path), same_size))
    assert [frame.time for frame in scanned] == kinema.Video(path).times.tolist()
    assert kinema.Video(path).times == pytest.approx(np.arange(60) / 25)
    assert np.array_equal([frame.pixels for frame in scanned], front_to_back(path, (48, 64)))


def covered(times):
    """The start and end of each contiguous run that gets windows."""
    frames = arriving(((time, numbered(0)) for time in times), 10, lambda size: (32, 32))
    bins = [time_bin for time_bin, _ in windows(frames, ClipSettings(span=1.0, size=32, frames=2), 1.0)]
    runs = [list(run) for _, run in groupby(bins, lambda time_bin: time_bin.take)]
    return [(round(run[0].start, 1), round(run[-1].end, 1)) for run in runs]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([0, 0.1, 0.2, 0.2, 60, 60.1], [(0, 0.4), (60, 60.2)]),
        ([0, 60, 60.1, 60.2], [(0, 0), (60, 60.3)]),
        ([0, 0.1, 60, 120, 120.1], [(0, 0.2), (60, 60), (120, 120.2)]),
        ([0, 0.1, 0.2, 60], [(0, 0.3), (60, 60)]),
        ([0, 5, 10, 15, 20], [(0, 25)]),
        ([0, 5, 10], [(0, 15)]),
        ([0, 5, 10, 15, 500, 505, 510, 515], [(0, 20), (500, 520)]),
        ([0, 0.1, 0.2, 5, 10, 15, 20], [(0, 25)]),
        ([100, 100.1, 100.2, 0, 0.1, 0.2], [(100, 100.6)]),
    ],
    ids=str,
)
def test_outages_get_no_windows_and_time_lapse_does(times, expected):
    assert covered(times) == expected


@example(fps=None)
@given(fps=st.sampled_from([5, 12.5]))
def test_fps_sets_the_rate_only_of_files_that_state_none(fps, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fps")
    bare = encode(folder / "a.mjpeg", drifting(10), "mjpeg", "yuvj420p")
    for path, rate in (bare, fps or 25), (encode(folder / "a.h264", drifting(10), rate=10), 10):
        video = kinema.Video(path, fps)
        assert (video.fps, video.times[-1]) == pytest.approx((rate, 9 / rate))
        assert [frame.time for frame in scan(str(path), same_size, fps)] == video.times.tolist()
    assert claimed_seconds(str(encode(folder / "a.mp4", drifting(10))), fps) == pytest.approx(0.4)


def test_frames_from_a_generator_that_reuses_its_buffer_are_all_kept():
    def camera():
        buffer = numbered(0).copy()
        for number in range(5):
            buffer[:] = numbered(number)
            yield buffer

    assert numbers_in(MemoryVideo(camera(), 25).pixels(range(5))) == list(range(5))
    assert numbers_in(frame.pixels for frame in list(arriving(camera(), 25, same_size))) == list(range(5))
