"""train, evaluate and predict, as a user types them."""

import csv
import json
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest
import torch

import kinema
from support import KINEMA, TINY, refused, run

KEYS = {"videos", "top1", "top5", "map", "ece", "frame_accuracy", "per_class", "unreadable"}


def test_help_loads_no_torch():
    code = (
        "import sys, kinema.cli\ntry: kinema.cli.main(['train', '--help'])\nfinally: "
        "print('torch' in sys.modules)"
    )
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "--ghost.probability" in out
    assert out.endswith("False\n")


def test_a_run_folder_holds_what_is_promised(trained):
    names = {path.name for path in trained.iterdir()}
    assert {
        "config.json",
        "split.csv",
        "model.safetensors",
        "metrics.jsonl",
        "predictions.csv",
        "report.html",
    } <= names
    config = json.loads((trained / "config.json").read_text())
    assert config["format"] == 2
    assert config["settings"]["ghost"]["probability"] == 0.2
    assert not config["settings"]["augment"]["flip"]
    epochs = [json.loads(line) for line in (trained / "metrics.jsonl").read_text().splitlines()]
    assert [epoch["epoch"] for epoch in epochs] == [1, 2, 3]
    assert all(0 <= epoch[f"{split}_frame_accuracy"] <= 1 for epoch in epochs for split in ("train", "val"))


def test_train_evaluate_and_predict_agree(trained, clips):
    scores = run("evaluate", trained, clips, "--json", "--precision", "fp32").json
    assert scores.keys() >= KEYS
    assert (scores["videos"], scores["top5"]) == (9, None)
    assert scores["top1_interval"][0] <= scores["top1"] <= scores["top1_interval"][1]
    assert scores["ece"] == pytest.approx(json.loads((trained / "scores.json").read_text())["ece"], abs=1e-5)
    predicted = run(
        "predict", trained / "model.safetensors", clips / "val", "--json", "--precision", "fp32"
    ).json
    stored = list(csv.DictReader((trained / "predictions.csv").read_text().splitlines()))
    assert [entry["predictions"][0]["label"] for entry in predicted] == [row["predicted"] for row in stored]
    for entry in predicted:
        probabilities = [prediction["probability"] for prediction in entry["predictions"]]
        assert probabilities == sorted(probabilities, reverse=True)
        assert sum(probabilities) == pytest.approx(1)
    assert "Top-1" in run("evaluate", trained, clips).out


def test_probabilities_carry_the_temperature(trained, clips):
    recognizer, seen = kinema.load(trained, precision="fp32"), []
    recognizer.model.head.register_forward_hook(lambda module, inputs, logits: seen.append(logits))
    ranked = recognizer.predict(clips / "val/left/left-00.mp4", views="1x1")
    expected = torch.softmax(seen[0].mean(1)[0] / 2, 0)
    assert dict(ranked) == pytest.approx(dict(zip(recognizer.classes, expected.tolist(), strict=True)))


def test_a_terminal_gets_a_bar_and_results_still_go_to_the_pipe(trained, clips):
    terminal, its_other_end = pty.openpty()
    command = [*KINEMA, "predict", trained, clips / "val"]
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=its_other_end, env=environment, check=True)
    assert len(done.stdout.splitlines()) == 9
    assert re.search(rb"Predicting.*/9.*left", os.read(terminal, 4000))


def test_many_views_run_in_batches_of_one_size(trained, clips):
    recognizer, sizes = kinema.load(trained), []
    recognizer.model.head.register_forward_hook(lambda module, inputs, logits: sizes.append(len(logits)))
    recognizer.predict(clips / "val/left/left-00.mp4", views="100x10")
    assert sum(sizes) == 1000
    assert max(sizes) <= 256
    assert run("evaluate", trained, clips, "--views", "2x3", "--json").json["videos"] == 9


def test_classes_are_matched_by_name(trained, own_clips):
    whole = run("evaluate", trained, own_clips, "--json", "--precision", "fp32").json
    shutil.rmtree(own_clips / "val/grow")
    shutil.rmtree(own_clips / "train")
    (own_clips / "val/left").rename(own_clips / "val/LEFT")
    part = run("evaluate", trained, own_clips, "--json", "--precision", "fp32").json
    assert part["per_class"] == whole["per_class"] | {"grow": None}
    (own_clips / "val/right").rename(own_clips / "val/dance")
    assert "no class 'dance'" in run("evaluate", trained, own_clips).err
    (own_clips / "val/LEFT").rename(own_clips / "val/sing")
    assert "none of the model's classes" in refused("evaluate", trained, own_clips)


