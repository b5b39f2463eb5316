"""The user's own models: registered by name, or handed over as a module."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load, load_file, save
from torch import nn

import kinema
from kinema import models
from kinema.config.resolved import InitSettings, StepSettings
from kinema.models import build, register_model
from kinema.runtime import Runtime
from kinema.training.batches import Batch
from kinema.training.optimiser import make_optimiser
from kinema.training.start import starting_model
from kinema.training.step import TrainStep
from kinema.workflows.configure import run_settings
from support import refused, run


class TinyNet(nn.Module):
    def __init__(self, num_classes, frames=4):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3 * frames, 8, 5, 4), nn.BatchNorm2d(8)
        self.classifier = nn.Linear(8, num_classes)

    def forward(self, clips):
        images = clips.view(clips.shape[0], -1, *clips.shape[3:])  # this needs contiguous clips
        return self.classifier(self.norm(self.conv(images)).relu().mean((2, 3)))


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(models, "_registry", dict(models.BUILT_IN))


@pytest.fixture
def tiny_run(clips, tmp_path):
    register_model("tiny", TinyNet, frames=2, size=32, lr=0.02, epochs=2)
    run("train", clips, "--out", tmp_path / "run", "--model", "tiny", "--precision", "fp32")
    return tmp_path / "run"


def test_a_registered_model_trains_predicts_and_is_explained(tiny_run, clips, tmp_path):
    settings = json.loads((tiny_run / "config.json").read_text())["settings"]
    assert [settings[name] for name in ("frames", "lr", "init", "scores_frames")] == [2, 0.02, "none", False]
    module = TinyNet(3, frames=2).eval()
    module.load_state_dict(load_file(tiny_run / "model.safetensors"))
    inputs = torch.randn(2, 2, 3, 32, 32)
    torch.testing.assert_close(kinema.load(tiny_run).model(inputs), module(inputs))
    assert run("evaluate", tiny_run, clips, "--json").json["frame_accuracy"] is None
    run("explain", tiny_run, clips / "val/left/left-00.mp4", "--out", tmp_path / "a.html")
    assert "data:image/jpeg" in (tmp_path / "a.html").read_text(encoding="utf-8")


@pytest.mark.sweep
def test_a_registered_model_exports_and_is_listed(tiny_run, clips, tmp_path):
    assert kinema.export(tiny_run, tmp_path / "a.onnx")["difference"] < 1e-3
    listed = run("models", "--json").json[-1]
    assert (listed["name"], listed["parameters"], listed["start"]) == ("tiny", 1208 + 16 + 3600, "random")
    video = clips / "val/left/left-00.mp4"
    expected = dict(kinema.load(tiny_run, precision="fp32").predict(video))
    del models._registry["tiny"]
    assert dict(kinema.load(tmp_path / "a.onnx").predict(video)) == pytest.approx(expected, abs=1e-4)


def test_a_run_of_an_unregistered_model_says_what_is_missing(tiny_run, clips, tmp_path):
    del models._registry["tiny"]
    assert "register_model('tiny'" in refused("evaluate", tiny_run, clips)
    assert "register_model('tiny'" in refused("train", clips, "--out", tmp_path / "b", "--init", tiny_run)


def test_fine_tuning_finds_the_modules_classifier(tiny_run):
    stored, settings = load_file(tiny_run / "model.safetensors"), run_settings({"init": tiny_run})
    reordered = starting_model(InitSettings.of(settings), ["right", "grow", "left"]).state_dict()
    assert torch.equal(reordered["classifier.weight"], stored["classifier.weight"][[2, 0, 1]])
    fewer = starting_model(InitSettings.of(settings), ["a", "b"]).state_dict()
    assert torch.equal(fewer["conv.weight"], stored["conv.weight"]) and len(fewer["classifier.weight"]) == 2


@pytest.mark.parametrize("checkpointing", [False, True])
def test_a_supplied_module_is_trained_in_place_and_filled_again(checkpointing):
    module = TinyNet(2)
    before = module.conv.weight.clone()
    settings = run_settings({"model": module, "frames": 4, "size": 32, "checkpointing": checkpointing})
    assert (settings.model, settings.init, settings.input) == ("TinyNet", "none", "rgb")
    runtime = Runtime(torch.device("cpu"), "fp32", threads=1, workers=0)
    step = TrainStep(
        starting_model(InitSettings.of(settings), ["a", "b"], module=module),
        StepSettings.of(settings),
        runtime,
    )
    clips = torch.randint(256, (2, 4, 32, 32, 3), dtype=torch.uint8).movedim(-1, 2)
    step(Batch(clips, torch.eye(2), torch.ones(2), slice(0, 2), {}), 0, 0.01)
    assert not torch.equal(module.conv.weight, before) and module.norm.num_batches_tracked == 1

    resumed = TinyNet(2)
    TrainStep(
        starting_model(InitSettings.of(settings), ["a", "b"], module=resumed),
        StepSettings.of(settings),
        runtime,
    ).restore(step.tensors())
    register_model("TinyNet", TinyNet)
    kinema.load_weights(rebuilt := build(settings, 2), step.model.state_dict())
    for other in (resumed, rebuilt):
        torch.testing.assert_close(other.state_dict(), module.state_dict(), atol=0, rtol=0)


def test_a_module_with_tied_weights_is_saved_and_steps_each_once():
    module = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    module[1].weight = module[0].weight
    settings = run_settings({"model": module})
    model = build(settings, 2, module)
    assert sum(len(group["params"]) for group in make_optimiser(model, settings).param_groups) == 3
    stored = load(save(model.state_dict()))
    torch.testing.assert_close(stored, dict(module.state_dict()))


def test_a_module_whose_keys_all_begin_with_module_loads():
    source, target = (nn.ModuleDict({"module": TinyNet(2)}) for _ in range(2))
    kinema.load_weights(build(run_settings({"model": target}), 2, target), source.state_dict())
    assert torch.equal(target.module.conv.weight, source.module.conv.weight)


def test_a_supplied_kinema_model_brings_its_own_settings():
    model = kinema.create_model("geodeformer_xs", 3, frames=4, size=32, deformer={"after": 1})
    settings = run_settings({"model": model})
    assert (settings.model, settings.deformer.after, settings.size) == ("geodeformer_xs", (1,), 32)
    assert starting_model(InitSettings.of(settings), ["a", "b", "c"], module=model) is model
    assert run_settings({"model": nn.Sequential(model)}).mean == (0.45, 0.45, 0.45)
    with pytest.raises(kinema.KinemaError, match="size: the module was built with 32"):
        run_settings({"model": model, "size": 64})
    with pytest.raises(kinema.KinemaError, match="has 3 classes, but 2"):
        starting_model(InitSettings.of(settings), ["a", "b"], module=model)


def test_logits_may_come_in_an_object_but_not_in_another_shape():
    class Wrapped(TinyNet):
        def forward(self, clips):
            return SimpleNamespace(logits=super().forward(clips))

    module, clips = Wrapped(3), torch.randn(2, 4, 3, 32, 32)
    settings = run_settings({"model": module})
    torch.testing.assert_close(build(settings, 3, module)(clips), module(clips).logits)
    with pytest.raises(kinema.KinemaError, match=r"Wrapped must return logits of shape \(2, 5\).*\(2, 3\)"):
        build(settings, 5, module)(clips)


@pytest.mark.parametrize(
    "flags",
    ["--dropout 0.1", "--freeze 1", "--deformer.after 0", "--ghost.variant manifold", "--head mean"],
)
def test_a_setting_that_the_model_would_ignore_is_refused(flags, clips, tmp_path):
    register_model("tiny", size=32)(TinyNet)
    error = refused("train", clips, "--out", tmp_path / "run", "--model", "tiny", *flags.split(), code=2)
    assert error.startswith(f"error: {flags.split()[0][2:]}")


def test_bad_registrations_are_refused():
    for arguments, defaults, message in [
        (("tsm_r18", TinyNet), {}, "built-in"),
        ((TinyNet,), {}, "a name first"),
        (("tiny", TinyNet(3)), {}, "class or function"),
        (("tiny", TinyNet), {"sise": 32}, "did you mean size"),
    ]:
        with pytest.raises(kinema.KinemaError, match=message):
            register_model(*arguments, **defaults)


@pytest.mark.parametrize("head", ["token", "mean"])
@pytest.mark.parametrize("name", models.BUILT_IN)
def test_the_stored_settings_say_what_the_built_model_does(name, head):
    settings = run_settings({"model": name, "head": head, "frames": 2, "size": 32})
    with torch.device("meta"):
        model = build(settings, 3)
    assert settings.scores_frames == model.scores_frames
    assert settings.segment == (5 if name == "tdn_r50" else 1)


def test_derived_settings_cannot_be_chosen():
    with pytest.raises(kinema.KinemaError, match="segment follows from the model"):
        run_settings({"model": "tdn_r50", "segment": 3})


def test_settings_and_recipes_import_no_model():
    code = "import sys, kinema.config.recipes; print({'torch', 'kinema.models'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
