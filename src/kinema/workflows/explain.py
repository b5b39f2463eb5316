"""`kinema explain`."""

import os
from typing import Any

import numpy as np
import torch

from kinema.config.keywords import takes_settings
from kinema.config.machine import MachineSettings
from kinema.errors import UnreadableVideo, UsageError, unknown
from kinema.explanation import explain_clip
from kinema.files import PathLike
from kinema.names import class_key
from kinema.outputs import Output, output_path
from kinema.preprocess.cropping import scoring_canvas, scoring_crops
from kinema.preprocess.reader import Excerpt
from kinema.report.explanation import model_section, write_explanation
from kinema.report.results import Explained
from kinema.workflows.recognizer import Recognizer, load


@takes_settings(MachineSettings)
def explain(
    model: PathLike,
    video: PathLike,
    out: PathLike | None = None,
    *,
    label: str | None = None,
    against: PathLike | None = None,
    fps: float | None = None,
    overwrite: bool = False,
    **machine: Any,
) -> Explained:
    """Writes a page on the view that speaks most for `label`, which is by default the predicted class.

    The page is by default VIDEO-explained.html in the working folder.
    """
    file = Excerpt.parse(os.fspath(video)).path
    page = Output(output_path(out or "{name}-explained.html", file), "explain", [model, file], overwrite)
    if page.path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{page.path}: the page's name must end in .html")
    sections = []
    for path in filter(None, (model, against)):
        recognizer = load(path, **machine)
        sections.append(_section(recognizer, os.fspath(path), recognizer.excerpt(video, fps), label))
        label = label or sections[0]["ranked"][0].label
    with page.writing() as path:
        write_explanation(path, os.fspath(video), label or "", sections)
    predictions = [prediction._asdict() for prediction in sections[0]["ranked"]]
    shown = dict(zip(("start", "end"), sections[0]["shown"], strict=True))
    return Explained(video=os.fspath(video), label=label, predictions=predictions, page=str(path), view=shown)


def _section(recognizer: Recognizer, name: str, source: Excerpt, label: str | None) -> dict[str, Any]:
    network, predictor, settings = recognizer.video_model, recognizer.predictor, recognizer.metadata.clip
    (output,) = predictor.outputs([source])
    if isinstance(output, UnreadableVideo):
        raise output
    ranked, keys = recognizer.ranked(output, 5), list(map(class_key, recognizer.classes))
    if class_key(label or ranked[0].label) not in keys:
        raise unknown(f"class for {name}:", label or "", recognizer.classes)
    target = keys.index(class_key(label or ranked[0].label))

    video, clips = predictor.plan(source)
    by_clip = output.view_probabilities[:, target].reshape(len(clips), -1).mean(1)
    numbers = clips[int(by_clip.argmax())]
    (clip,) = predictor.reader.read(video, [numbers], scoring_canvas(video.size, settings))
    crop = torch.from_numpy(scoring_crops(clip, settings)[0])
    found = explain_clip(network.cpu(), recognizer.metadata, crop, target)
    shown = np.round(video.times[[min(numbers), max(numbers)]], 2).tolist()
    section = model_section(name, recognizer.classes, target, ranked, found)
    return section | {"shown": shown, "shown_probability": float(by_clip.max()), "views": len(clips)}
