"""Footage that a model has seen is never scored, under whatever name, interval or encoding it comes back."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import kinema
from colours import events_of, film, write_table
from kinema.datasets.overlap import Copies, Footage, Recording
from support import TINY, encode, refused, run

SCRIPT = [("red", 2), ("blue", 2), ("red", 2), ("blue", 2)]
QUICK = [*TINY, "--epochs", 1]


def evaluated(*arguments):
    return run("evaluate", *arguments, "--json").json


def names(entries):
    return sorted(entry["video"].rpartition("/")[2] for entry in entries)


def frames_of(path, size=None):
    video = kinema.Video(path)
    return list(video.pixels(range(len(video)), size))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Recordings a and b were trained on, but for their last 2 s; c was held out."""
    folder = tmp_path_factory.mktemp("study")
    rows = []
    for seed, name in enumerate("abc"):
        film(folder / f"{name}.mp4", SCRIPT, seed)
        rows += events_of(f"{name}.mp4", SCRIPT[:3], "val" if name == "c" else "train")
    write_table(folder / "t.csv", rows, ("video", "label", "start", "end", "split"))
    run("train", folder / "t.csv", "--out", folder / "run", *QUICK)
    return folder


def test_intervals_that_overlap_training_are_left_out_however_their_ends_have_moved(study, tmp_path):
    rows = [
        ("a.mp4", "red", 0.01, 2.01),
        ("a.mp4", "blue", 5.99, 8),
        ("b.mp4", "blue", 6, 8),
        ("c.mp4", "red", 0, 2),
    ]
    scores = evaluated(study / "run", write_table(tmp_path / "moved.csv", rows), "--root", study)
    assert scores["videos"] == 2
    assert names(scores["left_out"]) == ["a.mp4#t=0.01,2.01", "a.mp4#t=5.99,8"]


def test_a_timeline_leaves_out_recordings_that_were_trained_on_in_any_part(study, tmp_path):
    table = write_table(tmp_path / "other.csv", [(f"{name}.mp4", "blue", 6, 8) for name in "abc"])
    scores = evaluated(study / "run", table, "--root", study, "--timeline")
    assert (scores["videos"], names(scores["left_out"])) == (1, ["a.mp4", "b.mp4"])
    assert evaluated(study / "run", table, "--root", study, "--timeline", "--split", "train")["videos"] == 2


def test_recordings_that_thresholds_were_fitted_on_are_not_reported_as_held_out(study, tmp_path):
    model, table = shutil.copytree(study / "run", tmp_path / "run"), study / "t.csv"
    before = (model / "model.safetensors").read_bytes()
    first = evaluated(model, table, "--timeline", "--fit-thresholds")
    assert "thresholds were fitted on the same footage" in refused("evaluate", model, table, "--timeline")
    assert evaluated(model, table, "--timeline", "--threshold", 0.5)["recall"] == first["recall"]
    assert evaluated(model, table)["videos"] == 3  # the scores of clips owe nothing to thresholds
    second = evaluated(model, table, "--timeline", "--fit-thresholds")
    assert open(first["earlier_model"], "rb").read() == before  # noqa: SIM115
    assert kinema.load(second["earlier_model"]).metadata.thresholds == first["thresholds"]


@pytest.mark.parametrize("kind", ["weights", "exported"])
def test_copies_of_training_clips_are_left_out_by_the_model_file_alone(kind, trained, clips, tmp_path):
    changes = {
        "smaller": lambda frames: [frame[::2, ::2].copy() for frame in frames],
        "mirrored": lambda frames: [frame[:, ::-1].copy() for frame in frames],
        "trimmed": lambda frames: frames[2:-1],
    }
    for number, (name, change) in enumerate(changes.items()):
        frames = change(frames_of(clips / f"train/left/left-0{number}.mp4"))
        encode(tmp_path / f"new/left/{name}.avi", frames, "mpeg4", rate=12, bit_rate=400_000)
    shutil.copytree(clips / "val/right", tmp_path / "new/right")
    model = shutil.copy(trained / "model.safetensors", tmp_path / "alone.safetensors")
    if kind == "exported":
        model = kinema.export(model, tmp_path / "alone.onnx")["file"]
    scores = evaluated(model, tmp_path / "new")
    assert (scores["videos"], names(scores["left_out"])) == (3, sorted(f"{name}.avi" for name in changes))


