"""What a release has stored opens in every later one. Never change the files in stored/: add a folder."""

import json
import shutil
from pathlib import Path

import pytest

import kinema
from support import run

FORMATS = sorted((Path(__file__).parent / "stored").iterdir())
each_format = pytest.mark.parametrize("stored", FORMATS, ids=lambda folder: folder.name)


def assert_answers(model, stored, tolerance):
    recognizer = kinema.load(model, precision="fp32")
    for video, expected in json.loads((stored / "answers.json").read_text()).items():
        assert dict(recognizer.predict(stored / video)) == pytest.approx(expected, abs=tolerance)


@each_format
def test_a_stored_run_gives_its_answers(stored, tmp_path):
    assert_answers(stored / "run", stored, 5e-3)  # FFmpeg's scaler rounds differently between processors
    folder = shutil.copytree(stored / "run", tmp_path / "run")
    reported = run("train", stored / "prepared", "--out", folder, "--resume", "--json").json
    assert (
        reported["top1"]
        == run("evaluate", folder, stored / "prepared", "--json", "--precision", "fp32").json["top1"]
    )


@each_format
def test_a_stored_state_resumes(stored, tmp_path):
    folder = shutil.copytree(stored / "unfinished", tmp_path / "run")
    assert (
        run("train", stored / "prepared", "--out", folder, "--resume", "--json").json["resumed_from_step"]
        == 7
    )
    assert_answers(folder, stored, 2e-2)


@each_format
def test_a_stored_prepared_set_opens(stored):
    found = kinema.check(stored / "prepared")
    assert found["splits"] == {"train": {"left": 3, "right": 3}, "val": {"left": 1, "right": 1}}
    assert found["unreadable"] == found["missing"] == []
