"""Timelines, with a model that knows red from blue from green, which is the background."""

import csv
import shutil
import tracemalloc

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kinema
from kinema.config.clip import ClipSettings
from kinema.config.timeline import TimelineSettings
from kinema.inference.segments import SegmentRules, segments, smoothed
from kinema.inference.windows import TimeBin
from kinema.report.fonts import font_for
from kinema.runs.metadata import ModelMetadata
from support import TINY, drifting, encode, refused, run, shared, unavailable

RED, BLUE = "=SUM(red)", "<b>blue --> 青"
COLOURS = {RED: (200, 0, 0), BLUE: (0, 0, 200), "idle": (0, 120, 0)}
SCRIPT = [("idle", 3), (RED, 2), ("idle", 4), (BLUE, 3), (RED, 2), ("idle", 2)]
EVENTS = [(3, 5, RED), (9, 12, BLUE), (12, 14, RED)]


def acted(script, seed=0):
    return [
        np.uint8(COLOURS[label]) + noise // 8
        for label, seconds in script
        for noise in drifting(10 * seconds, seed=seed)
    ]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("colours")
    for number, label in enumerate(list(COLOURS) * 5):
        encode(folder / "clips" / label / f"{number}.mp4", acted([(label, 1)], number + 1), rate=10)
    run(
        "train",
        folder / "clips",
        "--out",
        folder / "run",
        *TINY,
        "--input",
        "rgb",
        "--background",
        "idle",
        "--epochs",
        12,
    )
    return folder / "run"


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return encode(tmp_path_factory.mktemp("recording") / "long.mp4", acted(SCRIPT), rate=10, gop_size=10)


def assert_events(found, expected=EVENTS):
    assert [segment[2] for segment in found] == [event[2] for event in expected]
    assert np.array([s[:2] for s in found]) == pytest.approx(np.array([e[:2] for e in expected]), abs=0.45)


def test_events_are_timed_and_the_background_gets_no_label(model, recording):
    (entry,) = run("predict", model, recording, "--timeline", "--json").json
    assert_events([(s["start"], s["end"], s["label"]) for s in entry["segments"]])
    assert all(0.5 <= s["probability"] <= 1 for s in entry["segments"])
    assert "00:00:0" in run("predict", model, recording, "--timeline").out


def test_the_settings_take_effect(model, recording):
    recognizer = kinema.load(model)
    assert_events(recognizer.timeline(recording, shortest=2.6), EVENTS[1:2])
    assert_events(recognizer.timeline(recording, stride=0.1))
    assert recognizer.timeline(recording, threshold=1) == []
    blinking = acted([(RED, 2), ("idle", 2), (RED, 2)])
    assert_events(recognizer.timeline(blinking, fps=10, merge_gap=3), [(0, 6, RED)])
    assert len(recognizer.timeline(blinking, fps=10)) == 2
    assert "needs --timeline" in refused("predict", model, recording, "--stride", 1, code=2)


def test_a_stream_gives_the_same_as_the_file_and_does_not_wait_for_the_end(model, recording):
    recognizer, video, arrived = kinema.load(model, precision="fp32"), kinema.Video(recording), []

    def camera():
        for frame in video.frames(range(len(video)), (32, 32)):
            arrived.append(frame)
            yield frame

    live = [(segment, len(arrived) / 10) for segment in recognizer.stream(camera(), fps=10)]
    assert [segment[:3] for segment, _ in live] == [segment[:3] for segment in recognizer.timeline(recording)]
    assert all(now - segment.end < 2 for segment, now in live)


def test_times_come_from_the_stamps_and_gaps_stay_empty(model, tmp_path):
    frames = acted([(RED, 2), (BLUE, 2), (BLUE, 2)])
    stamps = [*range(100, 120), *range(120, 180, 3), *range(400, 420)]
    found = kinema.load(model).timeline(encode(tmp_path / "a.mkv", frames, rate=10, stamps=stamps))
    assert_events(found, [(0, 2, RED), (2, 8, BLUE), (30, 32, BLUE)])


def test_a_gap_after_the_first_frame_stays_empty(model, tmp_path):
    path = encode(tmp_path / "a.mp4", acted([(RED, 2), (BLUE, 2)]), rate=10, stamps=[0, *range(601, 640)])
    (entry,) = run("predict", model, path, "--timeline", "--json").json
    found = [(s["start"], s["end"], s["label"]) for s in entry["segments"]]
    assert_events(found, [(60, 62, RED), (62, 64, BLUE)])


def test_a_stream_whose_times_start_again_keeps_its_open_event(model):
    frames = acted([("idle", 1), (RED, 4), ("idle", 1)])
    pairs = ((number % 30 / 10, frame) for number, frame in enumerate(frames))
    assert_events(list(kinema.load(model).stream(pairs)), [(1, 5, RED)])


def test_a_video_shorter_than_the_window_gets_its_label(model):
    assert_events(kinema.load(model).timeline(acted([(RED, 1)])[:2], fps=10, shortest=0), [(0, 0.2, RED)])


