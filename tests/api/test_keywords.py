"""Editors, notebooks and type checkers know the settings, and results print well."""

import inspect
import json
import runpy
import subprocess
import sys

import jedi
import pytest

import kinema
from support import ROOT, run


def test_the_stub_is_up_to_date():
    tool = runpy.run_path(str(ROOT / "tools/write_stub.py"))
    assert tool["STUB"].read_text(encoding="utf-8") == tool["stub"](), "run tools/write_stub.py"


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ('kinema.train("a", "b", epo', "epochs="),
        ('kinema.load("a", prec', "precision="),
        ("model.timeline(1, str", "stride="),
    ],
)
def test_a_notebook_completes_settings(typed, completed, trained):
    names = {"kinema": kinema, "model": kinema.load(trained)}
    assert completed in [found.name for found in jedi.Interpreter(typed, [names]).complete()]


def test_help_tells_each_setting():
    assert "ghost_alpha" in inspect.signature(kinema.train).parameters
    assert "epochs: passes over the data" in kinema.train.__doc__


@pytest.mark.sweep
def test_mypy_catches_a_misspelt_setting(tmp_path):
    lines = [
        "import kinema",
        'model = kinema.train("a", "b", epochs=3, ghost={"alpha": 2}, deformer_after=[0])',
        'print(model.evaluate("a", fold=2).top1, model.evaluate("a")["top1"])',
        'kinema.train("a", "b", epoch=3)',
        'kinema.train("a", "b", ghost={"alfa": 2})',
        'model.timeline("a", strid=1)',
        'model.evaluate("a").top2',
    ]
    (tmp_path / "mine.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "mine.py"]
    said = subprocess.run(command, capture_output=True, text=True, cwd=ROOT).stdout
    assert {line.split(":")[1] for line in said.splitlines() if "mine.py" in line and "error" in line} == set(
        "4567"
    )


def test_results_are_dicts_with_attributes_that_print_as_the_command_does(trained, clips):
    scores = kinema.load(trained, precision="fp32").evaluate(clips)
    assert scores.top1 == scores["top1"]
    assert (
        json.loads(json.dumps(scores))
        == run("evaluate", trained, clips, "--precision", "fp32", "--json").json
    )
    assert repr(scores) + "\n" == run("evaluate", trained, clips, "--precision", "fp32").out
    assert repr(kinema.check(clips)) + "\n" == run("check", clips).out


def test_help_shows_the_common_settings_and_help_all_the_rest(capsys):
    from kinema.cli import main

    shown = {}
    for flag in "--help", "--help-all":
        with pytest.raises(SystemExit):
            main(["train", flag])
        shown[flag] = [
            line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith("  --")
        ]
    assert {"--epochs", "--model", "--help-all"} <= set(shown["--help"]) < set(shown["--help-all"])
    assert (len(shown["--help"]) <= 18, "--weight-decay" in shown["--help-all"]) == (True, True)
