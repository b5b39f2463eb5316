"""`kinema evaluate`."""

import os
from pathlib import Path
from typing import Any

from kinema.config.clip import parse_views
from kinema.config.data import DataSettings
from kinema.config.machine import MachineSettings, ProcessSettings
from kinema.errors import KinemaError
from kinema.evaluation.scoring import score_selection
from kinema.files import PathLike, write_json
from kinema.outputs import Output, output_path
from kinema.report.run import write_predictions, write_report
from kinema.runs.folder import RunFolder
from kinema.workflows.held_out import held_out
from kinema.workflows.recognizer import load_recognizer, views_text


class EvaluateSettings(ProcessSettings, MachineSettings, DataSettings):
    pass


def evaluate(
    model: PathLike,
    data: PathLike,
    split: str | None = None,
    views: str | int | None = None,
    out: PathLike | None = None,
    *,
    overwrite: bool = False,
    **given: Any,
) -> dict[str, Any]:
    """Returns the metrics. With `out`, it also writes a folder with the report and each clip's prediction."""
    settings, views = EvaluateSettings.parse(given), views_text(views)
    parse_views(views or "1x1")
    outputs = _outputs(RunFolder(output_path(out, data)), [model, data], overwrite) if out else None
    if settings.devices > 1:
        from kinema.workflows import processes

        if not processes.started_by_launcher():
            job = {"model": model, "data": data, "split": split, "views": views, "out": out, **given}
            return processes.launch(f"{__name__}:evaluate", job | {"overwrite": overwrite}, settings.devices)

    recognizer = load_recognizer(Path(model), MachineSettings.part_of(settings), shared=True)
    predictor, group = recognizer.predictor, recognizer.group
    selection = held_out(
        recognizer.metadata, recognizer.file, data, split, DataSettings.part_of(settings), group=group
    )
    scores = score_selection(predictor, selection, selection.samples, views, group)
    if not scores.videos:
        raise KinemaError(f"{data}: none of its videos could be scored")
    summary = scores.summary()
    if outputs and group.rank == 0:
        predictions, report, metrics = outputs
        clip, title = recognizer.metadata.clip, f"{os.fspath(model)} on {os.fspath(data)}"
        shown = clip.flat() | {
            "views": views or clip.views,
            "precision": predictor.engine.placement.precision,
        }
        with predictions.writing() as path:
            write_predictions(path, scores, selection)
        with report.writing() as path:
            write_report(path, title, scores, selection, predictor.reader, [], shown)
        with metrics.writing() as path:
            write_json(path, summary)
    return summary


def _outputs(folder: RunFolder, inputs: list[PathLike], overwrite: bool) -> list[Output]:
    folder.refuse_to_share()
    files = folder.predictions, folder.report, folder.scores
    return [Output(file, "evaluate", inputs, overwrite) for file in files]