def test_a_damaged_stretch_is_listed_and_the_rest_still_read(model, recording, tmp_path):
    with av.open(recording) as container:
        hit = [(p.pos, p.size) for p in container.demux(video=0) if p.size and 7 <= p.pts * p.time_base < 8]
    content = bytearray(recording.read_bytes())
    for position, size in hit:
        content[position : position + size] = b"\xff" * size
    (tmp_path / "a.mp4").write_bytes(content)
    outcome = run("predict", model, tmp_path / "a.mp4", "--timeline", "--json")
    assert_events([(s["start"], s["end"], s["label"]) for s in outcome.json[0]["segments"]])
    assert outcome.json[0]["damaged"] == [pytest.approx({"start": 7, "end": 8}, abs=0.35)]
    assert "damaged from" in outcome.err


def test_memory_does_not_grow_with_the_length(model):
    recognizer, frame, peaks = kinema.load(model), acted([("idle", 1)])[0], []
    for count in (100, 300, 3000):
        tracemalloc.start()
        assert list(recognizer.stream((frame for _ in range(count)), fps=10, stride=5)) == []
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 500_000


def test_labels_stay_text_in_subtitles_and_tables(model, recording, tmp_path):
    run(
        "predict",
        model,
        recording,
        "--timeline",
        "--out",
        tmp_path / "{name}.vtt",
        "--out",
        tmp_path / "all.csv",
    )
    subtitles = (tmp_path / "long.vtt").read_text(encoding="utf-8")
    assert subtitles.count("-->") == 3
    assert "&lt;b&gt;blue --&gt; 青" in subtitles
    with av.open(tmp_path / "long.vtt") as container:
        assert [p.pts / 1000 for p in container.demux() if p.size] == pytest.approx([3, 9, 12], abs=0.45)
    rows = list(csv.DictReader((tmp_path / "all.csv").read_text(encoding="utf-8").splitlines()))
    assert [row["label"] for row in rows] == ["'" + RED, BLUE, "'" + RED]
    assert "<b>blue" not in (model / "report.html").read_text(encoding="utf-8")
    assert "a file of its own" in refused(
        "predict", model, recording, model.parent / "clips", "--timeline", "--out", "a.vtt", code=2
    )


def test_labels_are_drawn_on_a_copy_with_its_sound_in_a_font_that_has_them(model, recording, tmp_path):
    try:
        font = font_for("青赤", 20)
    except kinema.KinemaError:
        unavailable("a font with Chinese characters")
    assert bytes(font.getmask("青")) != bytes(font.getmask("赤"))
    run("predict", model, recording, "--timeline", "--out", tmp_path / "a.mp4")
    copy, original = kinema.Video(tmp_path / "a.mp4"), kinema.Video(recording)
    assert copy.times == pytest.approx(original.times)
    changed = np.abs(copy.pixels([10, 40, 105]) - original.pixels([10, 40, 105]).astype(int))[:, :14].mean(
        (1, 2, 3)
    )
    assert changed[0] < 8 < 30 < min(changed[1:])
    assert "never overwritten" in refused("predict", model, recording, "--timeline", "--out", recording)

    run(
        "predict",
        model,
        shared("data/samples/kinetics/SOX5yA1l24A.mp4"),
        "--timeline",
        "--out",
        tmp_path / "b.mp4",
    )
    with av.open(tmp_path / "b.mp4") as container:
        assert sum(frame.samples / frame.rate for frame in container.decode(audio=0)) == pytest.approx(
            11, abs=0.3
        )


def test_events_are_scored_and_thresholds_fitted_and_stored(model, recording, tmp_path):
    folder = shutil.copytree(model, tmp_path / "run")
    rows = [
        ("video", "label", "start", "end"),
        (recording, RED, 3, 5),
        (recording, BLUE, 9, 12),
        (recording, BLUE, 0, 1),
    ]
    with (tmp_path / "events.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    scores = run("evaluate", folder, tmp_path / "events.csv", "--timeline", "--json").json
    assert (scores["precision"], scores["recall"]) == pytest.approx((2 / 3, 2 / 3))
    assert scores["false_alarms_per_hour"] == pytest.approx(3600 / 16)
    assert (
        "flattered" in run("evaluate", folder, tmp_path / "events.csv", "--timeline", "--fit-thresholds").out
    )
    assert kinema.load(folder).metadata.thresholds.keys() == {RED, BLUE}
    assert kinema.load(folder).predict(recording) == kinema.load(model).predict(recording)
    assert "start and end" in refused("evaluate", folder, model.parent / "clips", "--timeline", code=2)


@given(st.lists(st.integers(0, 2), max_size=60), st.floats(0, 3), st.floats(0, 3), st.floats(0, 3))
def test_segments_never_overlap_and_are_long_enough(winners, shortest, merge_gap, smoothing):
    metadata = ModelMetadata(clip=ClipSettings(span=1.0), classes=["a", "b", "idle"], background="idle")
    rules = SegmentRules.of(
        metadata, TimelineSettings(shortest=shortest, merge_gap=merge_gap, smoothing=smoothing)
    )
    scored = [(TimeBin(n / 4, (n + 1) / 4, n // 40), np.eye(3)[winner]) for n, winner in enumerate(winners)]
    evened = list(smoothed(scored, rules))
    assert [cell for cell, _ in evened] == [cell for cell, _ in scored]
    found = sorted(segments(evened, metadata, rules))
    assert all(s.end - s.start >= shortest - 1e-3 and s.label != "idle" for s in found)
    assert all(found[n].end <= found[n + 1].start for n in range(len(found) - 1))
