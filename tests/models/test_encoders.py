"""X-CLIP and V-JEPA 2 against transformers' own outputs."""

import pytest
import torch

import kinema
from kinema.models import BUILT_IN
from kinema.models.weights import copy_weights
from tiny_transformers import reference, save, shrink


def loaded(name, theirs, folder, monkeypatch):
    shrink(monkeypatch)
    model = kinema.create_model(name, 3).eval()
    weights = model.pretrained_weights(str(save(theirs, folder)))
    assert weights.keys() == set(filter(model.is_pretrained, model.state_dict()))
    copy_weights(model, weights, "the test's weights")
    return model


def class_tokens(theirs, clips):
    output = theirs.vision_model(pixel_values=clips.flatten(0, 1), interpolate_pos_encoding=True)
    return output.pooler_output.unflatten(0, clips.shape[:2])


def assert_same_as_vjepa(vectors, theirs, clips, **tolerance):
    tokens = theirs.vjepa2(clips, skip_predictor=True).last_hidden_state
    means, parts = vectors.chunk(2, -1)
    torch.testing.assert_close(means, tokens.unflatten(1, (clips.shape[1] // 2, -1)).mean(2), **tolerance)
    torch.testing.assert_close(parts.mean(1), theirs.pooler(tokens), **tolerance)


@pytest.mark.parametrize("size", [32, 48, 21])
def test_xclip_gives_transformers_class_tokens(size, tmp_path, monkeypatch):
    theirs, clips = reference("xclip"), torch.randn(2, 4, 3, size, size)
    model = loaded("xclip_b32", theirs, tmp_path, monkeypatch)
    for ours in (model, kinema.optimize(model)):
        torch.testing.assert_close(ours.forward_features(clips), class_tokens(theirs, clips))


@pytest.mark.parametrize(("frames", "size"), [(4, 32), (2, 56), (6, 20)])
def test_vjepa_gives_transformers_tokens_and_pooler_at_any_size(frames, size, tmp_path, monkeypatch):
    model = loaded("vjepa2_l", reference("vjepa2"), tmp_path, monkeypatch)
    theirs, clips = reference("vjepa2", crop_size=size), torch.randn(2, frames, 3, size, size)
    for ours in (model, kinema.optimize(model)):
        assert_same_as_vjepa(ours.forward_features(clips), theirs, clips)


def test_vjepa_refuses_a_frame_that_it_would_drop():
    with pytest.raises(kinema.KinemaError, match="frames = 5: vjepa2_l needs a multiple of 2"):
        kinema.create_model("vjepa2_l", frames=5)


@pytest.mark.parametrize("name", ["xclip_b32", "vjepa2_l"])
def test_the_head_of_a_frozen_encoder_learns_order(name, monkeypatch):
    shrink(monkeypatch)
    model, clips = kinema.create_model(name, 2), torch.randn(2, 4, 3, 32, 32)
    model.freeze(model.first_parts(len(model.stages) + 1))
    assert {id(p) for p in model.parameters() if p.requires_grad} == set(map(id, model.head_parameters()))
    vectors, labels = model.forward_features(clips), torch.tensor([0, 0, 1, 1])
    vectors, optimiser = (
        torch.cat([vectors, vectors.flip(1)]),
        torch.optim.Adam(model.head_parameters(), 0.02),
    )
    for _ in range(100):
        optimiser.zero_grad()
        (loss := torch.nn.functional.cross_entropy(model.forward_head(vectors).mean(1), labels)).backward()
        optimiser.step()
    assert loss < 0.1


@pytest.mark.sweep
@torch.no_grad()
def test_the_published_xclip_gives_transformers_class_tokens():
    from transformers import XCLIPModel

    name, revision = BUILT_IN["xclip_b32"].pretrained.source.split("@")
    model, clips = kinema.create_model("xclip_b32", 3, pretrained=True).eval(), torch.randn(1, 8, 3, 224, 224)
    expected = class_tokens(XCLIPModel.from_pretrained(name, revision=revision, use_kernels=False), clips)
    torch.testing.assert_close(kinema.optimize(model).forward_features(clips), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.sweep
@torch.no_grad()
def test_the_published_vjepa_gives_transformers_tokens_and_pooler():
    from transformers import VJEPA2ForVideoClassification

    name, revision = BUILT_IN["vjepa2_l"].pretrained.source.split("@")
    model, clips = kinema.create_model("vjepa2_l", 3, pretrained=True).eval(), torch.randn(1, 4, 3, 96, 96)
    theirs = VJEPA2ForVideoClassification.from_pretrained(
        name, revision=revision, crop_size=96, use_kernels=False
    )
    assert_same_as_vjepa(kinema.optimize(model).forward_features(clips), theirs, clips, atol=2e-3, rtol=1e-3)
