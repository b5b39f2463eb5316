"""The views cover a clip of any length, and the window fits the shortest class."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kinema
from colours import acted, events_of, film, train_on_colours, write_table
from kinema.preprocess.reader import ClipReader, cut
from kinema.runs.tensors import read_tensors, write_tensors
from kinema.video.memory import MemoryVideo
from support import run

LONG = [("idle", 3), ("red", 5), ("idle", 12)]


@pytest.fixture(scope="module")
def long_clip(tmp_path_factory):
    return film(tmp_path_factory.mktemp("long") / "long.mp4", LONG)


def altered(model, path, **changes):
    weights, document = read_tensors(model / "model.safetensors")
    clip = document["clip"] | changes.pop("clip", {})
    write_tensors(path, weights, document | changes | {"clip": clip})
    return kinema.load(path, precision="fp32")


def test_an_action_is_found_anywhere_in_a_long_clip_and_background_does_not_outvote_it(
    colour_model, long_clip
):
    recognizer = kinema.load(colour_model)
    label, probability = recognizer.predict(long_clip)[0]
    assert (label, probability > 0.6) == ("red", True)
    assert recognizer.predict(acted([("idle", 20)]), fps=10)[0].label == "idle"
    assert recognizer.predict(long_clip, views="3x1")[0].label == "idle"  # given views are kept
    assert recognizer.predict(long_clip, views=3) == recognizer.predict(long_clip, views="3x1")


def test_without_a_background_all_the_time_counts_alike(colour_model, long_clip, tmp_path):
    probabilities = dict(
        altered(colour_model, tmp_path / "a.safetensors", background=None).predict(long_clip)
    )
    assert probabilities["red"] == pytest.approx(5 / 20, abs=0.08)


def test_merging_logits_is_the_softmax_of_their_mean(colour_model, tmp_path):
    recognizer = altered(colour_model, tmp_path / "a.safetensors", clip={"merge": "logits"})
    frames = acted([("red", 1), ("blue", 1)])
    each = [dict(recognizer.predict(half, fps=10, views=1)) for half in (frames[:10], frames[10:])]
    geometric = {name: np.sqrt(each[0][name] * each[1][name]) for name in each[0]}
    expected = {name: value / sum(geometric.values()) for name, value in geometric.items()}
    assert dict(recognizer.predict(frames, fps=10, views=2)) == pytest.approx(expected, abs=1e-4)


def test_explain_shows_the_view_that_holds_the_action(colour_model, long_clip, tmp_path):
    result = kinema.explain(colour_model, long_clip, tmp_path / "a.html")
    assert result["label"] == "red"
    assert 2.8 <= result["view"]["start"] < result["view"]["end"] <= 8.2
    assert f"{result['view']['start']} to {result['view']['end']} s" in (tmp_path / "a.html").read_text(
        "utf-8"
    )


def test_an_interval_is_read_as_kinema_prints_it(colour_model, long_clip):
    entries = run("predict", colour_model, f"{long_clip}#t=3,6", f"{long_clip}#t=10,", "--json").json
    assert [entry["predictions"][0]["label"] for entry in entries] == ["red", "idle"]
    ((start, end, label, _),) = kinema.load(colour_model).timeline(f"{long_clip}#t=5,12")
    assert (start, end, label) == (5, pytest.approx(8, abs=0.45), "red")


def test_predict_takes_any_iterable_of_paths_or_frames(colour_model):
    recognizer, folder = kinema.load(colour_model), colour_model.parent / "clips/red"
    assert recognizer.predict([]) == []
    assert [ranked[0].label for ranked in recognizer.predict(folder.glob("*.mp4"))] == ["red"] * 5
    frames, buffer = acted([("blue", 2), ("idle", 1)]), np.zeros((48, 64, 3), np.uint8)

    def camera():
        for frame in frames:
            buffer[:] = frame
            yield buffer

    assert recognizer.predict(camera(), fps=10) == recognizer.predict(frames, fps=10)


def test_the_window_fits_the_shortest_class_and_long_spans_give_more_samples(tmp_path):
    script, rows = [("idle", 30), ("red", 2), ("blue", 40), ("red", 1.5), ("idle", 20)], []
    for seed in range(4):
        rows += events_of(
            film(tmp_path / f"{seed}.mp4", script, seed).name, script, "train" if seed else "val"
        )
    table = write_table(tmp_path / "t.csv", rows, ("video", "label", "start", "end", "split"))
    outcome = train_on_colours(table, tmp_path / "run")
    assert 1 <= outcome.json["window_seconds"] <= 1.75
    assert (
        f"15 clips of 3 videos in 3 classes, with a window of {outcome.json['window_seconds']:.3g} s"
        in outcome.err
    )
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[0])["step"] > 15 / 4 + 2
    found = kinema.evaluate_timeline(tmp_path / "run", table)["per_class"]["red"]
    assert (found["precision"], found["recall"]) == (1, 1)


@given(
    st.integers(1, 200),
    st.floats(0.05, 30),
    st.lists(st.lists(st.integers(0, 199), min_size=3, max_size=3), min_size=1),
)
def test_pieces_tile_the_clip_and_one_pass_reads_what_many_would(count, longest, clips):
    video = MemoryVideo([np.full((2, 2, 3), number, np.uint8) for number in range(200)], 10)
    pieces = cut(video, range(count), longest)
    assert [number for piece in pieces for number in piece] == list(range(count))
    assert max(map(len, pieces)) / 10 <= 1.01 * longest + 0.1
    assert [clip[:, 0, 0, 0].tolist() for clip in ClipReader.stream(video, clips, (2, 2))] == clips
