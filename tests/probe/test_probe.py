"""The default: a kernel head on frozen features. The encoder is tiny and random here."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import kinema
from colours import film, write_table
from kinema.training.features import FeatureStore
from kinema.workflows.compare import _comparable
from kinema.workflows.configure import run_settings
from support import TINY, encode, refused, run
from tiny_transformers import use_in_probes

pytestmark = pytest.mark.usefixtures("tiny_default")


@pytest.fixture(scope="module")
def probed(clips, tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("probed") / "run"
    with pytest.MonkeyPatch.context() as patch:
        use_in_probes(tiny_encoder, patch)
        run("train", clips, "--out", folder)
    return folder


@pytest.fixture
def unsplit(clips, tmp_path):
    return shutil.copytree(clips / "train", tmp_path / "unsplit")


@pytest.fixture
def computed(monkeypatch):
    """Lists the number of clips in each batch whose features are computed."""
    counts, compute = [], FeatureStore._compute
    monkeypatch.setattr(FeatureStore, "seconds_a_clip", lambda _: 1)
    monkeypatch.setattr(
        FeatureStore,
        "_compute",
        lambda store, clips, *rest: counts.append(len(clips)) or compute(store, clips, *rest),
    )
    return counts


def train(data, out, *flags):
    return run("train", data, "--out", out, "--json", *flags).json


def test_no_flags_learn_directions_and_the_saved_weights_give_the_reported_score(probed, clips):
    scores = json.loads((probed / "scores.json").read_text())
    assert scores["top1"] >= 8 / 9
    assert sum(weight for own in scores["choice"].values() for weight in own.values()) == pytest.approx(
        1, abs=0.02
    )
    again = kinema.evaluate(probed, clips)
    assert (again["top1"], again["ece"]) == pytest.approx((scores["top1"], scores["ece"]), abs=0.01)


def test_features_are_computed_once_and_a_damaged_entry_again(probed, own_clips, computed, tmp_path):
    first = train(own_clips, tmp_path / "a", "--seed", 1)
    assert computed == []
    entry = max(
        Path(os.environ["KINEMA_CACHE"]).glob("features*/**/*"),
        key=lambda p: p.is_file() and p.stat().st_mtime,
    )
    entry.write_bytes(entry.read_bytes()[:-9] + b"different")
    assert train(own_clips, tmp_path / "b", "--seed", 1)["ece"] == pytest.approx(first["ece"], abs=1e-3)
    assert computed == [1]


def test_an_interrupted_extraction_goes_on_where_it_stopped(clips, computed, tmp_path, monkeypatch):
    monkeypatch.setenv("KINEMA_CACHE", str(tmp_path / "cache"))
    compute = FeatureStore._compute

    def interrupting(*arguments):
        if len(computed) == 2:
            raise KeyboardInterrupt
        return compute(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(FeatureStore, "_compute", interrupting)
        refused("train", clips, "--out", tmp_path / "run", "--recipe", "quick")
    assert train(clips, tmp_path / "run", "--resume")["videos"] == 9
    assert sum(computed) == 27 + 1  # and a clip of noise


def test_a_cache_that_cannot_be_written_stops_nothing(clips, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KINEMA_CACHE", str(tmp_path / "file/cache"))
    assert train(clips, tmp_path / "run", "--recipe", "quick")["videos"] == 9


def test_one_folder_is_cross_validated_and_then_fitted_whole(probed, unsplit, clips, tmp_path):
    shutil.move(unsplit / "left/left-00.mp4", unsplit / "right/mislabelled.mp4")
    scores = train(unsplit, tmp_path / "run")
    assert (scores["videos"], scores["cross_validated"]) == (18, True)
    assert Path(scores["suspect_labels"][0]["video"]).name == "mislabelled.mp4"
    assert "mislabelled.mp4" in (tmp_path / "run/report.html").read_text()
    stored = run("evaluate", tmp_path / "run/model.safetensors", unsplit)
    assert "out-of-fold" in stored.out
    assert f"Top-1 {scores['top1']:.1%} on 18" in stored.out
    assert not kinema.evaluate(tmp_path / "run", clips / "val")["cross_validated"]


def test_choosing_does_not_flatter_the_score_of_random_labels(probed, clips, tmp_path):
    videos, top1 = sorted(clips.glob("*/*/*.mp4")), []
    for seed in range(3):
        labels = np.random.default_rng(seed).permutation(len(videos)) % 3
        table = write_table(tmp_path / f"{seed}.csv", zip(videos, labels, strict=True), ("video", "label"))
        top1.append(train(table, tmp_path / f"run-{seed}")["top1"])
    assert np.mean(top1) < 0.5


def test_two_clips_a_class_and_several_labels_a_clip(probed, clips, tmp_path):
    rows = [(video, video.parent.name) for video in clips.glob("train/*/*-0[01].mp4")]
    train(write_table(tmp_path / "two.csv", rows, ("video", "label")), tmp_path / "two")
    assert kinema.evaluate(tmp_path / "two", clips / "val")["top1"] > 0.6
    rows = [
        (video, label, video.parts[-3])
        for video in clips.glob("*/*/*.mp4")
        for label in (video.parent.name, *["sideways"] * (video.parent.name != "grow"))
    ]
    table = write_table(tmp_path / "several.csv", rows, ("video", "label", "split"))
    assert train(table, tmp_path / "several", "--multi-label")["map"] > 0.9


def test_classes_in_which_nothing_moves_are_learnt_and_a_scene_tied_to_its_class_is_named(tmp_path):
    rng = np.random.default_rng(0)
    for number in range(12):
        colour = np.roll([200, 30, 30], number % 2) + rng.integers(-20, 20, (6, 8, 3))
        picture = np.kron(colour, np.ones((8, 8, 1))).astype(np.uint8)
        encode(tmp_path / f"clips/{number % 2}/{number}.mp4", [picture] * 8, rate=8)
    outcome = run("train", tmp_path / "clips", "--out", tmp_path / "run")
    assert "Top-1 100.0%" in outcome.out
    assert all("scene" in text for text in (outcome.out, (tmp_path / "run/report.html").read_text()))
    assert json.loads((tmp_path / "run/scores.json").read_text())["confounded"]


def test_other_footage_is_unfamiliar_and_keeps_its_labels(probed, trained, clips, tmp_path):
    rng, own = np.random.default_rng(0), clips / "val/left/left-00.mp4"
    strange = encode(
        tmp_path / "a.mp4",
        [np.full((64, 64, 3), (250, 255, n), np.uint8) for n in rng.integers(9, size=24)],
        rate=12,
    )
    assert [entry["unfamiliar"] for entry in run("predict", probed, own, strange, "--json").json] == [
        False,
        True,
    ]
    (timeline,) = run("predict", probed, strange, "--timeline", "--threshold", 0.01, "--json").json
    assert timeline["unfamiliar_fraction"] == pytest.approx(1, abs=0.01)
    assert timeline["segments"]
    assert kinema.load(trained).predict(strange).unfamiliar is None


def test_it_is_explained(probed, clips, tmp_path):
    found = kinema.explain(probed, clips / "val/left/left-00.mp4", tmp_path / "page.html")
    assert found["label"] == "left"
    assert (tmp_path / "page.html").read_text().count("data:image") > 8


@pytest.mark.sweep
def test_a_blend_exports_as_one_graph_and_int8_is_checked_by_agreement(probed, unsplit, clips, tmp_path):
    train(unsplit, tmp_path / "run")
    found = kinema.export(tmp_path / "run", tmp_path / "a.onnx", int8=True, calibrate=unsplit)
    assert (found["videos"], found["top1_after"]) == (18, None)
    assert found["agreement"] > 0.9
    video = clips / "val/right/right-00.mp4"
    exported, own = (kinema.load(tmp_path / name).predict(video) for name in ("a.onnx", "run"))
    assert dict(exported) == pytest.approx(dict(own), abs=0.1)
    assert exported.unfamiliar is own.unfamiliar is False


@pytest.mark.sweep
def test_two_processes_share_the_features(clips, tiny_encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("KINEMA_CACHE", str(tmp_path / "cache"))
    two = train(clips, tmp_path / "two", "--model", tiny_encoder, "--devices", 2)
    assert two["ece"] == pytest.approx(
        train(clips, tmp_path / "one", "--model", tiny_encoder)["ece"], abs=1e-3
    )


@pytest.mark.parametrize(
    ("given", "model"),
    [
        ({}, "auto"),
        ({"recipe": "quick", "seed": 3, "multi_label": True}, "auto"),
        ({"epochs": 3}, "tsm_r18"),
        ({"ghost.probability": 0}, "tsm_r18"),
        ({"probe": False}, "tsm_r18"),
        ({"model": "tsm_r18"}, "tsm_r18"),
    ],
)
def test_a_setting_that_needs_gradient_descent_gets_it(given, model):
    settings = run_settings(given)
    assert (settings.model, bool(settings.probe)) == (model, model == "auto")


def test_a_budget_refuses_such_a_setting(clips, tmp_path):
    assert "epochs" in refused("train", clips, "--out", tmp_path, "--recipe", "quick", "--epochs", 2, code=2)


def test_a_runs_config_and_weights_start_the_same_probe(probed, clips, tmp_path):
    wanted = json.loads((probed / "scores.json").read_text())["choice"]
    assert train(clips, tmp_path / "a", "--recipe", probed / "config.json")["choice"] == wanted
    assert train(clips, tmp_path / "b", "--init", probed)["choice"] == wanted


def test_compared_arms_differ_only_in_what_was_asked(probed, unsplit, tmp_path):
    arms = tmp_path / "arms.toml"
    flags = "--seeds", 1, "--out", tmp_path / "out", "--json"
    assert (
        run_settings(_comparable({"a": {}, "b": {"temperature": 1}}, unsplit, None)["a"]).model == "tsm_r18"
    )
    tiny = "\n".join(
        f"{k[2:].replace('-', '_')} = {json.dumps(v)}" for k, v in zip(TINY[::2], TINY[1::2], strict=True)
    )
    arms.write_text(f"[arms.auto]\n[arms.tiny]\nepochs = 1\n{tiny}\n")
    rows = run("compare", unsplit, "--arms", arms, *flags).json["arms"]
    scored = [
        [line.split(",")[0] for line in Path(row["runs"][0], "predictions.csv").read_text().splitlines()]
        for row in rows
    ]
    assert scored[0] == scored[1]


def test_timelines_from_a_table_of_events(tmp_path):
    script = [("idle", 2), ("red", 2), ("idle", 2), ("blue", 2)]
    rows = []
    for seed in range(4):
        film(video := tmp_path / f"{seed}.mp4", script, seed)
        rows += [(video, label, 2 * number, 2 * number + 2) for number, (label, _) in enumerate(script)]
    train(
        write_table(tmp_path / "t.csv", rows[:12]),
        tmp_path / "run",
        "--background",
        "idle",
        "--recipe",
        "quick",
    )
    found = kinema.load(tmp_path / "run").timeline(video)
    assert [segment.label for segment in found] == ["red", "blue"]
