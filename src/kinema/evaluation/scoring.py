"""Scoring labelled samples with a predictor."""

from collections.abc import Sequence

import numpy as np

from kinema.datasets import Sample
from kinema.datasets.selection import Selection, warn_each
from kinema.errors import UnreadableVideo
from kinema.evaluation.metrics import Scores
from kinema.inference.predictor import Predictor
from kinema.names import class_key
from kinema.progress import track
from kinema.sharding import ONE_PROCESS, ProcessGroup, sharded


def label_table(samples: Sequence[Sample], classes: Sequence[str]) -> np.ndarray:
    """Returns booleans with a row for each sample and a column for each class."""
    columns = {class_key(name): column for column, name in enumerate(classes)}
    labels = np.zeros((len(samples), len(classes)), bool)
    for row, sample in enumerate(samples):
        labels[row, [columns[class_key(label)] for label in sample.labels]] = True
    return labels


def score(
    predictor: Predictor,
    samples: Sequence[Sample],
    views: str | None = None,
    group: ProcessGroup = ONE_PROCESS,
) -> Scores:
    """Each process scores its shard of the samples, unpadded, and every process gets the whole table."""
    metadata = predictor.metadata

    def score_shard(shard: Sequence[Sample]) -> list[str | tuple[np.ndarray, np.ndarray]]:
        return [
            found.reason if isinstance(found, UnreadableVideo) else (found.probabilities, found.frame_votes)
            for found in track(predictor.outputs(shard, views), "Scoring", len(shard))
        ]

    outcomes = list(zip(samples, sharded(score_shard, samples, group), strict=True))
    scored = [(sample, found) for sample, found in outcomes if isinstance(found, tuple)]
    shape = len(scored), len(metadata.classes)
    probabilities, votes = np.zeros(shape, np.float32), np.zeros(shape, int)
    for row, (_, found) in enumerate(scored):
        probabilities[row], votes[row] = found
    labels = label_table([sample for sample, _ in scored], metadata.classes)
    by_frame = bool(scored) and metadata.clip.scores_frames and not metadata.multi_label
    return Scores(
        metadata.classes,
        [sample.name for sample, _ in scored],
        probabilities,
        labels,
        metadata.multi_label,
        float(votes[labels].sum() / votes.sum()) if by_frame else None,
        {sample.name: found for sample, found in outcomes if isinstance(found, str)},
    )


def score_selection(
    predictor: Predictor,
    selection: Selection,
    samples: Sequence[Sample],
    views: str | None = None,
    group: ProcessGroup = ONE_PROCESS,
) -> Scores:
    """Scores some of a selection's samples, and lists with them all that the selection had to skip."""
    scores = score(predictor, samples, views, group)
    warn_each([f"skipped {name}: {reason}" for name, reason in scores.unreadable.items()])
    scores.unreadable = selection.unreadable() | scores.unreadable
    scores.left_out = {sample.name: reason for sample, reason in selection.left_out.items()}
    return scores
