"""Kinema replaces only the unchanged output of the same subcommand on the same inputs."""

import json
import os
import shutil
import signal

import numpy as np
import pytest

import kinema
from colours import film
from kinema.inference.predictor import Predictor
from support import TINY, refused, run

QUICK = [*TINY, "--epochs", 1]


@pytest.fixture
def here(clips, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        shutil.copy(clips / f"val/left/left-0{'ab'.index(name)}.mp4", f"{name}.mp4")
    os.symlink(trained, "run")
    os.symlink(clips, "clips")
    os.symlink(clips / "val", "others")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.parametrize(
    ("command", "file", "other_input"),
    [
        ("predict run a.mp4 --timeline --out x.csv", "x.csv", ("a.mp4", "b.mp4")),
        ("predict run a.mp4 --timeline --out x.JSON", "x.JSON", ("a.mp4", "b.mp4")),
        ("predict run a.mp4 --timeline --out x.vtt", "x.vtt", ("a.mp4", "b.mp4")),
        ("predict run a.mp4 --timeline --out x.mp4", "x.mp4", ("a.mp4", "b.mp4")),
        ("predict run a.mp4 --embeddings x.npz", "x.npz", ("a.mp4", "b.mp4")),
        ("explain run a.mp4 --out x.html", "x.html", ("a.mp4", "b.mp4")),
        ("check clips --size 32 --sheet x.html", "x.html", ("clips", "others")),
        ("evaluate run clips --out x", "x/predictions.csv", ("clips", "others")),
        ("prepare clips x", "x/videos.csv", ("clips", "others")),
    ],
)
def test_each_output_passes_the_gate(command, file, other_input, here):
    run(*command.split())
    run(*command.split())
    before = contents(here)
    assert "other inputs" in refused(*command.replace(*other_input).split())
    assert contents(here) == before
    (here / file).write_text("video,label\nmy own,work\n")
    before = contents(here)
    outcome = run(*command.split(), code=1)
    assert ("changed since" in outcome.err, "--overwrite" in outcome.err, outcome.out) == (True, True, "")
    assert contents(here) == before
    run(*command.split(), "--overwrite")
    assert b"my own" not in (here / file).read_bytes()


def test_the_users_files_and_other_commands_outputs_are_kept_in_python_too(here):
    for name in "events.csv", "x.onnx", "mine.html":
        (here / name).write_text("mine")
    assert "events.csv: exists" in refused("predict", "run", "a.mp4", "--timeline", "--out", "events.csv")
    assert "must end in .html" in refused("check", "clips", "--sheet", "a.mp4", "--overwrite", code=2)
    assert "is an input" in refused("predict", "run", "a.mp4", "--timeline", "--out", "a.mp4", "--overwrite")
    kinema.explain("run", "a.mp4", "page.html")
    before = contents(here)
    for call in (
        lambda: kinema.export("run", "x.onnx"),
        lambda: kinema.explain("run", "a.mp4", "mine.html"),
        lambda: kinema.check("clips", sheet="page.html"),
    ):
        with pytest.raises(kinema.KinemaError, match="--overwrite"):
            call()
    assert contents(here) == before


def test_a_run_is_replaced_only_on_request_and_only_by_one_that_can_start(trained, clips, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    (folder / "notes.txt").write_text("mine")
    before = contents(folder)
    assert "--overwrite" in refused("train", clips, "--out", folder, *QUICK)
    assert "holds a run" in refused("compare", clips, "--out", folder, "--vary", "lr=1,2", *QUICK)
    assert "no such" in refused("train", tmp_path / "typo", "--out", folder, "--overwrite")
    assert "starts from these" in refused("train", clips, "--out", folder, "--init", folder, "--overwrite")
    assert contents(folder) == before
    run("train", clips, "--out", folder, *QUICK, "--overwrite")
    assert len((folder / "metrics.jsonl").read_text().splitlines()) == 1
    assert (folder / "notes.txt").read_text() == "mine"


def test_the_demo_writes_nothing_among_the_users_clips(own_clips):
    shutil.copy(own_clips / "val/left/left-00.mp4", own_clips / "val/left/mine.mp4")
    before = contents(own_clips.parent)
    assert "files of yours" in refused("demo", "--out", own_clips.parent)
    assert contents(own_clips.parent) == before


def test_name_works_in_every_out(here):
    outs = [part for kind in ("csv", "json", "vtt") for part in ("--out", f"found/{{name}}.{kind}")]
    run("predict", "run", "a.mp4", "b.mp4", "--timeline", *outs)
    assert len(list((here / "found").iterdir())) == 6
    assert [entry["video"] for entry in json.loads((here / "found/b.json").read_text())] == ["b.mp4"]
    run("explain", "run", "a.mp4#t=0.2,1", "--out", "{name}.html")
    run("evaluate", "run", "clips", "--out", "on-{name}")
    assert "of-clips" in run("train", "clips", "--out", "of-{name}", *QUICK).out
    assert all((here / name).exists() for name in ("a.html", "on-clips/scores.json", "of-clips/scores.json"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_scan_keeps_what_it_has_found(number, colour_model, tmp_path, monkeypatch):
    first = film(tmp_path / "a.mp4", [("idle", 1), ("blue", 2)], 1)
    second = film(tmp_path / "b.mp4", [("red", 3), ("idle", 3), ("blue", 8), ("red", 10)], 2)
    original = Predictor.run

    def interrupting(self, *arguments):
        for time_bin, outputs in original(self, *arguments):
            if 10 <= time_bin.start < 10.25:
                os.kill(os.getpid(), number)
            yield time_bin, outputs

    monkeypatch.setattr(Predictor, "run", interrupting)
    outs = ["--out", tmp_path / "x.json", "--out", tmp_path / "x.csv"]
    assert "what was found is kept" in refused("predict", colour_model, first, second, "--timeline", *outs)
    done, stopped = json.loads((tmp_path / "x.json").read_text())
    assert ([s["label"] for s in done["segments"]], "interrupted_at" in done) == (["blue"], False)
    found = [(s["start"], s["end"]) for s in stopped["segments"]]
    assert np.array(found) == pytest.approx(np.array([(0, 3), (6, stopped["interrupted_at"])]), abs=0.5)
    assert len((tmp_path / "x.csv").read_text().splitlines()) == 4
