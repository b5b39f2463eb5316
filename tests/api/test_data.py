"""Kinema's data in the user's loop, and the user's data in Kinema's."""

import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, Subset, TensorDataset

import kinema

SMALL = {"model": "mvitv2_xs", "size": 32, "frames": 4, "batch_size": 4, "precision": "fp32", "epochs": 1}


def pairs_of(folder):
    return [(path, path.parent.name) for path in sorted(folder.glob("*/*.mp4"))]


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.sweep)])
def test_a_clip_dataset_gives_normalised_clips_in_worker_processes(context, clips):
    dataset = kinema.ClipDataset(clips, frames=4, size=32)
    assert (len(dataset), dataset.classes) == (18, ["grow", "left", "right"])
    ((batch, labels),) = DataLoader(dataset, 18, num_workers=2, multiprocessing_context=context)
    assert labels.tolist() == [0] * 6 + [1] * 6 + [2] * 6
    frames = kinema.Video(clips / "train/left/left-01.mp4").frames([2, 6, 10, 14], (32, 32)) / 255
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    torch.testing.assert_close(batch[7], (frames - mean) / std)


def test_augmented_clips_follow_torchs_seed_and_flips_swap_labels(clips):
    dataset = kinema.ClipDataset(clips, frames=4, size=32, augment={"flip_pairs": "left:right"})
    draws = [dataset[6] for _ in range(12)]
    assert {label for _, label in draws} == {1, 2}
    assert not torch.equal(draws[0][0], draws[1][0])
    torch.manual_seed(0)
    assert torch.equal(dataset[6][0], draws[0][0])


def test_its_splits_are_those_of_train_and_like_feeds_a_runs_model(clips, trained):
    train, val = (kinema.ClipDataset(clips / "train", split) for split in ("train", "val"))
    assert (len(train), len(val), len(kinema.ClipDataset(clips / "train"))) == (15, 3, 18)
    assert not {s.path for s in train.samples} & {s.path for s in val.samples}
    dataset, recognizer = (
        kinema.ClipDataset(clips, "val", like=trained),
        kinema.load(trained, precision="fp32"),
    )
    expected = dict(recognizer.predict(dataset.samples[4].path, views=1))
    found = torch.softmax(recognizer.model(dataset[4][0][None])[0] / 2, 0).tolist()
    assert dict(zip(dataset.classes, found, strict=True)) == pytest.approx(expected, abs=1e-5)


def test_pairs_and_a_dataframe_train_and_score_as_their_folder_does(clips, tmp_path):
    pairs = pairs_of(clips / "train")
    table = pd.DataFrame(
        {"File name": [str(path) for path, _ in pairs], "Behaviour": [name for _, name in pairs]}
    )
    for name, data in {
        "pairs": iter(pairs),
        "table": table,
        "dataset": kinema.ClipDataset(clips, size=32),
    }.items():
        recognizer = kinema.train(data, tmp_path / name, **SMALL)
        assert recognizer.classes == ["grow", "left", "right"]
        assert recognizer.evaluate(clips / "train").videos == recognizer.evaluate(table).videos == 3
        assert recognizer.evaluate(pairs_of(clips / "val")) == recognizer.evaluate(clips)
    assert recognizer.evaluate(Subset(kinema.ClipDataset(clips, "val"), [0, 4])).videos == 2


def test_a_dataset_of_tensors_reaches_the_model_as_it_is(tmp_path):
    labels = torch.arange(30) % 2
    tensors = 3 * torch.randn(30, 2, 3, 16, 16) + 4 * labels.view(-1, 1, 1, 1, 1)
    data = TensorDataset(tensors, labels)
    recognizer = kinema.train(data, tmp_path / "run", model="mvitv2_xs", epochs=8, precision="fp32")
    assert (recognizer.classes, recognizer.metadata.clip.frames) == (["0", "1"], 2)
    seen = []
    recognizer.model.stem.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    scores = recognizer.evaluate(data)
    assert (scores.videos, scores.top1, len(scores.left_out)) == (6, 1, 24)
    first = seen[0][0].permute(0, 3, 1, 2)
    assert min((first - clip).abs().max() for clip in tensors) < 1e-4
    with pytest.raises(kinema.KinemaError, match=r"item 0 of the Dataset.*\(T, 3, H, W\)"):
        kinema.train(TensorDataset(torch.zeros(4, 8, 8), torch.arange(4)), tmp_path / "other")
