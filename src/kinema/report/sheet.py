"""A page of clips as the model will see them."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from kinema.augment.normalise import Normalise
from kinema.config.clip import ClipSettings
from kinema.config.training import AugmentSettings
from kinema.datasets import Dataset, Sample
from kinema.errors import UnreadableVideo
from kinema.preprocess.reader import ClipReader
from kinema.report.pages import strip, write_page
from kinema.training.clips import training_clips

_MOST_CLIPS = 60


def write_sheet(
    path: Path,
    dataset: Dataset,
    samples: list[Sample],
    settings: ClipSettings,
    augment: AugmentSettings | None,
) -> None:
    """Writes a few clips of each class as they are scored and, with `augment`, as one training draw."""
    by_class = defaultdict(list)
    for sample in samples:
        by_class[", ".join(sample.labels)].append(sample)
    reader, normalise, rng = ClipReader(settings), Normalise(settings), np.random.default_rng(0)
    each = max(1, min(3, _MOST_CLIPS // max(1, len(by_class))))
    clips = []
    for label, members in list(by_class.items())[:_MOST_CLIPS]:
        for sample in members[:: -(-len(members) // each)]:
            try:
                rows: dict[str, Any] = {"When scored": reader.centre_view(sample)}
                if augment:
                    rows["One training draw"] = trained = training_clips(reader, sample, augment, rng)[0]
            except UnreadableVideo:
                continue
            if augment and settings.input == "motion":
                rows["That draw as motion input"] = (
                    (normalise(trained[None])[0] * 48 + 128).clamp(0, 255).byte()
                )
            strips = {title: strip(clip) for title, clip in rows.items()}
            clips.append({"label": label, "video": dataset.relative(sample.name), "strips": strips})
    write_page(path, "sheet.html", title=f"{dataset.root} as {settings.model} sees it", clips=clips)