def test_a_clip_cut_from_a_recording_is_left_out_only_where_that_was_trained_on(study, tmp_path):
    frames = frames_of(study / "a.mp4")
    encode(tmp_path / "cuts/blue/trained.mp4", frames[22:38], rate=10)
    encode(tmp_path / "cuts/blue/later.mp4", frames[63:79], rate=10)
    scores = evaluated(study / "run", tmp_path / "cuts")
    assert (scores["videos"], names(scores["left_out"])) == (1, ["trained.mp4"])


def test_a_video_and_its_frames_are_one_recording(clips, tmp_path):
    for path in clips.glob("train/*/*.mp4"):
        video = encode(tmp_path / "data" / path.parent.name / f"{path.stem}.avi", frames_of(path), "mpeg4")
        video.with_suffix("").mkdir()
        for number, frame in enumerate(frames_of(video)):
            Image.fromarray(frame).save(video.with_suffix("") / f"{number:03}.jpg")
    run("train", tmp_path / "data", "--out", tmp_path / "run", *QUICK)
    rows = [line.split(",") for line in (tmp_path / "run/split.csv").read_text().splitlines()[1:]]
    assert len(rows) == 36
    assert len({(video.removesuffix(".avi"), split) for video, _, split, *_ in rows}) == 18


def test_every_copy_in_test_of_one_training_clip_is_left_out(own_clips, tmp_path):
    (own_clips / "val").rename(own_clips / "test")
    for name in "ab":
        shutil.copy(own_clips / "train/left/left-00.mp4", own_clips / f"test/left/{name}.mp4")
    assert len(run("check", own_clips, "--json", code=1).json["duplicates"]) == 2
    scores = run("train", own_clips, "--out", tmp_path / "run", *QUICK, "--json").json
    assert (scores["videos"], names(scores["left_out"])) == (9, ["a.mp4", "b.mp4"])


@pytest.fixture(scope="module")
def ucf(clips, tmp_path_factory):
    """UCF101's layout, in which fold N tests on group N. Group 4 is a copy of group 2 and always trains."""
    folder = tmp_path_factory.mktemp("ucf")
    files = {}
    for label in ("left", "right"):
        (folder / label).mkdir()
        for group, number in enumerate([0, 1, 2, 1], 1):
            files[name := f"{label}/v_{label}_g0{group}_c01.mp4"] = group
            shutil.copy(clips / f"train/{label}/{label}-0{number}.mp4", folder / name)
    for fold in (1, 2, 3):
        (folder / f"trainlist0{fold}.txt").write_text("".join(f"{n} 1\n" for n in files if files[n] != fold))
        (folder / f"testlist0{fold}.txt").write_text("".join(f"{n}\n" for n in files if files[n] == fold))
    return folder


def test_a_benchmarks_model_is_scored_on_the_whole_of_its_own_fold(ucf, tmp_path):
    outcome = run("train", ucf, "--fold", 2, "--out", tmp_path / "run", *QUICK, "--json")
    assert (outcome.json["videos"], outcome.json["left_out"]) == (2, [])
    assert "kept, as the benchmark has it" in outcome.err
    alone = shutil.copy(tmp_path / "run/model.safetensors", tmp_path / "alone.safetensors")
    scores = kinema.load(alone, precision="fp32").evaluate(ucf)
    assert (scores["videos"], scores["ece"]) == (2, pytest.approx(outcome.json["ece"], abs=1e-5))
    assert "trained on the same footage" in refused("evaluate", alone, ucf, "--fold", 1)
    tuned = run("train", ucf, "--init", alone, "--out", tmp_path / "tuned", "--epochs", 1, "--json").json
    assert (tuned["videos"], len(tuned["left_out"])) == (0, 2)


