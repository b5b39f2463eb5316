"""Strict loading, foreign files, and the pretrained weights."""

import argparse
import datetime
import os
import pickle
import sys
import types

import numpy as np
import pytest
import timm
import torch
from easydict import EasyDict
from yacs.config import CfgNode

import kinema
from support import published_weights, unavailable


@pytest.fixture(scope="module")
def tsm():
    return published_weights("tsm_r18")


def test_missing_surplus_and_misshapen_tensors_are_named(tsm):
    model = kinema.create_model("tsm_r18")
    before = model.head.weight.clone()
    lacking = {name: tensor for name, tensor in tsm.items() if name != "base_model.layer2.0.bn1.bias"}
    for weights, message in [
        (lacking, "missing base_model.layer2.0.bn1.bias"),
        (tsm | {"base_model.extra": torch.zeros(1)}, "surplus base_model.extra"),
        (tsm | {"new_fc.bias": torch.zeros(7)}, r"new_fc.bias is \(7,\), not \(400,\)"),
    ]:
        with pytest.raises(kinema.KinemaError, match=message):
            kinema.load_weights(model, weights)
    assert torch.equal(model.head.weight, before)


def test_tsm_weights_are_no_tsn_weights(tsm):
    with pytest.raises(kinema.KinemaError, match=r"surplus base_model.layer1.0.conv1.net.weight"):
        kinema.load_weights(kinema.create_model("tsn_r18"), tsm)


def test_half_a_deformer_or_a_deformer_too_many_is_refused():
    weights = kinema.create_model("geodeformer_xs", 3).state_dict()
    with pytest.raises(kinema.KinemaError, match=r"surplus deformers.0"):
        kinema.load_weights(kinema.create_model("mvitv2_xs", 3), weights)
    del weights["deformers.0.clip_theta.offset.bias"]
    with pytest.raises(kinema.KinemaError, match=r"missing deformers.0.clip_theta.offset.bias"):
        kinema.load_weights(kinema.create_model("geodeformer_xs", 3), weights)


def test_position_tables_are_resized_as_the_forward_pass_would():
    source, target = (
        kinema.create_model("mvitv2_xs", 3).eval(),
        kinema.create_model("mvitv2_xs", 3, frames=4, size=96),
    )
    kinema.load_weights(target, source.state_dict())
    clips = torch.randn(1, 4, 3, 96, 96)
    torch.testing.assert_close(target.eval()(clips), source(clips))


class HistoryBuffer:
    """Pickled as MMAction2's logs are: a class of its own, with arrays and its static methods."""

    def __getstate__(self):
        return {"log": np.arange(3.0), "methods": {"mean": HistoryBuffer.mean}}

    def mean(self):
        raise AssertionError("must not run")


class ConfigDict(dict):
    pass


