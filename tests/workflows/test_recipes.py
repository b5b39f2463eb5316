import json
import tomllib

import pytest
import torch

from kinema.config import recipes
from kinema.config.resolved import InitSettings
from kinema.errors import KinemaError
from kinema.models import spec_of
from kinema.workflows.arms import SHIPPED, read_arms
from kinema.workflows.configure import run_settings
from support import ROOT, TINY, refused, run


def test_recipes_are_listed_with_the_papers_figure_marked_as_theirs():
    assert len(run("recipes", "--json").json) == 3 + 24 + 6
    printed = run("recipes", "tsm_r50-ssv1").out
    assert "not reproduced here: top-1 46.88" in printed
    values = tomllib.loads(printed)
    assert (values["temperature"], values["ghost"]["probability"], values["augment"]["flip"]) == (
        3,
        0.5,
        False,
    )
    assert "did you mean tsm_r50-ucf101" in refused("recipes", "tsm_r50-ucf", code=2)


def test_the_protocols_are_the_papers():
    for name in recipes.paper_figures():
        settings, geo = recipes.resolve({"recipe": name}, spec_of), name.startswith(("mvit", "geo"))
        assert (settings.size, settings.fit, settings.input) == (224, "crop", "rgb")
        assert settings.augment.flip == ("ssv" not in name)
        assert settings.ghost.probability == (0 if geo else 0.5 if "ssv" in name else 0.2)
        assert settings.temperature == {"ssv1": 3, "ssv2": 2}.get(name[-4:], 1)
        assert settings.frames == (16 if geo or name == "uniformer_s-ssv1" else 8)
        assert (settings.init == "none", settings.head == "mean") == (geo, geo)
        assert settings.deformer.after == ((0,) if name.startswith("geo") else ())


# One recipe of each model runs every time, and all of them in the sweep.
FIRSTS = {name.partition("-")[0]: name for name in reversed(recipes.paper_figures())}.values()


@pytest.mark.parametrize(
    "name", [n if n in FIRSTS else pytest.param(n, marks=pytest.mark.sweep) for n in recipes.paper_figures()]
)
def test_every_recipe_trains_evaluates_and_predicts(name, clips, tmp_path):
    small = ["--size", 32, "--frames", 2, "--batch-size", 15, "--epochs", 1, "--init", "none", "--lr", 1e-5]
    scores = run("train", clips / "train", "--out", tmp_path, "--recipe", name, *small, "--json").json
    assert scores["videos"] == run("evaluate", tmp_path, clips / "train", "--json").json["videos"] == 3
    assert len(run("predict", tmp_path, clips / "val/left/left-00.mp4", "--json").json[0]["predictions"]) == 3
    assert json.loads((tmp_path / "config.json").read_text())["settings"]["model"] == name.partition("-")[0]
    (tmp_path / "model.safetensors").unlink()


def test_a_saved_config_repeats_its_run(trained, clips, tmp_path):
    run("train", clips, "--out", tmp_path, "--recipe", trained / "config.json")
    assert (tmp_path / "model.safetensors").read_bytes() == (trained / "model.safetensors").read_bytes()


def test_a_recipe_files_suffix_may_be_in_capitals(tmp_path):
    (tmp_path / "MINE.TOML").write_text("lr = 0.25")
    (tmp_path / "MINE.JSON").write_text('{"lr": 0.25}')
    assert [run_settings({"recipe": path}).lr for path in tmp_path.iterdir()] == [0.25, 0.25]


def test_a_config_of_any_stored_format_is_a_recipe(tmp_path):
    configs = sorted((ROOT / "tests/runs/stored").glob("*/run/config.json"))
    assert configs
    for path in configs:
        assert run_settings({"recipe": path}).size == json.loads(path.read_text())["settings"]["size"]
    (tmp_path / "config.json").write_text('{"format": 999, "settings": {"lr": 0.25}}')
    with pytest.raises(KinemaError, match="newer Kinema"):
        run_settings({"recipe": tmp_path / "config.json"})


def test_a_printed_recipe_is_a_recipe_file(tmp_path):
    (tmp_path / "mine.toml").write_text(run("recipes", "tea_r50-hmdb51").out)
    mine = run_settings({"recipe": tmp_path / "mine.toml", "lr": 0.5})
    assert mine.replace(recipe="tea_r50-hmdb51") == run_settings({"recipe": "tea_r50-hmdb51", "lr": 0.5})


@pytest.mark.parametrize("name", sorted(path.stem for path in SHIPPED.iterdir()))
def test_shipped_arms_are_valid_and_all_differ(name):
    from kinema.training.start import starting_model

    arms = read_arms(name, {})
    resolved = [recipes.resolve(arms.common | own, spec_of) for own in arms.settings.values()]
    assert len({settings.model_dump_json() for settings in resolved}) == len(resolved) > 1
    with torch.device("meta"):
        assert all(
            starting_model(InitSettings.of(settings), ["a", "b"], weights=False) for settings in resolved
        )


def test_compare_pairs_arms_reuses_runs_and_says_when_it_cannot_tell(clips, tmp_path):
    flags = [
        "compare",
        clips,
        "--out",
        tmp_path,
        *TINY,
        "--epochs",
        1,
        "--seeds",
        2,
        "--vary",
        "ghost.probability=0,1",
    ]
    assert run(*flags, "--estimate", "--json").json["estimated_seconds"] > 0
    assert not list(tmp_path.iterdir())
    first = run(*flags)
    assert first.err.index("should take about") < first.err.index("Training")
    assert "cannot tell ghost.probability=1 from the baseline" in first.out
    again = run(*flags, "--json")
    assert "Epoch" not in again.err
    baseline, other = again.json["arms"]
    top1 = [json.loads((tmp_path / folder / "scores.json").read_text())["top1"] for folder in other["runs"]]
    assert other["values"] == pytest.approx(top1)
    assert other["difference"] == pytest.approx(other["mean"] - baseline["mean"])
    assert other["interval"][0] <= other["difference"] <= other["interval"][1]
    for name in ("comparison.md", "comparison.csv", "report.html"):
        assert "ghost.probability=1" in (tmp_path / name).read_text()
    assert "0 of them finished" in run(*flags, "--lr", 0.002, "--estimate").err


def test_compare_takes_named_arms_over_folds(clips, tmp_path):
    (tmp_path / "arms.toml").write_text(
        'epochs = 1\n[arms.plain]\n[arms."=a|<b>"]\naugment.mixup = 1\npaper = 74.3\n'
    )
    flags = [
        "--out",
        tmp_path / "out",
        *TINY,
        "--seeds",
        1,
        "--folds",
        3,
        "--arms",
        tmp_path / "arms.toml",
        "--json",
    ]
    plain, mixed = run("compare", clips, *flags).json["arms"]
    assert (mixed["verdict"], mixed["paper"]) == ("cannot tell: one seed", 74.3)
    scored = [
        line.partition(",")[0]
        for folder in plain["runs"]
        for line in (tmp_path / folder / "predictions.csv").read_text().splitlines()[1:]
    ]
    assert len(scored) == len(set(scored)) == 27
    assert "'=a|<b>" in (tmp_path / "out/comparison.csv").read_text()
    assert r"=a\|\<b\>" in (tmp_path / "out/comparison.md").read_text()
    assert "<b>" not in (tmp_path / "out/report.html").read_text()
    assert "2 to 200 arms" in refused("compare", clips, code=2)
    assert "did you mean ghost.alpha" in refused("compare", clips, "--vary", "ghost.alfa=1,2", code=2)