def test_a_fold_is_used_or_refused(ucf, clips, tmp_path):
    run("prepare", ucf, tmp_path / "second", "--fold", 2)
    assert "holds only fold 2" in refused("check", tmp_path / "second", "--fold", 1, code=2)
    assert "no numbered splits" in refused("train", clips, "--out", tmp_path / "run", "--fold", 2, code=2)
    run("train", tmp_path / "second", "--out", tmp_path / "run", *QUICK)
    assert json.loads((tmp_path / "run/config.json").read_text())["settings"]["fold"] == 2
    assert evaluated(tmp_path / "run", ucf)["videos"] == 2


def test_groups_must_cover_every_path_and_ignore_letter_case(own_clips, tmp_path):
    data = own_clips / "train"
    for number, path in enumerate(sorted(data.glob("*/*"))):
        person = ["anna", "Anna", "ben", "BEN", "cem", "Cem"][number % 6]
        path.rename(path.with_name(f"{person}_{number}.mp4"))
    run("train", data, "--out", tmp_path / "run", *QUICK, "--group-by", "/([A-Za-z]+)_")
    rows = [line.split(",") for line in (tmp_path / "run/split.csv").read_text().splitlines()[1:]]
    assert len({(video.split("/")[1][:3].lower(), split) for video, _, split, *_ in rows}) == 3
    assert "grow/BEN_3.mp4" in refused("check", data, "--group-by", "/([A-Z]?[a-z]+)_", code=2)


def test_val_is_scored_only_on_request_once_it_has_chosen_the_epoch(own_clips, tmp_path):
    for path in list(own_clips.glob("val/*/*00.mp4")):
        (own_clips / "test" / path.parent.name).mkdir(parents=True)
        path.rename(own_clips / "test" / path.parent.name / path.name)
    run("train", own_clips, "--out", tmp_path / "run", *QUICK, "--keep", "best")
    assert evaluated(tmp_path / "run", own_clips)["videos"] == 3
    assert evaluated(tmp_path / "run", own_clips, "--split", "val")["videos"] == 6


def test_compare_scores_its_arms_on_the_clips_that_none_has_seen(trained, own_clips, tmp_path):
    (own_clips / "train/left/left-00.mp4").rename(own_clips / "val/left/was-trained-on.mp4")
    flags = [
        "--out",
        tmp_path / "out",
        *QUICK,
        "--seeds",
        1,
        "--head",
        "mean",
        "--vary",
        f"init=none,{trained}",
    ]
    outcome = run("compare", own_clips, *flags, "--json")
    assert "compared on the 9 clips" in outcome.err
    assert [round(arm["mean"] * 9, 6) % 1 for arm in outcome.json["arms"]] == [0, 0]


def test_an_end_far_beyond_the_video_is_named(study, tmp_path):
    table = write_table(tmp_path / "t.csv", [("a.mp4", "red", 0, 450), ("b.mp4", "blue", 6, 8.4)])
    (entry,) = run("check", table, "--root", study, "--json", code=1).json["unreadable"]
    assert (names([entry]), "ends at 450 s" in entry["reason"]) == (["a.mp4#t=0,450"], True)


INTERVALS = st.lists(st.tuples(st.sampled_from("xyz"), st.integers(0, 20), st.integers(1, 8)), max_size=12)


@given(INTERVALS, INTERVALS)
def test_the_rule_finds_exactly_the_intervals_that_share_time(ours, theirs):
    clips, others = (
        [Footage(Recording(digest, 30), start, start + length) for digest, start, length in side]
        for side in (ours, theirs)
    )
    shares = np.array(
        [
            [a.recording == b.recording and min(a.end, b.end) > max(a.start, b.start) for b in clips + others]
            for a in clips
        ]
    ).reshape(len(clips), len(clips) + len(others))
    copies = Copies(clip.recording for clip in clips + others)
    found = copies.overlaps(clips, others)
    assert set(found) == set(np.flatnonzero(shares[:, len(clips) :].any(1)))
    assert all(shares[number, len(clips) + other] for number, other in found.items())
    repeats = copies.overlaps(clips)
    assert all(number != other and shares[number, other] for number, other in repeats.items())
    assert {*repeats, *repeats.values()} == set(np.flatnonzero(shares[:, : len(clips)].sum(1) > 1))
