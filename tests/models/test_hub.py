"""Video models in transformers' layout, from a folder: against transformers, and through the commands."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import kinema
from kinema.augment.normalise import Normalise
from kinema.models import spec_of
from kinema.workflows.configure import run_settings
from support import refused, run
from tiny_transformers import MEAN, reference, save

FAMILIES = "xclip", "vjepa2", "videomae", "timesformer", "vivit"
KINDS = *FAMILIES, "vjepa2-encoder", "videomae-encoder"
QUICKLY = "--batch-size", 6, "--precision", "fp32"


def sweeps_but(quick):
    return [kind if kind == quick else pytest.param(kind, marks=pytest.mark.sweep) for kind in FAMILIES]


def loaded(folder, **options):
    return kinema.create_model(str(folder), 3, pretrained=True, **options).eval()


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def expected_vectors(kind, theirs, clips):
    if kind == "xclip":
        return theirs.vision_model(clips.flatten(0, 1)).pooler_output.unflatten(0, clips.shape[:2])
    tokens = theirs.base_model(clips).last_hidden_state
    if kind == "timesformer":
        means = tokens[:, 1:].unflatten(1, (-1, clips.shape[1])).mean(1)
    else:
        means = tokens[:, int(kind == "vivit") :].unflatten(1, (clips.shape[1] // 2, -1)).mean(2)
    if kind in ("timesformer", "vivit"):
        return torch.cat([means, tokens[:, :1].expand_as(means)], -1)
    return theirs.fc_norm(means) if kind == "videomae" else means


@pytest.mark.parametrize("kind", KINDS)
def test_a_folder_gives_transformers_outputs(kind, tmp_path, capfd):
    theirs, clips = reference(kind), torch.randn(2, 4, 3, 32, 32)
    save(theirs, tmp_path)
    capfd.readouterr()
    model, expected = loaded(tmp_path), expected_vectors(kind, theirs, clips)
    assert capfd.readouterr() == ("", "")
    for ours in (model, kinema.optimize(model)):
        torch.testing.assert_close(ours.forward_features(clips)[..., : expected.shape[-1]], expected)
    assert (model.settings.frames, model.settings.size, model.settings.zoom) == (4, 32, 1.25)


def test_shards_pickles_and_older_key_names_give_the_same_model(tmp_path):
    theirs, clips = reference("videomae"), torch.randn(1, 4, 3, 32, 32)
    theirs.save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    assert len(list(tmp_path.glob("shards/*.safetensors"))) > 1
    theirs.config.save_pretrained(tmp_path / "old")
    old = {
        key.replace("query.bias", "q_bias").replace("value.bias", "v_bias"): tensor
        for key, tensor in theirs.state_dict().items()
        if not key.endswith("key.bias")
    }
    torch.save(old, tmp_path / "old/pytorch_model.bin")
    for folder in ("shards", "old"):
        found = loaded(tmp_path / folder).forward_features(clips)
        torch.testing.assert_close(found, expected_vectors("videomae", theirs, clips))


@pytest.mark.parametrize(
    ("kind", "name", "options"),
    [
        ("vivit", "VivitImageProcessor", {}),
        ("vivit", "VivitImageProcessor", {"do_normalize": False}),
        ("vivit", "VivitImageProcessor", {"offset": False, "rescale_factor": 1 / 255, "image_mean": MEAN}),
        ("videomae", "VideoMAEImageProcessor", {"image_std": 0.3}),
        ("vjepa2", "VJEPA2VideoProcessor", {}),
    ],
)
def test_pixels_are_normalised_as_the_models_own_processor_does(kind, name, options, tmp_path):
    reference(kind).config.save_pretrained(tmp_path)
    processor = getattr(transformers, name)(**options)
    processor.save_pretrained(tmp_path)
    clip = torch.randint(256, (4, 3, 32, 32), dtype=torch.uint8)
    frames = list(clip.permute(0, 2, 3, 1).numpy())
    (expected,) = processor(frames, do_resize=False, do_center_crop=False, return_tensors="pt").values()
    torch.testing.assert_close(
        Normalise(run_settings({"model": str(tmp_path), "probe": False}))(clip[None]), expected
    )


def test_a_model_that_was_saved_without_its_processor_gets_its_familys(tmp_path):
    reference("timesformer").config.save_pretrained(tmp_path)
    assert run_settings({"model": str(tmp_path), "probe": False}).mean == pytest.approx([0.45] * 3)
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": {"image_mean": MEAN}}))
    assert run_settings({"model": str(tmp_path), "probe": False}).mean == pytest.approx(MEAN)


@pytest.mark.parametrize("kind", ["videomae", "timesformer", "vivit"])
def test_other_frames_and_sizes_get_resized_positions(kind, tmp_path):
    theirs = reference(kind)
    model = loaded(save(theirs, tmp_path), frames=8, size=48)
    steps = 8 if kind == "timesformer" else 4
    assert model.forward_features(torch.randn(1, 8, 3, 48, 48)).shape[1] == steps
    for name in model.family.tables:  # the class token's row and the far corner stay as they are
        tables = (getattr(part, name) for part in (model.stem.embeddings, theirs.base_model.embeddings))
        torch.testing.assert_close(*(table[0, [0, -1]] for table in tables))


@pytest.mark.parametrize("kind", sweeps_but("timesformer"))
def test_a_run_is_partly_tuned_and_needs_no_folder_afterwards(kind, clips, tmp_path):
    source, out = save(reference(kind), tmp_path / "source"), tmp_path / "run"
    before = loaded(source).state_dict()
    ghost = "--ghost.probability", 1, "--ghost.variant", "manifold", "--checkpointing"
    run("train", clips, "--out", out, "--model", source, "--epochs", 1, "--freeze", 2, *ghost, *QUICKLY)
    assert run_settings({"init": str(out)}).architecture == spec_of(str(source)).architecture
    shutil.rmtree(source)
    after = load_file(out / "model.safetensors")
    changed = {key.split(".")[1] for key in before if "stages" in key and not before[key].equal(after[key])}
    assert changed == {"1", "2"}

    video, weights = next(clips.glob("val/*/*")), shutil.move(out / "model.safetensors", tmp_path)
    recognizer = kinema.load(weights)
    assert sum(found.probability for found in recognizer.predict(video)) == pytest.approx(1)
    assert recognizer.timeline(video, threshold=0.1)
    assert kinema.explain(weights, video, tmp_path / "page.html")["label"] in recognizer.classes


@pytest.mark.sweep
@pytest.mark.parametrize("kind", FAMILIES)
def test_a_run_resumes_exactly_without_its_folder_and_exports(kind, clips, tmp_path):
    source = save(reference(kind), tmp_path / "source")
    options = {"model": str(source), "epochs": 3, "freeze": 0, "precision": "fp32", "save_every": 0}
    kinema.train(clips, out=tmp_path / "whole", **options)

    def stop(metrics):
        if metrics["epoch"] == 2:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        kinema.train(clips, out=tmp_path / "cut", callbacks=[stop], **options)
    shutil.rmtree(source)
    run("train", clips, "--out", tmp_path / "cut", "--resume")
    whole, cut = (load_file(tmp_path / name / "model.safetensors") for name in ("whole", "cut"))
    torch.testing.assert_close(cut, whole, atol=0, rtol=0)
    assert kinema.export(tmp_path / "cut", tmp_path / "cut.onnx")["difference"] < 1e-3


@pytest.mark.parametrize("kind", KINDS)
def test_every_weight_gets_a_gradient_as_several_processes_need(kind, tmp_path):
    model, clips = loaded(save(reference(kind), tmp_path)).train(), torch.randn(2, 4, 3, 32, 32)
    plain, fast = (
        torch.autograd.grad(one(clips).square().sum(), list(model.parameters()))
        for one in (model, kinema.optimize(model))
    )
    torch.testing.assert_close(fast, plain)


@pytest.mark.sweep
def test_xclip_and_vjepa_need_no_transformers(tmp_path):
    folders = [str(save(reference(kind), tmp_path / kind)) for kind in ("xclip", "vjepa2")]
    code = f"import sys, kinema\nfor f in {folders}: kinema.create_model(f, 2, pretrained=True)\n"
    code += "print('transformers' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.mark.parametrize(
    ("kind", "changes", "cause"),
    [
        ("videomae", {"model_type": "bert"}, "'bert', is no video model"),
        ("videomae", {"model_type": "mine", "auto_map": {"AutoModel": "mine.Net"}}, "needs code of its own"),
        ("videomae", {"num_hidden_layers": 4}, "weights do not fit its config.json; missing"),
        ("videomae", {"intermediate_size": 8}, "weights do not fit its config.json"),
        ("videomae", {"hidden_size": "wide"}, "cannot read this videomae config"),
        ("vjepa2", {"hidden_act": "relu"}, "hidden_act is 'relu'"),
        ("vjepa2", {"num_hidden_layers": 4}, "weights lack stages.3"),
        ("vjepa2", {"num_attention_heads": "two"}, "cannot use its config"),
        ("xclip", {"vision_config": {"patch_size": 0}}, "cannot use its config"),
    ],
)
def test_a_config_that_cannot_be_used_is_named(kind, changes, cause, tmp_path):
    edit_config(save(reference(kind), tmp_path), **changes)
    with pytest.raises(kinema.KinemaError, match=cause):
        loaded(tmp_path)


def test_a_kernel_that_a_config_names_is_not_fetched(tmp_path):
    edit_config(save(reference("vivit"), tmp_path), attn_implementation="someone/kernel")
    assert loaded(tmp_path).stages[0].block.attention.config._attn_implementation == "sdpa"


def test_a_folder_that_holds_no_model_is_named(clips, trained, tmp_path):
    train = "train", clips, "--out", tmp_path / "run", "--model"
    assert "has no config.json" in refused(*train, clips)
    assert "give it as --init" in refused(*train, trained)
    assert "hf:OWNER/NAME" in refused(*train, "hf:bert", code=2)
    source = save(reference("xclip"), tmp_path / "source")
    assert spec_of(str(source)).probed
    save_file({"a": torch.ones(9)}, weights := source / "model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-5])
    with pytest.raises(kinema.KinemaError, match="damaged"):
        loaded(source)
    weights.unlink()
    with pytest.raises(kinema.KinemaError, match=r"has no complete model\.safetensors"):
        loaded(source)
