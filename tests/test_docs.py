"""The docs' commands and snippets run as they are written, on small stand-ins and with small models.

A block after `<!-- parsed only -->` needs a benchmark or a cluster, so only its flags are checked.
"""

import re
import shlex
import shutil

import pytest
import torch

from kinema.cli.flags import parse
from kinema.config import recipes
from support import ROOT, drifting, encode, published_weights, run, shared

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"(<!-- parsed only -->\n)?```(sh|python|toml)\n(.*?)```", re.DOTALL)


def commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        if match := re.search(r"(^|-m )kinema (.*)", line):
            yield shlex.split(match[2], comments=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_flags_links_and_named_tests_exist(page):
    text = page.read_text(encoding="utf-8")
    for _, _, block in BLOCK.findall(text):
        for arguments in commands(block):
            assert parse(arguments)["command"] == arguments[0]
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (page.parent / link).exists()
    tests = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []


def runnable(page):
    return [
        (kind, block)
        for skipped, kind, block in BLOCK.findall(page.read_text(encoding="utf-8"))
        if not skipped
    ]


@pytest.mark.sweep
@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)], ids=lambda page: page.name)
def test_the_page_runs(page, clips, trained, tiny_default, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(clips, "my-clips")
    shutil.copy(clips / "val/left/left-00.mp4", "clip.mp4")
    encode("recording.mp4", drifting(60), rate=12)
    (tmp_path / "events.csv").write_text("video,label,start,end\nrecording.mp4,left,1,2\n")
    text = page.read_text(encoding="utf-8")
    if not re.search(r'--out my-run\b|out="my-run"', text):
        shutil.copytree(trained, "my-run")
    if "tsm.pth" in text:
        torch.save(published_weights("tsm_r18"), "tsm.pth")
        shutil.copy(shared("data/annotations/kinetics400/classes.txt"), "kinetics.txt")
    resolve, small = recipes.resolve, {"size": 32, "frames": 2, "epochs": 1, "batch_size": 18}
    monkeypatch.setattr(recipes, "resolve", lambda given, *rest: resolve(given | small, *rest))

    names, ran = {}, 0
    for kind, block in runnable(page):
        if kind == "python":
            exec(block, names)
        elif kind == "toml":
            (tmp_path / block.split()[1]).write_text(block)
        for arguments in commands(block) if kind == "sh" else ():
            if arguments[0] != "demo":  # it has a test of its own
                run(*arguments)
        ran += 1
    assert ran
    shutil.rmtree(tmp_path)
