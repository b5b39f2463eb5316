"""What a release has stored opens in every later one. Never change the files in stored/: add a folder."""

import json
import shutil
from pathlib import Path

import pytest

import kinema
from colours import write_table
from kinema.runs import tensors
from support import refused, run

STORED = Path(__file__).parent / "stored"
each_format = pytest.mark.parametrize("stored", sorted(STORED.iterdir()), ids=lambda folder: folder.name)


def assert_answers(model, stored, tolerance):
    recognizer = kinema.load(model, precision="fp32")
    for video, expected in json.loads((stored / "answers.json").read_text()).items():
        assert dict(recognizer.predict(stored / video)) == pytest.approx(expected, abs=tolerance)


@each_format
def test_a_stored_run_gives_its_answers(stored, tmp_path):
    for model in "run", "model.onnx":
        assert_answers(stored / model, stored, 5e-3)  # FFmpeg's scaler rounds differently between processors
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


@each_format
@pytest.mark.parametrize("model", ["run", "model.onnx"])
def test_a_stored_model_knows_its_training_footage_and_covers_long_clips(model, stored, tmp_path):
    rows = [(f"{split}/left/left-00.mp4", "left", 0.1, 1) for split in ("train", "val")]
    table = write_table(tmp_path / "t.csv", rows)
    scores = kinema.load(stored / model).evaluate(table, root=stored / "prepared")
    assert (scores["videos"], len(scores["left_out"])) == (1, 1)
    recognizer, video = kinema.load(stored / model), kinema.Video(stored / "prepared/val/left/left-00.mp4")
    frames = video.frames([0] * 240)
    changed = video.frames([0] * 36 + list(range(16)) * 3 + [0] * 156)
    assert recognizer.predict(changed, fps=12) != recognizer.predict(frames, fps=12)


@each_format
def test_a_child_of_a_stored_run_inherits_its_footage(stored, tmp_path):
    data = shutil.copytree(
        stored / "prepared", tmp_path / "data", ignore=shutil.ignore_patterns("*.json", "*.csv")
    )
    (data / "train/left/left-00.mp4").rename(data / "val/left/was-trained-on.mp4")
    flags = ["--init", stored / "run", "--epochs", 1, "--json"]
    assert run("train", data, "--out", tmp_path / "child", *flags).json["videos"] == 2
    assert run("evaluate", tmp_path / "child/model.safetensors", data, "--json").json["videos"] == 2


@pytest.mark.parametrize("name", ["run/model.safetensors", "model.onnx"])
@pytest.mark.parametrize("damage", ["second half", "one bit", "a class"])
def test_a_damaged_model_file_is_refused(name, damage, tmp_path):
    content = bytearray((STORED / "format-2" / name).read_bytes())
    half = len(content) // 2
    if damage == "second half":
        content[half:] = bytes(len(content) - half)
    elif damage == "one bit":
        content[half] ^= 1
    else:
        content = content.replace(b"left", b"lift")
    (model := tmp_path / Path(name).name).write_bytes(content)
    video = STORED / "format-2/prepared/val/left/left-00.mp4"
    assert all(word in refused("predict", model, video) for word in (str(model), "damaged"))


def test_a_description_too_long_for_the_header_is_stored_all_the_same(tmp_path, monkeypatch):
    weights, document = tensors.read_tensors(STORED / "format-2/run/model.safetensors")
    monkeypatch.setattr(tensors, "LONGEST_HEADER", 500)
    tensors.write_tensors(tmp_path / "a.safetensors", weights, document)
    assert tensors.read_tensors(tmp_path / "a.safetensors", header_only=True)[1] == document
    assert_answers(tmp_path / "a.safetensors", STORED / "format-2", 5e-3)
    kinema.load_weights(kinema.load(tmp_path / "a.safetensors").model, tmp_path / "a.safetensors")
