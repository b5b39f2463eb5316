"""Embeddings, frames in memory, and explanations."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import kinema
from kinema.acceleration import optimize
from kinema.augment.normalise import Normalise
from kinema.config.clip import ClipSettings
from kinema.explanation import explain_clip
from kinema.models import spec_of
from kinema.runs.metadata import ModelMetadata
from support import TINY, refused, run


def test_frames_in_memory_give_what_the_file_gives(trained, clips):
    path, recognizer = clips / "val/left/left-00.mp4", kinema.load(trained, precision="fp32")
    frames, expected = kinema.Video(path).frames(range(16), (32, 32)), dict(recognizer.predict(path))
    for given in frames, frames.permute(0, 2, 3, 1).numpy(), list(frames):
        assert dict(recognizer.predict(given, fps=12)) == pytest.approx(expected, abs=1e-5)
    with pytest.raises(kinema.KinemaError, match="uint8 RGB"):
        recognizer.predict(frames.float())


def test_embeddings_are_what_the_classifier_reads(trained, clips, tmp_path):
    run(
        "predict",
        trained,
        clips / "val",
        "--embeddings",
        tmp_path / "a.npz",
        "--views",
        "1x1",
        "--precision",
        "fp32",
    )
    stored, recognizer = np.load(tmp_path / "a.npz"), kinema.load(trained, precision="fp32")
    assert stored["embeddings"].shape == (9, 128)
    video = stored["videos"][4]
    vector = recognizer.embed(video, views="1x1")
    assert vector.numpy() == pytest.approx(stored["embeddings"][4], abs=1e-4)
    best = torch.softmax(recognizer.model.head(vector) / 2, 0).max().item()
    assert recognizer.predict(video, views="1x1")[0].probability == pytest.approx(best, abs=1e-5)


def test_the_page_shows_both_papers_pictures_for_two_models(trained, clips, tmp_path):
    run("train", clips, "--out", tmp_path / "geo", *TINY, "--model", "geodeformer_xs", "--epochs", 1)
    video, out = clips / "val/left/left-00.mp4", ["--out", tmp_path / "a.html"]
    run("explain", tmp_path / "geo", video, "--against", trained, "--label", "LEFT", *out)
    page = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert page.count("data:image/jpeg") == 4 * (3 + 3 + 2)
    assert page.count('class="right"') == page.count("✓ left")
    assert page.count('class="right"') + page.count('class="wrong"') == 16
    assert "http" not in page.replace("data:image", "").split("base64")[0]
    assert "did you mean left" in refused("explain", trained, video, "--label", "lft", code=2)


def mover(label, count, rng):
    """A square whose colour is the class drifts over noise. Returns the clip and where the square is."""
    clip, mask = (
        rng.integers(90, 130, (1, 3, 64, 64), np.uint8).repeat(count, 0),
        np.zeros((count, 64, 64), bool),
    )
    top, left = rng.integers(2, 38, 2)
    for number in range(count):
        x = left + 8 * number // count
        mask[number, top : top + 18, x : x + 18] = True
        clip[number, :, top : top + 18, x : x + 18] = np.array([(250, 20, 20), (20, 20, 250)][label])[
            :, None, None
        ]
    return torch.from_numpy(clip), torch.from_numpy(mask)


SLOW = "tsn_r18", "tanet_r50", "tea_r50", "tdn_r50", "slowonly_r50", "uniformer_s", "geodeformer_xs"


@pytest.mark.parametrize(
    "name", ["tsm_r18", "mvitv2_xs", *(pytest.param(n, marks=pytest.mark.sweep) for n in SLOW)]
)
def test_the_heat_falls_on_the_moving_object(name):
    torch.manual_seed(0)
    metadata, rng = (
        ModelMetadata(
            clip=ClipSettings.part_of(spec_of(name).settings({"frames": 2, "size": 64})), classes=["a", "b"]
        ),
        np.random.default_rng(0),
    )
    model, count = (
        kinema.create_model(name, 2, frames=2, size=64, dropout=0, drop_path=0),
        2 * metadata.clip.segment,
    )
    optimiser, labels = torch.optim.Adam(model.parameters(), 3e-4, fused=True), torch.tensor([0, 1, 0, 1])
    for _ in range(45):
        clips = Normalise(metadata.clip)(torch.stack([mover(label, count, rng)[0] for label in labels]))
        optimiser.zero_grad()
        F.cross_entropy(optimize(model)(clips), labels).backward()
        optimiser.step()
    shares = []
    for label in labels.tolist():
        clip, mask = mover(label, count, rng)
        heat = explain_clip(model.eval(), metadata, clip, label).heat
        mask = mask[metadata.clip.segment // 2 :: metadata.clip.segment]
        shares.append(heat[mask].mean() / heat[~mask].mean())
    assert np.median(shares) > 2
