"""The programs in examples/ run as they are."""

import re
import runpy

import kinema
from colours import film
from support import ROOT


def example(name, monkeypatch, capsys, *arguments):
    monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
    return capsys.readouterr().out


def test_own_model(colour_model, tmp_path, monkeypatch, capsys):
    said = example("own_model.py", monkeypatch, capsys, colour_model.parent / "clips", tmp_path)
    epochs = len((tmp_path / "metrics.jsonl").read_text().splitlines())
    assert said.startswith(f"{epochs} epochs\nTop-1 100.0% on 3 clips")


def test_own_loop(clips, monkeypatch, capsys):
    said = example("own_loop.py", monkeypatch, capsys, clips)
    assert re.findall(r"Epoch (\d): \d of 9 held-out", said) == list("12345")


def test_timeline_without_torch(colour_model, tmp_path, monkeypatch, capsys):
    kinema.export(colour_model, tmp_path / "model.onnx")
    recording = film(tmp_path / "a.mp4", [("idle", 2), ("red", 3), ("blue", 2)])
    said = example("timeline_without_torch.py", monkeypatch, capsys, tmp_path / "model.onnx", recording)
    assert re.findall(r"s  (\w+) \(", said) == ["red", "blue"]
