"""Untidy folders, and splits that do not leak."""

import csv
import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kinema
from kinema.datasets import Sample
from kinema.datasets.split import assign_folds, related
from support import TINY, drifting, encode, refused, run, shared


def test_clutter_odd_names_links_and_nesting_change_nothing(own_clips):
    expected = kinema.check(own_clips)
    left = own_clips / "train/left"
    for name in [".DS_Store", "._left-00.mp4", "Thumbs.db", "notes.txt", "cover.jpg"]:
        (left / name).write_text("clutter")
    (own_clips / "__MACOSX/left").mkdir(parents=True)
    (own_clips / "__MACOSX/left/a.mp4").write_text("clutter")
    (left / "day 1").mkdir()
    for number, name in enumerate(
        ["pipe:0.MP4", "%03d [a] 左.mp4", "day 1/concat:a|b.Mov", os.fsdecode(b"\xe9.mp4")]
    ):
        (left / f"left-0{number}.mp4").rename(left / name)
    (left / "day 1/again").symlink_to(left)
    (own_clips / "val/left").rename(own_clips.parent / "elsewhere")
    (own_clips / "val/left").symlink_to(own_clips.parent / "elsewhere")
    (own_clips / "train").rename(own_clips / "Train")
    (own_clips / "val").rename(own_clips / "validation")
    found = kinema.check(own_clips)
    assert {os.path.basename(path) for path in found["passed_over"]} >= {"notes.txt", "cover.jpg"}
    assert found | {"passed_over": [], "warnings": []} == expected
    assert (
        run("train", own_clips, "--out", own_clips.parent / "run", *TINY, "--epochs", 1, "--json").json[
            "videos"
        ]
        == 9
    )
    assert len(run("predict", own_clips.parent / "run", own_clips / "Train/left").out.splitlines()) == 6


def test_layouts_that_cannot_be_told_are_refused(own_clips):
    shutil.copytree(own_clips / "val/left", own_clips / "extra")
    assert "both splits (train, val) and other folders of videos (extra)" in refused("check", own_clips)


def test_a_class_may_be_called_train_or_have_one_video(own_clips, tmp_path):
    (own_clips / "train/left").rename(own_clips / "train/train")
    encode(own_clips / "train/rare/a.mp4", drifting(5))
    arguments = ["train", own_clips / "train", "--out", tmp_path / "run", *TINY, "--epochs", 1]
    assert "of which the scores say nothing (1):\n  rare" in run(*arguments).out
    scores = run(*arguments, "--resume", "--json").json
    assert scores["per_class_videos"] == {"grow": 1, "rare": 0, "right": 1, "train": 1}


def test_a_class_that_is_only_in_val_is_named(own_clips, tmp_path):
    shutil.rmtree(own_clips / "train/grow")
    outcome = run("train", own_clips, "--out", tmp_path / "run", *TINY, "--epochs", 1, "--json")
    assert "never to be recognised: grow" in outcome.err
    assert outcome.json["videos"] == 9


def split_of(run_folder):
    return {
        row["video"]: row["split"]
        for row in csv.DictReader((run_folder / "split.csv").read_text().splitlines())
    }


def test_the_made_split_ignores_the_seed_and_keeps_groups_and_copies_together(own_clips, tmp_path):
    data = own_clips / "train"
    for path in list(data.glob("*/*-0[0-3].mp4")):
        shutil.copy(path, path.with_name("copy " + path.name))
    for seed in (0, 1):
        run("train", data, "--out", tmp_path / str(seed), *TINY, "--epochs", 1, "--seed", seed)
    split = split_of(tmp_path / "0")
    assert split == split_of(tmp_path / "1")
    assert all(side == split[video.replace("copy ", "")] for video, side in split.items())
    assert {video.partition("/")[0] for video, side in split.items() if side == "val"} == {
        "grow",
        "left",
        "right",
    }
    run("train", data, "--out", tmp_path / "grouped", *TINY, "--epochs", 1, "--group-by", r"(\d+)\.mp4")
    assert len({(video[-6:], side) for video, side in split_of(tmp_path / "grouped").items()}) == 6
    assert "matches no path" in refused("check", data, "--group-by", "person", code=2)


@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), st.none() | st.sampled_from("uvwxyz")), min_size=1, max_size=60
    ),
    st.randoms(),
)
def test_folds_keep_groups_whole_and_ignore_the_order(rows, random):
    def folds(samples):
        return dict(
            zip(samples, assign_folds(samples, [s.path for s in samples], related(samples), 5), strict=True)
        )

    samples = [Sample(f"{n}.mp4", (label,), group=group) for n, (label, group) in enumerate(rows)]
    assigned = folds(samples)
    assert folds(random.sample(samples, len(samples))) == assigned
    assert all(len({fold for s, fold in assigned.items() if s.group == group}) <= 1 for group in "uvwxyz")
    assert {s.labels for s, fold in assigned.items() if fold != 0} == {s.labels for s in samples}


