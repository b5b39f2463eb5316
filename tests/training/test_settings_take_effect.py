"""Each training setting changes what is learnt, in the way that it says."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import kinema
from kinema.config.resolved import BatchSettings
from kinema.config.settings import Settings
from kinema.datasets import read_dataset
from kinema.models import BUILT_IN
from kinema.preprocess.reader import ClipReader, FrameCache
from kinema.runtime import Runtime
from kinema.training.batches import TrainingBatches
from kinema.training.optimiser import learning_rate, make_optimiser
from kinema.workflows.configure import run_settings
from support import TINY, published_weights, refused, run, shared


def weights_after(clips, folder, *flags):
    run("train", clips, "--out", folder, *TINY, "--epochs", 1, *flags)
    return load_file(folder / "model.safetensors")


def same(one, other, prefix="", **tolerance):
    names = [name for name in one if name.startswith(prefix)]
    assert names
    return all(
        torch.allclose(one[name], other[name], **tolerance or {"atol": 0, "rtol": 0}) for name in names
    )


@pytest.fixture(scope="module")
def plain(clips, tmp_path_factory):
    return weights_after(clips, tmp_path_factory.mktemp("plain"), "--ghost.probability", 1)


@pytest.mark.parametrize(
    "flags",
    [
        "--ghost.probability 0", "--ghost.alpha 0.5", "--ghost.step 2", "--ghost.direction forward",
        "--no-ghost.interpolate", "--ghost.variant manifold", "--ghost.variant exchange", "--temperature 3",
        "--label-smoothing 0.2", "--augment.cutout 0.5", "--augment.cutmix 1", "--augment.mixup 0.2",
        "--augment.augmix", "--augment.randaugment standard", "--augment.color-jitter 0.4",
        "--augment.erasing 0.5", "--augment.repeats 2", "--augment.flip", "--augment.scene-swap 0",
        "--seed 1", "--augment.still-only 0",
        "--augment.mixup 0.8 --augment.cutmix 1 --augment.repeats 2 --ghost.variant manifold",
    ],
)  # fmt: skip
def test_the_setting_changes_the_weights(flags, plain, clips, tmp_path):
    assert not same(plain, weights_after(clips, tmp_path, "--ghost.probability", 1, *flags.split()))


@pytest.mark.parametrize("flags", ["--workers 0", "--workers 3", "--checkpointing"])
def test_the_setting_changes_nothing(flags, plain, clips, tmp_path):
    assert same(plain, weights_after(clips, tmp_path, "--ghost.probability", 1, *flags.split()))


def test_accumulation_takes_the_same_step(clips, tmp_path):
    whole, pieces = (
        weights_after(clips, tmp_path / n, "--optimizer", "sgd", "--lr", 0.05, "--accumulate", n)
        for n in "13"
    )
    assert same(whole, pieces, atol=1e-5, rtol=0)


def test_frozen_stages_and_partial_batch_norm_stay_as_they_were(clips, tmp_path):
    def weights(name, *flags):
        return weights_after(clips, tmp_path / name, "--model", "tsm_r18", *flags)

    start = weights("start", "--init", "none")
    frozen, partial = (
        weights(flag[2:5], "--init", tmp_path / "start", *flag.split())
        for flag in ("--freeze 2", "--partial-bn")
    )
    assert same(start, frozen, "stem") and same(start, frozen, "stages.0")
    assert not same(start, frozen, "stages.1")
    assert same(start, partial, "stages.2.0.conv1.bn")
    assert not same(start, partial, "stem.0.bn") and not same(start, partial, "stages.2.0.conv1.conv")


@pytest.mark.parametrize("freeze", [True, False])
def test_a_deformer_can_be_transferred(freeze, clips, tmp_path):
    source = weights_after(clips, tmp_path / "source", "--model", "geodeformer_xs", "--seed", 5)
    flags = ["--model", "geodeformer_xs", "--transfer.run", tmp_path / "source", "--lr", 1e-5]
    target = weights_after(clips, tmp_path / "target", *flags, *[] if freeze else ["--no-transfer.freeze"])
    for part in ("stem", "stages.0.", "deformers.0"):
        assert same(source, target, part) == freeze
        assert same(source, target, part, atol=1e-3, rtol=0)
    assert not same(source, target, "stages.1.", atol=1e-3, rtol=0)


def test_transfer_from_a_run_without_a_deformer_is_refused(trained, clips, tmp_path):
    flags = ["--out", tmp_path / "run", *TINY, "--model", "geodeformer_xs", "--transfer.run", trained]
    assert "missing deformers.0" in refused("train", clips, *flags)


def test_fine_tuning_keeps_the_head_only_for_the_same_classes(trained, own_clips, tmp_path):
    before = load_file(trained / "model.safetensors")
    run("train", own_clips, "--out", tmp_path / "same", "--init", trained, "--epochs", 1, "--lr", 1e-7)
    assert same(before, load_file(tmp_path / "same/model.safetensors"), atol=1e-4, rtol=0)
    assert kinema.load(tmp_path / "same").metadata.clip.size == 32
    for split in ("train", "val"):
        shutil.rmtree(own_clips / split / "grow")
    outcome = run(
        "train",
        own_clips,
        "--out",
        tmp_path / "two",
        "--init",
        trained,
        "--epochs",
        1,
        "--model",
        "geodeformer_xs",
    )
    assert "New head for 2 classes" in outcome.err
    (own_clips / "train/left/left-00.mp4").rename(own_clips / "val/left/was-trained-on.mp4")
    assert (
        "the starting model was trained on it"
        in run("train", own_clips, "--out", tmp_path / "leak", "--init", trained, "--epochs", 1).err
    )


def test_fine_tuning_keeps_the_parents_input(clips, tmp_path):
    own = ["--span", 0.7, "--fit", "crop", "--zoom", 1.5, "--merge", "logits", "--full-side-crops"]
    weights_after(clips, tmp_path / "parent", *own, "--channels", "bgr", "--views", "2x1")
    run("train", clips, "--out", tmp_path / "child", "--init", tmp_path / "parent", "--epochs", 1)
    parent, child = (kinema.load(tmp_path / name).metadata.clip for name in ("parent", "child"))
    assert (child.span, child.fit, child.zoom, child.merge) == (0.7, "crop", 1.5, "logits")
    assert child == parent
    changed = run_settings({"init": tmp_path / "parent", "sampling": "segments", "zoom": 1})
    assert (changed.span, changed.fit, changed.zoom) == (None, "crop", 1)


def test_precise_batch_norm_stores_the_mean_of_its_batches_statistics(clips, tmp_path, monkeypatch):
    means, batch_norm = [], torch.nn.functional.batch_norm

    def recorded(images, *arguments):
        training = arguments[4]
        if images.shape[-1] == 16 and training and not torch.is_grad_enabled():  # the stem's, being measured
            means.append(images.mean((0, 2, 3)))
        return batch_norm(images, *arguments)

    flags = ["--model", "tsm_r18", "--init", "none", "--frames", 2]
    lagging = weights_after(clips, tmp_path / "lagging", *flags)
    monkeypatch.setattr(torch.nn.functional, "batch_norm", recorded)
    precise = weights_after(clips, tmp_path / "precise", *flags, "--precise-bn", 3)
    assert len(means) == 3
    torch.testing.assert_close(precise["stem.0.bn.running_mean"], torch.stack(means).mean(0))
    assert same(lagging, precise, "stem.0.conv") and not same(lagging, precise, "stem.0.bn.running_mean")


def test_import_predicts_as_the_authors_fed_the_model(clips, tmp_path):
    weights = published_weights("tsm_r18")
    torch.save(
        {"epoch": 3, "state_dict": {f"module.{name}": t for name, t in weights.items()}}, tmp_path / "a.pth"
    )
    classes = shared("data/annotations/kinetics400/classes.txt")
    flags = [tmp_path / "a.pth", "--model", "tsm_r18", "--trained-on", "kinetics400", "--classes"]
    assert "400 classes, but" in refused(
        "import", *flags, shared("data/annotations/ucf101/classInd.txt"), "--out", tmp_path / "run"
    )
    run("import", *flags, classes, "--out", tmp_path / "run")
    video = shared("data/ucf101-sample/Archery/v_Archery_g02_c02.avi")
    (best,) = run("predict", tmp_path / "run", video, "--top", 1, "--precision", "fp32", "--json").json[0][
        "predictions"
    ]

    source, model = kinema.Video(video), kinema.create_model("tsm_r18").eval()
    frames = (
        source.frames([int(len(source) / 8 * (t + 0.5)) for t in range(8)], (256, 341))[..., 16:240, 59:283]
        / 255
    )
    kinema.load_weights(model, weights)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = model(((frames - mean) / std)[None])[0].softmax(0)
    assert best == {
        "label": classes.read_text().splitlines()[expected.argmax()],
        "probability": pytest.approx(expected.max().item(), rel=1e-3),
    }

    tuned = ["--model", "tsm_r18", "--init", tmp_path / "a.pth", "--size", 32, "--epochs", 1]
    assert "New head for 3 classes" in run("train", clips, "--out", tmp_path / "tuned", *tuned).err
    assert kinema.load(tmp_path / "tuned").metadata.clip.input == "rgb"
    assert "missing" in refused("train", clips, "--out", tmp_path / "wrong", *tuned, "--model", "tsm_r50")


def test_import_replaces_a_run_only_when_asked_and_only_with_a_good_file(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    torch.save(kinema.create_model("mvitv2_xs", 2).state_dict(), tmp_path / "a.pth")
    (tmp_path / "names.txt").write_text("sit\nstand")
    options = {"model": "mvitv2_xs", "trained_on": "ucf101", "classes": tmp_path / "names.txt"}
    for file, overwrite, message in [
        ("a.pth", False, "already holds a run"),
        ("b.pth", True, "no such file"),
    ]:
        with pytest.raises(kinema.KinemaError, match=message):
            kinema.import_checkpoint(tmp_path / file, folder, overwrite=overwrite, **options)
    assert kinema.load(folder).classes == ["grow", "left", "right"]
    assert kinema.import_checkpoint(tmp_path / "a.pth", folder, overwrite=True, **options).classes == [
        "sit",
        "stand",
    ]
    assert not (folder / "scores.json").exists()
    assert run_settings({"init": folder}).span is None  # an import's window is only a guess


def test_trained_on_decides_what_the_keys_cannot_tell(tmp_path):
    torch.save(published_weights("uniformer_s"), tmp_path / "a.pth")
    usual = shared("data/annotations/kinetics400/classes.txt")
    flags = ["--model", "uniformer_s", "--trained-on", "kinetics400", "--out", tmp_path / "wrong"]
    assert "not in the checkpoint's order" in refused(
        "import", tmp_path / "a.pth", *flags, "--classes", usual
    )
    first = ["riding a bike", "marching", "dodgeball"]
    (tmp_path / "own.txt").write_text("\n".join(dict.fromkeys(first + usual.read_text().splitlines())))
    options = {"model": "uniformer_s", "classes": tmp_path / "own.txt"}
    for dataset, expected in [("ssv2", ("uniformer-segments", "bgr")), ("kinetics400", ("uniformer", "rgb"))]:
        clip = kinema.import_checkpoint(
            tmp_path / "a.pth", tmp_path / dataset, trained_on=dataset, **options
        ).metadata.clip
        assert (clip.sampling, clip.channels, clip.mean, clip.frames) == (*expected, (0.45,) * 3, 16)


def test_the_best_epoch_is_chosen_on_val_and_scored_on_test(own_clips, tmp_path):
    flags = ["--out", tmp_path / "run", *TINY, "--epochs", 4, "--keep", "best", "--views", "1x1", "--json"]
    assert "needs both splits" in refused("train", own_clips, *flags, code=2)
    for path in list(own_clips.glob("val/*/*00.mp4")):
        (own_clips / "test" / path.parent.name).mkdir(parents=True)
        path.rename(own_clips / "test" / path.parent.name / path.name)
    scores = run("train", own_clips, *flags).json
    epochs = [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]
    kept = epochs[scores["epoch"] - 1]
    assert (scores["split"], scores["videos"], kept["val_top1"]) == (
        "test",
        3,
        max(e["val_top1"] for e in epochs),
    )
    assert kinema.load(tmp_path / "run", precision="fp32").evaluate(own_clips, "val")["ece"] == pytest.approx(
        kept["val_ece"]
    )


def batches(clips, cache=None, lopsided=False, **values):
    settings = Settings.parse({"size": 32, "frames": 4, "batch_size": 7, "epochs": 9} | values)
    dataset = read_dataset(clips, settings)
    samples = dataset.of("train")[5 * lopsided :] + dataset.of("val")[-1:] * lopsided
    reader = ClipReader(settings, cache)
    source = TrainingBatches(
        samples, dataset.classes, reader, BatchSettings.of(settings), Runtime.choose(settings)
    )
    return [batch for epoch in range(20 if lopsided else 2) for batch in source.epoch(epoch)]


def test_the_cache_changes_no_pixel(clips):
    for budget in (50_000, 10**9):
        assert all(
            torch.equal(a.clips, b.clips)
            for a, b in zip(batches(clips), batches(clips, FrameCache(budget)), strict=True)
        )


def test_a_flip_swaps_paired_labels(clips):
    flips = 0
    for plain, flipped in zip(
        batches(clips), batches(clips, augment={"flip_pairs": "Left:right"}), strict=True
    ):
        for row in range(7):
            mirrored = torch.equal(flipped.clips[row], plain.clips[row].flip(-1))
            assert torch.equal(
                flipped.targets[row], plain.targets[row][[0, 2, 1]] if mirrored else plain.targets[row]
            )
            flips += mirrored
    assert 10 < flips < 32


@pytest.mark.parametrize("balance", ["none", "weights", "sampling"])
def test_balancing_evens_out_the_classes(balance, clips):
    drawn = sum(
        (batch.targets * batch.weights[:, None]).sum(0)
        for batch in batches(clips, lopsided=True, balance=balance)
    )
    assert (drawn / drawn.sum()).tolist() == pytest.approx(
        [1 / 14, 6 / 14, 7 / 14] if balance == "none" else [1 / 3] * 3, abs=0.07
    )


def test_schedules_and_multipliers_are_the_authors():
    tsm, mvit = (run_settings({"recipe": name}) for name in ("tsm_r50-ssv1", "mvitv2_s-ucf101"))
    assert [learning_rate(tsm, epoch, 50) for epoch in (0, 19, 20, 40)] == pytest.approx(
        [0.01, 0.01, 0.001, 0.0001]
    )
    assert [learning_rate(mvit, epoch, 200) for epoch in (0, 30, 115, 200)] == pytest.approx(
        [1e-6, 1e-4, 5.05e-5, 1e-6]
    )
    model = kinema.create_model("tsm_r18", 3)
    groups = {
        id(p): (g["rate"], g["weight_decay"])
        for g in make_optimiser(model, tsm).param_groups
        for p in g["params"]
    }
    parameters = model.stem[0].conv.weight, model.stem[0].bn.bias, model.head.weight, model.head.bias
    assert [groups[id(p)] for p in parameters] == [(1, 5e-4), (1, 0), (5, 5e-4), (10, 0)]


@pytest.mark.parametrize("name", BUILT_IN)
def test_models_keep_their_published_input_unless_the_recipe_asks(name):
    settings, published = (
        run_settings({"model": name, "probe": False}),
        Settings.parse(BUILT_IN[name].published),
    )
    asked = name.startswith("tsm") or name.endswith("_xs")
    assert (settings.input, settings.sampling) == (
        ("motion", "window") if asked else ("rgb", published.sampling)
    )
    assert np.allclose(settings.mean, published.mean)