@pytest.mark.parametrize("wrapper", ["state_dict", "model_state", "model"])
def test_wrappers_prefixes_and_harmless_metadata_are_read(tsm, wrapper, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        for owner, kind in [
            ("mmengine.logging.history_buffer", HistoryBuffer),
            ("mmengine.config.config", ConfigDict),
        ]:
            for depth in range(1, 4):
                name = ".".join(owner.split(".")[:depth])
                patch.setitem(sys.modules, name, types.SimpleNamespace(**{kind.__name__: kind}))
            patch.setattr(kind, "__module__", owner)
        patch.setattr(HistoryBuffer.mean, "__module__", HistoryBuffer.__module__)
        metadata = {
            "best_prec1": np.float64(71.2),
            "args": argparse.Namespace(lr=0.1),
            "logs": HistoryBuffer(),
        }
        weights = {f"module.{name}": tensor for name, tensor in tsm.items()}
        stored = {wrapper: weights, "cfg": ConfigDict(a=1), **metadata}
        torch.save(stored, tmp_path / "a.pth", _use_new_zipfile_serialization=wrapper != "model")
    model = kinema.create_model("tsm_r18")
    kinema.load_weights(model, tmp_path / "a.pth")
    assert torch.equal(model.head.weight, tsm["new_fc.weight"])


@pytest.mark.parametrize("zipped", [True, False])
def test_real_configs_and_versions_beside_the_weights_are_passed_over(zipped, tmp_path):
    source, model = (kinema.create_model("mvitv2_xs", 3) for _ in range(2))
    config = CfgNode({"TRAIN": {"LR": 0.1, "STEPS": [1, 2]}})
    config.freeze()
    metadata = {"args": EasyDict(a=1, b={"c": [2]}), "cfg": config, "torch": torch.__version__}
    stored = {"model": source.state_dict(), "saved": datetime.datetime(2020, 1, 1), **metadata}
    torch.save(stored, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    kinema.load_weights(model, tmp_path / "a.pth")
    torch.testing.assert_close(model.state_dict(), source.state_dict(), atol=0, rtol=0)


def test_files_that_need_unpickling_are_refused_unopened(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"state_dict": {"a": torch.zeros(1)}, "extra": MakesAFolder()}, tmp_path / "a.pth")
    (tmp_path / "slow.pkl").write_bytes(pickle.dumps({"blobs": {"conv1_w": np.zeros(3)}}, 2))
    (tmp_path / "text.pth").write_text("<html>Not found</html>")
    (tmp_path / "empty.pth").touch()
    model = kinema.create_model("mvitv2_xs")
    for name, reason in [
        ("a.pth", "mkdir"),
        ("slow.pkl", "Caffe2"),
        ("text.pth", "not a PyTorch"),
        ("empty.pth", "not a"),
    ]:
        with pytest.raises(kinema.KinemaError, match=f"{name}.*{reason}"):
            kinema.load_weights(model, tmp_path / name)
    assert not (tmp_path / "made").exists()


def image_model(name, **options):
    try:
        return timm.create_model(name, pretrained=True, num_classes=0, **options).eval()
    except OSError:
        return unavailable(f"to download {name}")


@pytest.mark.parametrize(
    ("name", "backbone"),
    [
        ("tsn_r18", None),
        ("tsn_r50", "vit_small_patch14_dinov2.lvd142m"),
        ("tsn_r50", "convnext_tiny.fb_in1k"),
    ],
)
def test_tsn_starts_as_the_image_model(name, backbone):
    image = image_model(
        backbone or "resnet18.tv_in1k", **{"img_size": 56} if "vit" in (backbone or "") else {}
    )
    model, clip = (
        kinema.create_model(name, 2, pretrained=True, backbone=backbone, size=56),
        torch.randn(2, 3, 56, 56),
    )
    with torch.no_grad():
        torch.testing.assert_close(
            model.eval().forward_features(clip[None])[0], image(clip), atol=1e-4, rtol=1e-4
        )


def test_resnet50_starts():
    image = image_model("resnet50.tv_in1k")
    for name in ("tsm_r50", "tanet_r50"):
        model = kinema.create_model(name, 2, pretrained=True)
        assert torch.equal(model.stages[3][2].conv3.conv.weight, image.layer4[2].conv3.weight)
    tdn = kinema.create_model("tdn_r50", 2, pretrained=True)
    assert torch.equal(tdn.stages[0].differences[1].conv2.conv.weight, image.layer1[1].conv2.weight)
    assert torch.equal(tdn.stem.differences[0].conv.weight[:, 7], image.conv1.weight.mean(1))
    slow, frame = (
        kinema.create_model("slowonly_r50", 2, pretrained=True, size=32).eval(),
        torch.randn(1, 3, 32, 32),
    )
    with torch.no_grad():  # away from the clip's ends, a still clip gives the image model's features
        middle = slow.forward_features(frame.expand(1, 21, -1, -1, -1))[:, 10]
        torch.testing.assert_close(middle, image(frame), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "start"), [("tsm_r101", "resnet101.tv_in1k"), ("tea_r50", "res2net50_26w_4s.in1k")]
)
def test_other_timm_starts_on_synthetic_weights(name, start, monkeypatch):
    image = timm.create_model(start)
    monkeypatch.setattr("kinema.models.downloads._require_hub", lambda *asked: None)
    monkeypatch.setattr(
        timm, "create_model", lambda asked, pretrained: {(start, True): image}[asked, pretrained]
    )
    model = kinema.create_model(name, 2, pretrained=True)
    assert torch.equal(model.stages[2][5].conv1.conv.weight, image.layer3[5].conv1.weight)


def test_uniformer_inflates_its_image_start(tmp_path, monkeypatch):
    image = {name: t[:, :, 0] if t.ndim == 5 else t for name, t in published_weights("uniformer_s").items()}
    torch.save({"model": image}, tmp_path / "start.pth")
    files = {("Sense-X/uniformer_image", "uniformer_small_in1k.pth"): tmp_path / "start.pth"}
    monkeypatch.setattr("kinema.models.downloads._announce", lambda *asked: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *asked, **options: files[asked])
    model = kinema.create_model("uniformer_s", 2, pretrained=True)
    torch.testing.assert_close(model.stages[0][0][1].attn.weight[:, :, 4], image["blocks1.1.attn.weight"] / 5)
    torch.testing.assert_close(model.stem[0].proj.weight.sum(2), image["patch_embed1.proj.weight"])


def test_mvit_starts_from_torchvisions_cached_file(tmp_path, monkeypatch):
    from torchvision.models.video import MViT_V2_S_Weights

    weights = published_weights("torchvision_mvit_v2_s")
    (tmp_path / "hub/checkpoints").mkdir(parents=True)
    torch.save(
        weights, tmp_path / "hub/checkpoints" / MViT_V2_S_Weights.KINETICS400_V1.url.rpartition("/")[2]
    )
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    model = kinema.create_model("geodeformer_s", 5, frames=8, size=112, pretrained=True)
    assert torch.equal(model.stages[7].mlp.fc1.weight, weights["blocks.7.mlp.0.weight"])
    assert model.head.out_features == 5
    assert torch.equal(kinema.create_model("mvitv2_s", pretrained=True).head.bias, weights["head.1.bias"])