@given(st.lists(st.integers(2, 60), min_size=1, max_size=4))
def test_folds_are_stratified(counts):
    samples = [
        Sample(f"{label}/{n}.mp4", (str(label),)) for label, count in enumerate(counts) for n in range(count)
    ]
    folds = np.array(assign_folds(samples, [s.path for s in samples], related(samples), 5))
    for label in range(len(counts)):
        sizes = np.bincount(folds[[s.labels == (str(label),) for s in samples]], minlength=5)
        assert np.ptp(sizes) <= 1 <= sizes[0]


def test_copies_across_a_given_split_are_named_and_not_scored(own_clips, tmp_path):
    shutil.copy(own_clips / "train/left/left-00.mp4", own_clips / "val/left/copy.mp4")
    source = kinema.Video(own_clips / "train/grow/grow-01.mp4")
    encode(own_clips / "val/grow/smaller.avi", list(source.pixels(range(16), (64, 64))), "mpeg4", rate=12)
    pairs = run("check", own_clips, "--json", code=1).json["duplicates"]
    assert {tuple(map(os.path.basename, pair)) for pair in pairs} == {
        ("left-00.mp4", "copy.mp4"),
        ("grow-01.mp4", "smaller.avi"),
    }
    outcome = run("train", own_clips, "--out", tmp_path / "run", *TINY, "--epochs", 1, "--json")
    assert (
        outcome.json["videos"] == run("evaluate", tmp_path / "run", own_clips, "--json").json["videos"] == 9
    )
    assert "smaller.avi" in outcome.err


def test_overlapping_spans_are_the_same_footage(tmp_path):
    encode(tmp_path / "a.mp4", drifting(30), rate=5)
    (tmp_path / "t.csv").write_text(
        "video,label,split,start,end\na.mp4,x,train,0,3\na.mp4,x,val,2,4\na.mp4,y,val,4,5\na.mp4,y,val,9,10\n"
    )
    found = kinema.check(tmp_path / "t.csv")
    assert found["duplicates"] == [[f"{tmp_path}/a.mp4#t=0,3", f"{tmp_path}/a.mp4#t=2,4"]]
    assert "starts after the video's end" in found["unreadable"][0]["reason"]
    assert "both sides" in found["warnings"][0]


def test_real_re_encoded_copies_are_found_but_not_clips_of_one_camera(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "train/weizmann").symlink_to(shared("data/weizmann"))
    (tmp_path / "train/fights").symlink_to(shared("data/fights/val/noFight"))
    originals = (
        sorted(shared("data/weizmann/train").glob("*/eli*"))
        + sorted(shared("data/fights/val/noFight").iterdir())[::8]
    )
    for path in originals:
        video = kinema.Video(path)
        frames = list(video.pixels(range(len(video)), (96, 128)))
        encode(tmp_path / f"val/copies/{path.stem}.mp4", frames, rate=round(video.fps), options={"crf": "28"})
    found = kinema.check(tmp_path, quick=True)
    stems = sorted(
        tuple(os.path.basename(path).partition(".")[0] for path in pair) for pair in found["duplicates"]
    )
    assert stems == sorted((path.stem, path.stem) for path in originals)
    assert found["repeats"] == []


def test_a_class_tied_to_a_resolution_gets_a_warning_and_the_sheet_shows_clips(own_clips, tmp_path):
    assert kinema.check(own_clips)["warnings"] == []
    for seed in range(4):
        encode(own_clips / f"train/<b>phone/{seed}.mp4", drifting(5, 64, 32, seed), rate=12)
    run("check", own_clips, "--sheet", tmp_path / "probe.html")
    assert (tmp_path / "probe.html").read_text().count("data:image/jpeg") == 11
    outcome = run("check", own_clips, "--sheet", tmp_path / "sheet.html", "--model", "tsm_r18")
    assert "tied to one resolution" in outcome.out
    assert "<b>phone (32x64)" in outcome.out
    page = (tmp_path / "sheet.html").read_text()
    assert page.count("data:image/jpeg") >= 24
    assert "&lt;b&gt;phone" in page
    assert (
        "tied to one resolution"
        in run("train", own_clips, "--out", tmp_path / "run", *TINY, "--epochs", 1).err
    )


def test_probing_is_cached_until_a_file_changes(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.mp4", drifting(5))
    assert len(kinema.Video(path)) == 5
    with monkeypatch.context() as patch:
        patch.setattr("av.open", None)
        assert len(kinema.Video(os.path.relpath(path))) == 5  # another name, so from the disk's cache
    assert len(kinema.Video(encode(path, drifting(7)))) == 7


@pytest.mark.parametrize("name", ["weizmann", "fights"])
@pytest.mark.sweep
def test_the_real_sets_check_clean(name):
    found = kinema.check(shared(f"data/{name}"))
    assert (found["unreadable"], found["duplicates"]) == ([], [])
