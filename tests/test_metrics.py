"""The measures against other libraries' and against their definitions."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torchmetrics.functional import classification as reference

import kinema
from kinema.evaluation.metrics import Scores, paired_difference


@given(st.integers(0, 1000), st.integers(1, 60), st.integers(2, 9))
def test_measures_agree_with_torchmetrics_and_scipy(seed, videos, classes):
    torch.manual_seed(seed)
    probabilities, labels = (2 * torch.randn(videos, classes)).softmax(1), torch.randint(classes, (videos,))
    table = np.eye(classes, dtype=bool)[labels.numpy()]
    found = Scores(list(map(str, range(classes))), ["v"] * videos, probabilities.numpy(), table).summary()
    inputs = probabilities, labels, classes
    assert found["top1"] == pytest.approx(reference.multiclass_accuracy(*inputs, average="micro").item())
    assert found["top5"] == (
        pytest.approx(reference.multiclass_accuracy(*inputs, "micro", 5).item()) if classes > 5 else None
    )
    assert found["ece"] == pytest.approx(
        reference.multiclass_calibration_error(*inputs, n_bins=15).item(), abs=1e-5
    )
    each = [
        reference.binary_average_precision(probabilities[:, c], (labels == c).long()) for c in labels.unique()
    ]
    assert found["map"] == pytest.approx(np.mean(each), abs=1e-5)
    interval = stats.binomtest(round(found["top1"] * videos), videos).proportion_ci(method="wilson")
    assert found["top1_interval"] == pytest.approx(list(interval), abs=1e-6)


def test_paired_intervals_cover_no_effect_and_find_a_large_one():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):  # each seed and each video has a luck of its own
        noise = rng.normal(0, 0.05, (3, 1)) + rng.normal(0, 0.2, 40) + rng.normal(0, 0.3, (3, 40))
        _, (low, high) = paired_difference(noise)
        covered.append(low <= 0 <= high)
    assert np.mean(covered) >= 0.94
    assert paired_difference(noise + 0.6)[1][0] > 0
    assert paired_difference(noise[:1])[1] is None


def test_logits_smoothing_is_cross_entropy_of_divided_logits():
    logits, labels = np.array([[3.0, -1.0, 0.5], [0.0, 6.0, 2.0]]), [0, 2]
    expected = np.mean(
        [np.log(np.exp(row / 3).sum()) - row[label] / 3 for row, label in zip(logits, labels, strict=True)]
    )
    assert kinema.smoothed_cross_entropy(
        torch.tensor(logits), torch.tensor(labels), 3
    ).item() == pytest.approx(expected)


def test_with_several_labels_a_clip_is_right_if_exactly_those_are_predicted():
    probabilities = np.array([[0.1, 0.2], [0.4, 0.1], [0.9, 0.8], [0.9, 0.8]], np.float32)
    labels = np.array([[0, 0], [1, 0], [1, 1], [1, 0]], bool)
    scores = Scores(["a", "b"], list("wxyz"), probabilities, labels, multi_label=True)
    assert scores.right.tolist() == [True, False, True, False]
