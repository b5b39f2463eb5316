"""`kinema evaluate`."""

import os
from pathlib import Path
from typing import Any

from kinema.config.clip import parse_views
from kinema.config.data import DataSettings
from kinema.config.keywords import takes_settings
from kinema.config.machine import MachineSettings, ProcessSettings
from kinema.datasets import read_dataset
from kinema.datasets.selection import NothingToScore, Selection
from kinema.errors import KinemaError
from kinema.evaluation.metrics import Scores
from kinema.evaluation.out_of_fold import stored_scores
from kinema.evaluation.scoring import score_selection
from kinema.files import PathLike, write_json
from kinema.inference.predictor import Predictor
from kinema.outputs import Output, output_path
from kinema.report.results import Metrics
from kinema.report.run import write_predictions, write_report
from kinema.runs.folder import RunFolder
from kinema.workflows.held_out import held_out, reader_for
from kinema.workflows.recognizer import Recognizer, load_recognizer, views_text


class EvaluateSettings(ProcessSettings, MachineSettings, DataSettings):
    pass


@takes_settings(EvaluateSettings)
def evaluate(
    model: PathLike,
    data: Any,
    split: str | None = None,
    views: str | int | None = None,
    out: PathLike | None = None,
    *,
    overwrite: bool = False,
    **given: Any,
) -> Metrics:
    """Returns the metrics. With `out`, it also writes a folder with the report and each clip's prediction."""
    settings, views = EvaluateSettings.parse(given), views_text(views)
    parse_views(views or "1x1")
    outputs = _outputs(RunFolder(output_path(out, data)), [model, data], overwrite) if out else None
    if settings.devices > 1:
        from kinema.workflows import processes

        if not processes.started_by_launcher():
            job = {"model": model, "data": data, "split": split, "views": views, "out": out, **given}
            return Metrics(
                processes.launch(f"{__name__}:evaluate", job | {"overwrite": overwrite}, settings.devices)
            )

    reading, machine = DataSettings.part_of(settings), MachineSettings.part_of(settings)
    recognizer = load_recognizer(
        Path(model), machine, shared=True, find_labels=lambda: read_dataset(data, reading).classes
    )
    scores, selection, predictor = score_data(recognizer, data, split, views, reading)
    summary = Metrics(scores.summary())
    if outputs and recognizer.group.rank == 0:
        predictions, report, metrics = outputs
        clip, title = recognizer.metadata.clip, f"{os.fspath(model)} on {selection.dataset.root}"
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


def score_data(
    recognizer: Recognizer, data: Any, split: str | None, views: str | None, settings: DataSettings
) -> tuple[Scores, Selection, Predictor]:
    """Scores the clips of `data` that the model has not seen."""
    metadata, group, engine = recognizer.metadata, recognizer.group, recognizer.predictor.engine
    try:
        selection = held_out(metadata, recognizer.file, data, split, settings, group=group)
    except NothingToScore:
        if not metadata.out_of_fold or split or views:
            raise
        selection = held_out(metadata, recognizer.file, data, "train", settings, group=group)
        if not (stored := stored_scores(metadata, selection)):
            raise
        return stored, selection, recognizer.predictor
    predictor = Predictor(engine, metadata, reader_for(selection.dataset, metadata.clip))
    scores = score_selection(predictor, selection, selection.samples, views, group)
    if not scores.videos:
        raise KinemaError(f"{selection.dataset.root}: none of its videos could be scored")
    return scores, selection, predictor


def _outputs(folder: RunFolder, inputs: list[PathLike], overwrite: bool) -> list[Output]:
    folder.refuse_to_share()
    files = folder.predictions, folder.report, folder.scores
    return [Output(file, "evaluate", inputs, overwrite) for file in files]
