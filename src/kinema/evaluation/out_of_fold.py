"""The cross-validated predictions that a model keeps when it was fitted on all of its data."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np

from kinema.datasets import Sample
from kinema.datasets.seen import clip_hash
from kinema.datasets.selection import Selection
from kinema.evaluation.metrics import Scores
from kinema.evaluation.scoring import label_table
from kinema.runs.metadata import ModelMetadata

_MOST_VALUES, _FEWEST_CLASSES = 2_000_000, 10


def pack(selection: Selection, samples: Sequence[Sample], probabilities: np.ndarray) -> dict[str, Any]:
    """Returns the form that is stored. Of a very large table it keeps each clip's likeliest classes."""
    kept = max(_FEWEST_CLASSES, _MOST_VALUES // max(1, len(samples)))
    best = np.argsort(-probabilities, 1, kind="stable")[:, :kept]
    arrays = {
        "classes": best.astype("<u2"),
        "probabilities": np.take_along_axis(probabilities, best, 1).astype("<f4"),
    }
    stored = {name: base64.b64encode(array.tobytes()).decode() for name, array in arrays.items()}
    return stored | {"clips": [clip_hash(selection.audit.videos[s.path].digest, s) for s in samples]}


def stored_scores(metadata: ModelMetadata, selection: Selection) -> Scores | None:
    """Returns the stored predictions for those of the selection's clips that have one."""
    stored, videos = metadata.out_of_fold, selection.audit.videos
    rows = {name: row for row, name in enumerate(stored.get("clips", ()))}
    found = {
        s: row
        for s in selection.samples
        if (row := rows.get(clip_hash(videos[s.path].digest, s))) is not None
    }
    if not found:
        return None
    best, values = (
        np.frombuffer(base64.b64decode(stored[name]), kind).reshape(len(stored["clips"]), -1)[
            list(found.values())
        ]
        for name, kind in (("classes", "<u2"), ("probabilities", "<f4"))
    )
    probabilities = np.zeros((len(found), len(metadata.classes)), np.float32)
    np.put_along_axis(probabilities, best.astype(int), values, 1)
    names, labels = [sample.name for sample in found], label_table(list(found), metadata.classes)
    left_out = {s.name: "it was trained on in every fold" for s in selection.samples if s not in found}
    return Scores(
        metadata.classes,
        names,
        probabilities,
        labels,
        metadata.multi_label,
        left_out=left_out,
        cross_validated=True,
    )
