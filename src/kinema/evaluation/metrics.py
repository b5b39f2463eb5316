"""A table of scores and labels, and the metrics that follow from it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

CALIBRATION_BINS = 15
_MOST_SUSPECTS = 20
EVENT_OVERLAP = 0.2
"""The least intersection over union, in time, at which a found event is a true one."""


@dataclass
class Scores:
    """A row for each video and a column for each class."""

    classes: list[str]
    videos: list[str]
    probabilities: NDArray[np.float32]
    labels: NDArray[np.bool_]
    multi_label: bool = False
    frame_accuracy: float | None = None
    unreadable: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    cross_validated: bool = False
    """Whether each row comes from a model that was fitted without that clip's fold."""

    @property
    def predicted(self) -> NDArray[np.int64]:
        return self.probabilities.argmax(1)

    @property
    def best_is_a_label(self) -> NDArray[np.bool_]:
        return self.labels[np.arange(len(self.videos)), self.predicted]

    @property
    def right(self) -> NDArray[np.bool_]:
        """Whether each prediction is right. With several classes, they must be exactly its labels."""
        return np.all(self.chosen() == self.labels, 1) if self.multi_label else self.best_is_a_label

    def chosen(self) -> NDArray[np.bool_]:
        """The classes that the model gives each video."""
        if self.multi_label:
            return self.probabilities >= 0.5
        return self.predicted[:, None] == np.arange(len(self.classes))

    def top(self, count: int) -> NDArray[np.bool_]:
        """Whether a label is among the best `count`, for the videos that have one."""
        best = np.argsort(-self.probabilities, 1, kind="stable")[:, :count]
        return np.take_along_axis(self.labels, best, 1)[self.labels.any(1)].sum(1) > 0

    def calibration(self) -> list[tuple[int, float, float]]:
        """Count, mean confidence and accuracy of each of the equal bins that is not empty."""
        confidence, right = self.probabilities.max(1).astype(float), self.best_is_a_label
        bins = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
        masks = (bins == number for number in np.unique(bins))
        return [
            (int(mask.sum()), float(confidence[mask].mean()), float(right[mask].mean())) for mask in masks
        ]

    def confusion(self) -> NDArray[np.int64]:
        """Counts by label (row) and prediction (column). Of several labels, a predicted one counts."""
        counts = np.zeros((len(self.classes),) * 2, np.int64)
        truth = np.where(self.best_is_a_label, self.predicted, self.labels.argmax(1))
        labelled = self.labels.any(1) & self.chosen().any(1)
        np.add.at(counts, (truth[labelled], self.predicted[labelled]), 1)
        return counts

    def suspect_labels(self) -> list[dict[str, Any]]:
        """Lists the clips whose own label is unlikely while another class is likely, the clearest first."""
        own = np.where(self.labels, self.probabilities, 1).min(1, initial=1)
        others = np.where(self.labels, 0, self.probabilities)
        doubt = others.max(1, initial=0) - (0 if self.multi_label else own)
        names = np.array(self.classes, object)
        return [
            {
                "video": self.videos[row],
                "label": ", ".join(names[self.labels[row]]),
                "predicted": self.classes[others[row].argmax()],
                "probability": float(others[row].max()),
            }
            for row in np.argsort(-doubt, kind="stable")[:_MOST_SUSPECTS]
            if doubt[row] > 0.5
        ]

    def summary(self) -> dict[str, Any]:
        """The commands' JSON document. A metric that does not apply is None."""
        top1, chosen = self.top(1), self.chosen()
        hits, present = (chosen & self.labels).sum(0), self.labels.sum(0)
        precisions = [
            average_precision(self.probabilities[:, c], self.labels[:, c]) for c in np.flatnonzero(present)
        ]
        gaps = sum(count * abs(confidence - accuracy) for count, confidence, accuracy in self.calibration())
        return {
            "videos": len(self.videos),
            "top1": _fraction(top1.sum(), len(top1)),
            "top1_interval": wilson_interval(int(top1.sum()), len(top1)) if len(top1) else None,
            "top5": _fraction(self.top(5).sum(), len(top1)) if len(self.classes) > 5 else None,
            "map": _fraction(sum(precisions), len(precisions)),
            "ece": None if self.multi_label else _fraction(gaps, len(self.videos)),
            "frame_accuracy": self.frame_accuracy,
            "per_class": dict(zip(self.classes, map(_fraction, hits, present), strict=True)),
            "per_class_precision": dict(zip(self.classes, map(_fraction, hits, chosen.sum(0)), strict=True)),
            "per_class_videos": dict(zip(self.classes, present.tolist(), strict=True)),
            "cross_validated": self.cross_validated,
            "unreadable": with_reasons(self.unreadable),
            "left_out": with_reasons(self.left_out),
        }


def with_reasons(reasons: dict[str, str]) -> list[dict[str, str]]:
    return [{"video": video, "reason": reason} for video, reason in reasons.items()]


def _fraction(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def average_precision(scores: NDArray[np.float32], relevant: NDArray[np.bool_]) -> float:
    """The mean, over the relevant videos, of the precision among all that score at least as high."""
    every, hits = np.sort(scores), np.sort(scores[relevant])
    return float(
        np.mean((len(hits) - np.searchsorted(hits, hits)) / (len(every) - np.searchsorted(every, hits)))
    )


def wilson_interval(hits: int, trials: int) -> list[float]:
    """Returns Wilson's 95% interval, which also holds for few trials and near 0 or 1."""
    from scipy.stats import binomtest

    return [float(end) for end in binomtest(hits, trials).proportion_ci(method="wilson")]


def matched_events(true: list[tuple[float, float]], found: list[tuple[float, float]]) -> int:
    """How many found events can each be paired with a true one of its own that it overlaps enough."""
    true, found, pairs = sorted(true, reverse=True), sorted(found, reverse=True), 0
    while true and found:
        (start, end), (other_start, other_end) = true[-1], found[-1]
        overlap = min(end, other_end) - max(start, other_start)
        if overlap >= EVENT_OVERLAP * (max(end, other_end) - min(start, other_start)):
            true.pop(), found.pop()
            pairs += 1
        else:
            (true if end < other_end else found).pop()
    return pairs


def paired_difference(differences: NDArray[np.float64]) -> tuple[float, tuple[float, float] | None]:
    """The mean of (seeds, units) of paired differences, and its 95% interval.

    Another seed would change the result, and so would other videos: the two variances are added, with
    Welch's degrees of freedom. That counts their common noise twice, so it errs on the wide side.
    """
    from scipy.stats import t

    mean = float(differences.mean())
    if len(differences) < 2:
        return mean, None
    means = [part for part in (differences.mean(1), differences.mean(0)) if len(part) > 1]
    variances = [(part.var(ddof=1) / len(part), len(part) - 1) for part in means]
    total = sum(variance for variance, _ in variances)
    if total == 0:
        return mean, (mean, mean)
    freedom = total**2 / sum(variance**2 / degrees for variance, degrees in variances)
    reach = float(t.ppf(0.975, freedom) * total**0.5)
    return mean, (mean - reach, mean + reach)
