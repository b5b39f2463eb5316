import shutil

import numpy as np
import pytest

import kinema
from kinema.config.data import DataSettings
from kinema.datasets import read_dataset
from support import TINY, drifting, encode, refused, run


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_labels_splits_groups_and_time_are_kept(tmp_path):
    (tmp_path / "in").mkdir()
    uneven = encode(
        tmp_path / "in/a b.mkv", drifting(12, 96, 128), stamps=[*range(10, 16), *range(40, 52, 2)]
    )
    encode(tmp_path / "elsewhere.avi", drifting(6, seed=1), "mpeg4")
    table = (
        "video,label,split,group,start,end\na b.mkv,=x,train,g,0,0.2\na "
        "b.mkv,y;=x,train,g,1.2,1.5\n../elsewhere.avi,y,val,,,\n"
    )
    (tmp_path / "in/t.csv").write_text(table)
    outcome = run("prepare", tmp_path / "in/t.csv", tmp_path / "out", "--short-side", 48, "--json")
    assert "MB of disk" in outcome.err
    assert 0.3 < outcome.json["estimated_bytes"] / outcome.json["bytes"] < 3
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    before, after = (read_dataset(path, DataSettings()).samples for path in (tmp_path / "in/t.csv", moved))
    assert [sample[1:] for sample in after] == [sample[1:] for sample in before]
    copy, original = kinema.Video(after[0].path), kinema.Video(uneven)
    assert (copy.size, copy.duration) == ((48, 64), pytest.approx(original.duration, abs=1e-3))
    assert copy.times == pytest.approx(original.times, abs=1e-3)
    assert np.abs(copy.pixels(range(12)) - original.pixels(range(12), (48, 64)).astype(int)).mean() < 14
    assert np.diff(copy.index.keys).max() <= 4


def test_it_resumes_and_never_touches_the_originals(own_clips, tmp_path):
    (own_clips / "val/left/broken.mp4").write_text("no video")
    originals, out = snapshot(own_clips), tmp_path / "out"
    assert len(run("prepare", own_clips, out, "--json").json["unreadable"]) == 1
    (out / "train/left/left-00.mp4").unlink()
    assert run("prepare", own_clips, out, "--json").json["made"] == 1
    assert "overlaps the originals" in refused("prepare", own_clips, own_clips / "train/copy")
    assert "is not empty" in refused("prepare", own_clips, own_clips)
    assert "overlaps the originals" in refused("prepare", out, out)
    assert snapshot(own_clips) == originals
    shutil.copy(own_clips / "train/left/left-01.mp4", own_clips / "train/left/left-02.mp4")
    assert run("prepare", own_clips, out, "--json").json["made"] == 1


def test_the_copy_gets_the_same_split_and_its_training_clips_are_known(clips, tmp_path):
    run("prepare", clips / "train", tmp_path / "out")
    for name, data in ("a", clips / "train"), ("b", tmp_path / "out"):
        run("train", data, "--out", tmp_path / name, *TINY, "--epochs", 1)
    assert (tmp_path / "a/split.csv").read_text() == (tmp_path / "b/split.csv").read_text()
    assert run("evaluate", tmp_path / "a", tmp_path / "out", "--json").json["videos"] == 3
