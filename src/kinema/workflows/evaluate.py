"""`kinema evaluate`."""

import os
from pathlib import Path
from typing import Any

from kinema.config.clip import parse_views
from kinema.config.data import DataSettings
from kinema.config.machine import MachineSettings, ProcessSettings
from kinema.errors import KinemaError
from kinema.files import PathLike, write_json
from kinema.report.run import write_report
from kinema.runs.folder import RunFolder
from kinema.runtime import Runtime
from kinema.workflows import processes
from kinema.workflows.recognizer import load_on


class EvaluateSettings(ProcessSettings, MachineSettings, DataSettings):
    pass


def evaluate(
    model: PathLike,
    data: PathLike,
    split: str | None = None,
    views: str | None = None,
    out: PathLike | None = None,
    **given: Any,
) -> dict[str, Any]:
    """The measures; with `out`, also a folder with the report and each video's prediction."""
    run = RunFolder(model)
    if run.config.is_file():  # a run on UCF101's second split is tested on that split
        saved = run.read_config()["settings"]
        given = {"fold": saved["fold"]} | given
    settings = EvaluateSettings.parse(given)
    parse_views(views or "1x1")
    if out and RunFolder(out).config.exists():
        raise KinemaError(f"{out}: holds a run, whose report this would replace; choose another --out")
    if settings.devices > 1 and not processes.started_by_launcher():
        job = {"model": model, "data": data, "split": split, "views": views, "out": out, **given}
        return processes.launch("kinema.workflows.evaluate:evaluate", job, settings.devices)

    recognizer = load_on(Path(model), Runtime.choose(settings, shared=True))
    selection = recognizer.select(data, split, DataSettings.part_of(settings))
    scores = recognizer.score(selection, views)
    if not scores.videos:
        raise KinemaError(f"{data}: none of its videos could be scored")
    summary = scores.summary()
    if out and recognizer.runtime.is_main_process:
        folder, clip = RunFolder(out), recognizer.metadata.clip
        folder.write_predictions(scores, selection)
        shown = clip.flat() | {"views": views or clip.views, "precision": recognizer.runtime.precision}
        title = f"{os.fspath(model)} on {os.fspath(data)}"
        write_report(folder.report, title, scores, selection, recognizer.scorer.reader, [], shown)
        write_json(folder.scores, summary)
    return summary