def test_training_clips_are_scored_only_on_request(clips, tmp_path):
    scores = run("train", clips / "train", "--out", tmp_path / "run", *TINY, "--epochs", 1, "--json").json
    assert (scores["videos"], scores["resumed_from_step"]) == (3, 0)
    moved = shutil.copy(tmp_path / "run/model.safetensors", tmp_path / "alone.safetensors")
    assert run("evaluate", moved, clips / "train", "--json").json["videos"] == 3
    assert run("evaluate", moved, clips / "train", "--split", "train", "--json").json["videos"] == 15
    assert run("evaluate", moved, clips / "val", "--json").json["videos"] == 9


def test_an_unreadable_video_is_named_and_counted(own_clips, tmp_path):
    broken = own_clips / "val/left/broken.mp4"
    broken.write_text("not a video")
    outcome = run("train", own_clips, "--out", tmp_path / "run", *TINY, "--epochs", 1, "--json")
    assert outcome.json["videos"] == 9
    assert [entry["video"] for entry in outcome.json["unreadable"]] == [str(broken)]
    assert str(broken) in outcome.err
    predicted = run("predict", tmp_path / "run", broken, own_clips / "val/grow", "--json", code=1)
    assert len(predicted.json) == 3
    assert str(broken) in predicted.err
    for number in range(5):
        (own_clips / f"train/left/empty-{number}.mp4").touch()
    assert "6 of 33 videos" in refused("train", own_clips, "--out", tmp_path / "other", *TINY)


def test_bad_input_gets_a_short_error_and_leaves_nothing(clips, trained, tmp_path, monkeypatch):
    out = ["--out", tmp_path / "run"]
    (tmp_path / "empty").mkdir()
    shutil.copytree(clips / "train/left", tmp_path / "one/left")
    assert "nowhere: no such" in refused("train", tmp_path / "nowhere", *out)
    assert "no videos found" in refused("train", tmp_path / "empty", *out)
    assert "at least two classes" in refused("train", tmp_path / "one", *out)
    assert "did you mean tsm_r50" in refused("train", clips, *out, "--model", "tsm50", code=2)
    assert "did you mean --epochs" in refused("train", clips, *out, "--epoch", 3, code=2)
    assert "ghost.probability = '2'" in refused("train", clips, *out, "--ghost.probability", 2, code=2)
    assert "CLIPSxCROPS" in refused("evaluate", trained, clips, "--views", "1000x3", code=2)
    assert "no such run" in refused("predict", tmp_path / "run", clips)
    assert "no such run" in refused("train", clips, *out, "--init", tmp_path / "a.pth")

    def offline(*arguments, **options):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.create_model", offline)
    assert "cannot download resnet18.tv_in1k" in refused("train", clips, *out, "--model", "tsm_r18")
    assert not (tmp_path / "run").exists()

    before = (trained / "model.safetensors").read_bytes()
    assert "already holds a run" in refused("train", clips, "--out", trained, *TINY)
    assert (trained / "model.safetensors").read_bytes() == before


def test_the_api_takes_the_commands_settings(clips, tmp_path):
    stream = torch.get_rng_state()
    options = {"model": "mvitv2_xs", "size": 32, "epochs": 1, "ghost": {"alpha": 2}, "augment_cutout": 0.5}
    recognizer = kinema.train(clips, out=tmp_path / "run", **options)
    assert torch.equal(torch.get_rng_state(), stream)
    assert recognizer.classes == ["grow", "left", "right"]
    assert recognizer.evaluate(clips)["videos"] == 9
    saved = json.loads((tmp_path / "run/config.json").read_text())["settings"]
    assert (saved["ghost"]["alpha"], saved["augment"]["cutout"]) == (2, 0.5)
    with pytest.raises(kinema.KinemaError, match="did you mean epochs"):
        kinema.train(clips, out=tmp_path / "other", epoch=1)


@pytest.mark.sweep
def test_the_demo_learns_motion(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("demo", "--json").json["top1"] >= 0.9
    assert run("demo").out.rstrip().endswith("kinema train my-clips --out my-run")
