"""Labels from words."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import kinema
from kinema.augment.normalise import Normalise
from kinema.config.machine import MachineSettings
from kinema.explanation import explain_clip
from kinema.models import BUILT_IN
from kinema.workflows.recognizer import Recognizer
from kinema.workflows.zero_shot import is_model_name, label_texts, load_with_labels
from support import refused, run
from tiny_transformers import reference, save

EXACT = MachineSettings(precision="fp32", device="cpu")
WORDS = "?", "apply", "eye", "makeup", "sit", "down", "wave"


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """Transformers' model, and its folder."""
    folder = save(theirs := reference("xclip"), tmp_path_factory.mktemp("xclip"))
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(WORDS)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("< $A >", special_tokens=[("<", 62), (">", 63)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return theirs, folder


def random_clips(frames, size, count):
    return np.random.default_rng(0).integers(256, size=(count, frames, 3, size, size), dtype=np.uint8)


@torch.no_grad()
def test_the_logits_are_transformers(tiny):
    (theirs, folder), labels, clips = tiny, ["ApplyEyeMakeup", "sit_down", "Wave"], random_clips(4, 32, 2)
    engine, metadata = load_with_labels(str(folder), labels, EXACT)
    ids = torch.tensor([[62, 1, 2, 3, 63], [62, 4, 5, 63, 63], [62, 6, 63, 63, 63]])
    expected = theirs(input_ids=ids, pixel_values=Normalise(metadata.clip)(torch.from_numpy(clips)))
    np.testing.assert_allclose(engine(clips).logits, expected.logits_per_video, atol=1e-5)
    assert metadata.classes == labels


def test_it_labels_clips_and_timelines_and_is_explained(tiny, clips):
    labels = ["wave", "sit " * 100, *(f"eye {number}" for number in range(70))]
    engine, metadata = load_with_labels(str(tiny[1]), labels, EXACT)
    recognizer, video = Recognizer(engine, metadata, tiny[1], engine.runtime), next(clips.glob("val/*/*"))
    assert recognizer.predict(video)[0].label in labels
    assert {segment.label for segment in recognizer.timeline(video)} <= set(labels)
    assert (
        explain_clip(engine.model, metadata, torch.from_numpy(random_clips(4, 32, 1)[0]), 0).heat.max() == 1
    )


@pytest.mark.sweep
@torch.no_grad()
def test_the_published_model_gives_transformers_logits():
    from transformers import AutoTokenizer, XCLIPModel

    name, revision = BUILT_IN["xclip_b32"].pretrained.source.split("@")
    engine, metadata = load_with_labels("xclip_b32", ["ApplyEyeMakeup", "sit-down", "Café, don't"], EXACT)
    tokenizer, clips = AutoTokenizer.from_pretrained(name, revision=revision), random_clips(8, 224, 1)
    expected = XCLIPModel.from_pretrained(name, revision=revision, use_kernels=False)(
        **tokenizer(["apply eye makeup", "sit down", "café, don't"], padding=True, return_tensors="pt"),
        pixel_values=Normalise(metadata.clip)(torch.from_numpy(clips)),
    )
    np.testing.assert_allclose(engine(clips).logits, expected.logits_per_video, atol=2e-3)


@pytest.mark.parametrize(
    ("label", "text"),
    [
        ("ApplyEyeMakeup", "apply eye makeup"),
        ("SIT_DOWN", "sit down"),
        (" sit-down. ", "sit down"),
        ("watchingTV", "watching tv"),
        ("TVShow", "tv show"),
        ("playing DVDs", "playing dvds"),
        ("wave2", "wave 2"),
        ("3PointShot", "3 point shot"),
        ("2.5 turns", "2.5 turns"),
        ("TürÖffnen", "tür öffnen"),
        ("hitting (baseball)", "hitting (baseball)"),
    ],
)
def test_a_class_name_becomes_words(label, text):
    assert label_texts([label, "other"]) == [text, "other"]


@given(st.lists(st.text("abcxyzéж", min_size=3, max_size=6), min_size=1, max_size=4), st.sampled_from("_- ."))
def test_every_spelling_gives_the_same_words(words, separator):
    for label in (separator.join(words), separator.join(words).upper(), "".join(map(str.title, words))):
        assert label_texts([label, "other"])[0] == " ".join(words)


def test_numbers_that_only_sort_the_names_are_dropped():
    assert label_texts(["01_walk", "02.SitDown"]) == ["walk", "sit down"]
    assert label_texts(["2 point shot", "3 point shot"]) == ["2 point shot", "3 point shot"]


@pytest.mark.parametrize(
    ("name", "labels", "cause"),
    [
        ("vjepa2_l", ["wave", "sit"], "vjepa2_l cannot read labels as text"),
        ("xclip_b32", ["wave"], "at least two labels"),
        ("xclip_b32", ["wave", "_"], "'_' has no words"),
        ("xclip_b32", ["sit_down", "SitDown"], "the same words"),
    ],
)
def test_what_cannot_work_is_refused_before_any_download(name, labels, cause):
    with pytest.raises(kinema.KinemaError, match=cause):
        load_with_labels(name, labels, EXACT)


def test_names_are_told_from_paths(tiny, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tsm_r18").mkdir()
    assert all(map(is_model_name, ["xclip_b32", "hf:someone/net", str(tiny[1])]))
    assert not any(
        map(is_model_name, ["tsm_r18", "missing", "x" * 300, str(trained), str(trained / "config.json")])
    )


def test_a_path_is_told_without_torch(trained):
    code = "import sys; from kinema.workflows.zero_shot import is_model_name\n"
    code += f"print(is_model_name({str(trained)!r}), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False False"


def test_the_commands_take_labels_from_a_flag_or_from_the_data(tiny, trained, own_clips):
    folder, video = tiny[1], own_clips / "val/left/left-00.mp4"
    (entry,) = run("predict", folder, video, "--labels", "wave, sit down,", "--json").json
    assert {found["label"] for found in entry["predictions"]} == {"wave", "sit down"}
    (entry,) = run("predict", folder, video, "--labels", "wave,sit", "--timeline", "--json").json
    assert {segment["label"] for segment in entry["segments"]} <= {"wave", "sit"}
    (own_clips / "val/left").rename(own_clips / "val/SitDown")
    assert run("evaluate", folder, own_clips / "val", "--json").json["per_class_videos"]["SitDown"] == 3
    assert "--labels" in refused("predict", folder, video, code=2)
    assert "of its own" in refused("predict", trained, video, "--labels", "a,b", code=2)
    assert "cannot read labels" in refused("predict", "tsm_r18", video, "--labels", "a,b", code=2)
