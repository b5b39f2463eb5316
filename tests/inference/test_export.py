import json

import numpy as np
import onnxruntime
import pytest
import torch

import kinema
from kinema.config.clip import ClipSettings
from kinema.models import BUILT_IN, build
from kinema.runs.metadata import ModelMetadata
from kinema.runs.tensors import write_tensors
from support import refused, run
from tiny_transformers import shrink


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    run("export", trained, "--out", path)
    return path


def test_the_file_predicts_and_evaluates_as_the_run_does(exported, trained, clips):
    assert [path.name for path in exported.parent.iterdir()] == ["model.onnx"]
    ours, theirs = (
        run("evaluate", model, clips, "--json", "--precision", "fp32").json for model in (trained, exported)
    )
    assert (theirs["top1"], theirs["ece"]) == pytest.approx((ours["top1"], ours["ece"]), abs=1e-4)
    video = clips / "val/left/left-00.mp4"
    expected = kinema.load(trained, precision="fp32")
    assert dict(kinema.load(exported).predict(video)) == pytest.approx(
        dict(expected.predict(video)), abs=1e-4
    )
    torch.testing.assert_close(
        kinema.load(exported).embed(video), expected.embed(video), atol=1e-3, rtol=1e-3
    )
    assert "needs the PyTorch model" in refused("explain", exported, video)
    assert b"site-packages" not in exported.read_bytes()


def test_onnxruntime_alone_runs_it_at_any_batch_size(exported):
    session = onnxruntime.InferenceSession(exported)
    metadata = session.get_modelmeta().custom_metadata_map
    assert (json.loads(metadata["classes"]), json.loads(metadata["sampling"])) == (
        ["grow", "left", "right"],
        "window",
    )
    for count in (1, 5):
        probabilities = session.run(None, {"clips": np.full((count, 4, 3, 32, 32), 90, np.uint8)})[0]
        assert probabilities.sum(1) == pytest.approx([1] * count)


def test_a_file_that_disagrees_is_not_kept(trained, exported, tmp_path, monkeypatch):
    def wrong(model, metadata, path):
        path.write_bytes(exported.read_bytes())
        model.head.bias.data[0] += 1

    monkeypatch.setattr("kinema.workflows.export.write_onnx", wrong)
    assert "not kept" in refused("export", trained, "--out", tmp_path / "a.onnx")
    assert "go together" in refused("export", trained, "--out", tmp_path / "a.onnx", "--int8", code=2)
    assert not list(tmp_path.iterdir())
    (tmp_path / "a.onnx").write_text("nothing")
    assert "not an ONNX model" in refused("predict", tmp_path / "a.onnx", "a.mp4")


def test_int8_is_smaller_and_reports_held_out_accuracy(clips, tmp_path):
    run(
        "train",
        clips,
        "--out",
        tmp_path / "run",
        "--init",
        "none",
        "--size",
        32,
        "--frames",
        4,
        "--epochs",
        3,
    )
    result = run(
        "export", tmp_path / "run", "--out", tmp_path / "a.onnx", "--int8", "--calibrate", clips, "--json"
    ).json
    assert result["bytes"] < (tmp_path / "run/model.safetensors").stat().st_size / 3.5
    assert result["top1_after"] == run("evaluate", tmp_path / "a.onnx", clips, "--json").json["top1"]
    video = clips / "val/left/left-00.mp4"
    assert dict(kinema.load(tmp_path / "a.onnx").predict(video)) == pytest.approx(
        dict(kinema.load(tmp_path / "run").predict(video)), abs=0.1
    )


VARIANTS = [
    {
        "deformer.warp": "spatial",
        "deformer.transform": "focusing",
        "deformer.attention": False,
        "head": "mean",
    },
    {"deformer.warp": "temporal", "deformer.convolution": "dense", "deformer.temporal_attention": False},
    {"deformer.transform": "homography", "deformer.after": [0, 2]},
    {"model": "tsm_r18", "deformer.after": [1], "channels": "bgr"},
    {"model": "tsn_r50", "backbone": "test_vit.r160_in1k"},
]


@pytest.mark.sweep
@pytest.mark.parametrize("options", [{"model": name} for name in BUILT_IN] + VARIANTS, ids=str)
def test_every_model_exports(options, tmp_path, monkeypatch):
    shrink(monkeypatch)
    options = {"model": "geodeformer_xs", "frames": 4, "size": 64} | options
    spec = BUILT_IN[options["model"]]
    clip = ClipSettings.part_of(spec.settings(spec.published_settings() | options))
    metadata = ModelMetadata(clip=clip, classes=["a", "b", "c"])
    torch.manual_seed(0)
    model = build(metadata.clip, 3)
    for name, parameter in model.named_parameters():
        if "offset" in name:  # θ away from the identity
            torch.nn.init.normal_(parameter, std=0.05)
        elif name.endswith("conv3.bn.weight"):  # else untrained blocks double their input, each of them
            torch.nn.init.constant_(parameter, 0.2)
    write_tensors(tmp_path / "a.safetensors", model.state_dict(), metadata.model_dump())
    assert kinema.export(tmp_path / "a.safetensors", tmp_path / "a.onnx")["difference"] < 1e-3
    for path in tmp_path.iterdir():
        path.unlink()
