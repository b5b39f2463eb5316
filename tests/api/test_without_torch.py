"""An exported file predicts without torch, through the same code and with the same answers."""

import json
import os
import subprocess
import sys
import tomllib
import venv

import numpy as np
import pytest

import kinema
from colours import film
from support import ROOT, run

WITHOUT_TORCH = """
import sys

class Absent:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] in ("torch", "torchvision", "timm", "scipy", "jinja2", "filelock", "rich"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent())
"""
ANSWERS = """
import json, sys, kinema

model, video = kinema.load(sys.argv[1]), kinema.Video(sys.argv[2])
frames = video.pixels(range(len(video)))
answers = {
    "predict": model.predict(sys.argv[2]),
    "embed": model.embed(frames, fps=10).tolist(),
    "timeline": model.timeline(sys.argv[2]),
    "stream": list(model.stream(iter(frames), fps=10)),
}
print(json.dumps(answers))
"""
COMMAND = "from kinema.cli import main; sys.exit(main(sys.argv[1:]))"


@pytest.fixture(scope="module")
def exported(colour_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    kinema.export(colour_model, folder / "model.onnx")
    return folder / "model.onnx", film(folder / "a.mp4", [("idle", 2), ("red", 3), ("blue", 2)])


def python(code, *arguments, executable=sys.executable, **options):
    return subprocess.run([executable, "-c", code, *arguments], capture_output=True, text=True, **options)


def assert_answers(done, colour_model, video):
    assert done.returncode == 0, done.stderr
    answers, model = json.loads(done.stdout), kinema.load(colour_model, precision="fp32")
    assert dict(answers["predict"]) == pytest.approx(dict(model.predict(video)), abs=1e-4)
    frames = kinema.Video(video).pixels(range(70))
    assert np.array(answers["embed"]) == pytest.approx(model.embed(frames, fps=10).numpy(), abs=1e-3)
    expected = [list(segment[:3]) for segment in model.timeline(video)]
    assert [label for *_, label in expected] == ["red", "blue"]
    assert (
        [found[:3] for found in answers["timeline"]] == [found[:3] for found in answers["stream"]] == expected
    )


def test_the_api_and_the_command_predict(exported, colour_model, tmp_path):
    assert_answers(python(WITHOUT_TORCH + ANSWERS, *exported), colour_model, exported[1])
    flags = ["predict", *exported, "--timeline", "--json"]
    outs = ["--out", tmp_path / "a.csv", "--out", tmp_path / "a.mp4"]
    assert json.loads(python(WITHOUT_TORCH + COMMAND, *flags, *outs).stdout) == run(*flags).json
    assert len(kinema.Video(tmp_path / "a.mp4")) == 70


def test_what_needs_the_full_package_says_so_in_one_line(exported, colour_model):
    for arguments in ["predict", colour_model, exported[1]], ["train", "data", "--out", "run"], ["models"]:
        (line,) = python(WITHOUT_TORCH + COMMAND, *arguments).stderr.splitlines()
        assert "needs the full kinema package" in line
    assert (
        "KinemaError: kinema.train needs the full"
        in python(WITHOUT_TORCH + "import kinema; kinema.train").stderr
    )


def test_a_device_that_onnx_runtime_lacks_is_refused(exported):
    with pytest.raises(kinema.KinemaError, match="cannot run"):
        kinema.load(exported[0], device="mps")


def test_the_small_wheel_asks_for_the_same_versions_as_the_full_one():
    full, small = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "packaging/runtime")
    )
    assert [name.partition(">")[0] for name in {*small["dependencies"]} - {*full["dependencies"]}] == [
        "onnxruntime"
    ]


@pytest.mark.sweep
def test_the_small_wheel_predicts_in_an_empty_environment(exported, colour_model, tmp_path):
    venv.create(tmp_path / "env")
    executable, pip = tmp_path / "env/bin/python", [sys.executable, "-m", "pip", "--quiet"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT / "packaging/runtime"], check=True)
    (wheel,) = tmp_path.glob("kinema_runtime-*.whl")
    subprocess.run([*pip, "--python", executable, "install", wheel], check=True, env=environment)
    assert sum(path.lstat().st_size for path in (tmp_path / "env").rglob("*")) < 300e6
    assert python("import torch", executable=executable, env=environment).returncode == 1
    assert_answers(
        python(ANSWERS, *exported, executable=executable, env=environment), colour_model, exported[1]
    )
    command = [tmp_path / "env/bin/kinema", "predict", *exported, "--json"]
    done = subprocess.run(command, capture_output=True, check=True, env=environment)
    found = {entry["label"]: entry["probability"] for entry in json.loads(done.stdout)[0]["predictions"]}
    assert found == pytest.approx(dict(kinema.load(exported[0]).predict(exported[1])), abs=1e-5)
