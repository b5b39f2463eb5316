"""`kinema explain`."""

import os
from pathlib import Path
from typing import Any

from kinema.datasets import Sample
from kinema.datasets.sample import class_key
from kinema.errors import UsageError, unknown
from kinema.explanation import explain_clip
from kinema.files import PathLike
from kinema.preprocess.sampling import View
from kinema.report.explanation import model_section, write_explanation
from kinema.workflows.recognizer import load


def explain(
    model: PathLike,
    video: PathLike,
    out: PathLike | None = None,
    *,
    label: str | None = None,
    against: PathLike | None = None,
    **machine: Any,
) -> dict[str, Any]:
    """Writes the page, by default VIDEO-explained.html here. `label` is by default the predicted class."""
    page = Path(out or f"{Path(video).stem}-explained.html")
    if page.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{page}: the page's name must end in .html")
    sections = []
    for path in filter(None, (model, against)):
        recognizer = load(path, **machine)
        ranked = recognizer.predict(video)
        label = label or ranked[0].label
        keys = list(map(class_key, recognizer.classes))
        if class_key(label) not in keys:
            raise unknown(f"class for {path}:", label, recognizer.classes)
        target = keys.index(class_key(label))
        (clip,) = recognizer.scorer.reader.views(Sample(os.fspath(video)), [View()])
        found = explain_clip(recognizer.model.cpu(), recognizer.metadata, clip, target)
        sections.append(model_section(os.fspath(path), recognizer.classes, target, ranked, found))
    write_explanation(page, os.fspath(video), label or "", sections)
    predictions = [prediction._asdict() for prediction in sections[0]["ranked"]]
    return {"video": os.fspath(video), "label": label, "predictions": predictions, "page": str(page)}
