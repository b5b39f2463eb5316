"""The user's own module is trained, stored, loaded and exported like a built-in one."""

import pytest
import torch
from torch import nn

import kinema
from support import refused

SMALL = {"size": 16, "frames": 2, "epochs": 15, "lr": 0.05, "precision": "fp32"}


class Colours(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.first, self.again, self.head = nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, num_classes)
        self.again.weight = self.first.weight  # tied weights must be stored too

    def forward(self, clips):
        return self.head(self.again(self.first(clips.mean((1, 3, 4)))))


@pytest.fixture
def data(colour_model):
    return colour_model.parent / "clips"


def test_a_module_is_trained_in_place_and_loaded_once_it_is_supplied(data, tmp_path):
    module, video = Colours(3), data / "red/0.mp4"
    recognizer = kinema.train(data, tmp_path / "run", model=module, **SMALL)
    assert (recognizer.evaluate(data).top1, recognizer.model) == (1, module)
    assert "register_model('Colours'" in refused("predict", tmp_path / "run", video)
    again = kinema.load(tmp_path / "run", module=Colours(3), precision="fp32")
    assert again.predict(video) == recognizer.predict(video)
    kinema.export(recognizer, tmp_path / "a.onnx")
    assert dict(kinema.load(tmp_path / "a.onnx").predict(video)) == pytest.approx(
        dict(again.predict(video)), abs=1e-4
    )
    with pytest.raises(kinema.KinemaError, match="does not fit"):
        kinema.load(tmp_path / "run", module=Colours(4))


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.sweep)])
def test_a_registered_model_is_trained_and_loaded_by_name(devices, data, tmp_path, monkeypatch):
    monkeypatch.setattr("kinema.models._registry", dict(kinema.models.BUILT_IN))
    kinema.register_model(
        "mean", lambda classes: nn.Sequential(nn.Flatten(), nn.Linear(2 * 3 * 16 * 16, classes))
    )
    kinema.train(data, tmp_path, model="mean", devices=devices, **SMALL | {"lr": 1e-3})
    assert kinema.load(tmp_path).evaluate(data).top1 == 1


def test_fit_needs_no_folder_prints_nothing_and_takes_trains_steps(
    data, tmp_path, monkeypatch, capfd, caplog
):
    monkeypatch.chdir(tmp_path)
    module, twin = Colours(3), Colours(3)
    twin.load_state_dict(module.state_dict())
    history = kinema.fit(module, data, **SMALL)
    assert (capfd.readouterr(), caplog.text, list(tmp_path.iterdir())) == (("", ""), "", [])
    assert (len(history), history[-1]["val_top1"]) == (15, 1)
    kinema.train(data, "run", model=twin, **SMALL)
    torch.testing.assert_close(module.state_dict(), twin.state_dict(), atol=0, rtol=0)
