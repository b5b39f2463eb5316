"""Each command calls its workflow and prints the result. Imports wait until then, to keep `--help` quick."""

import json
import os
import sys
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from kinema.config.settings import Settings
from kinema.config.timeline import TimelineSettings
from kinema.errors import UsageError
from kinema.outputs import output_path
from kinema.progress import printable
from kinema.report import text

Given = dict[str, Any]


def _show(document: Any, as_json: bool, lines: Iterable[str] | None = None) -> None:
    """Prints the document as JSON, or else the lines, which are by default the result's own."""
    if os.environ.get("RANK", "0") != "0":  # under torchrun, one process speaks
        return
    if as_json:
        print(json.dumps(document, indent=2))
    else:
        for line in document.lines() if lines is None else lines:
            print(printable(line), flush=True)


def _refuse(reason: str, **flags: object) -> None:
    if given := next((name for name, value in flags.items() if value), None):
        raise UsageError(f"--{given.replace('_', '-')} {reason}")


def demo_command(out: str, overwrite: bool, as_json: bool, settings: Given) -> None:
    from kinema.workflows.demo import demo

    result = demo(Path(out), overwrite, **settings)
    lines = [*text.metrics(result), ""]
    lines += [line for entry in result["examples"] for line in text.predictions(entry)]
    lines += ["", f"The report is {Path(result['run'], 'report.html')}"]
    lines += ["Now yours: put your videos in one folder a class, and run", ""]
    _show(result, as_json, [*lines, "    kinema train my-clips --out my-run"])


def check_command(as_json: bool, settings: Given, **arguments: Any) -> int:
    from kinema.workflows.check import check

    found = check(**arguments, **settings)
    _show(found, as_json)
    return int(bool(found.missing or found.unreadable or found.duplicates))


def train_command(data: str, out: str, as_json: bool, settings: Given, **arguments: Any) -> None:
    Settings.parse(settings)  # refuse a bad value before torch has loaded
    from kinema.workflows.train import run_training

    folder = output_path(out, data)
    scores = run_training(data, folder, settings, **arguments)
    speed = (
        "Trained at {clips_per_second:.1f} clips a second for {train_seconds:.0f} s, "
        "{data_wait_seconds:.0f} s of it waiting for data"
    ).format(**scores)
    _show(scores, as_json, [*text.metrics(scores), "", speed, f"The report is {folder / 'report.html'}"])


def evaluate_command(
    timeline: bool,
    fit_thresholds: bool,
    views: str | None,
    out: str | None,
    overwrite: bool,
    as_json: bool,
    settings: Given,
    **arguments: Any,
) -> None:
    from kinema.workflows.evaluate import evaluate
    from kinema.workflows.events import evaluate_timeline

    if timeline:
        _refuse("does not go with --timeline", views=views, out=out, devices=settings.get("devices"))
        _show(evaluate_timeline(**arguments, fit_thresholds=fit_thresholds, **settings), as_json)
    else:
        own = {name: settings.get(name) for name in TimelineSettings.model_fields if name != "background"}
        _refuse("needs --timeline", fit_thresholds=fit_thresholds, **own)
        _show(evaluate(**arguments, views=views, out=out, overwrite=overwrite, **settings), as_json)


def predict_command(
    model: str,
    videos: list[str],
    labels: str | None,
    top: int,
    views: str | None,
    embeddings: str | None,
    timeline: bool,
    out: list[str],
    font: str | None,
    fps: float | None,
    overwrite: bool,
    as_json: bool,
    settings: Given,
) -> int:
    from kinema.workflows.predict import embeddings_output, predict, videos_in
    from kinema.workflows.recognizer import load

    own = {name: settings.pop(name) for name in TimelineSettings.model_fields if name in settings}
    given, videos = videos, videos_in(videos)
    if labels is not None:
        settings["labels"] = [label.strip() for label in labels.split(",") if label.strip()]
    if timeline:
        from kinema.inference.segments import SegmentRules
        from kinema.workflows.timelines import TimelineFiles, timelines

        _refuse("does not go with --timeline", views=views, embeddings=embeddings)
        files, recognizer = TimelineFiles(out, model, given, videos, overwrite), load(model, **settings)
        rules = SegmentRules.of(recognizer.metadata, TimelineSettings.parse(own))
        shown = _show_each(timelines(recognizer, videos, files, rules, fps, font), as_json, text.timeline)
    else:
        _refuse("needs --timeline", out=out, font=font, **own)
        vectors = embeddings_output(embeddings, model, given, overwrite) if embeddings else None
        entries = predict(load(model, **settings), videos, top, views, fps, vectors)
        shown = _show_each(entries, as_json, text.predictions)
    return int(shown < len(videos))


def _show_each(
    entries: Generator[Given, None, None], as_json: bool, as_text: Callable[[Given], text.Lines]
) -> int:
    """Prints text as it comes, and JSON at the end or at an interruption. Returns the number of entries."""
    results = []
    with closing(entries):  # so that what was found is saved, whatever stops the printing
        try:
            for entry in entries:
                results.append(entry)
                if not as_json:
                    _show(entry, as_json, as_text(entry))
        finally:
            if as_json and (results or sys.exception() is None):
                _show(results, as_json)
    return len(results)


def explain_command(as_json: bool, settings: Given, **arguments: Any) -> None:
    from kinema.workflows.explain import explain

    _show(explain(**arguments, **settings), as_json)


def export_command(as_json: bool, settings: Given, **arguments: Any) -> None:
    from kinema.workflows.export import export

    _show(export(**arguments, **settings), as_json)


def push_command(as_json: bool, settings: Given, **arguments: Any) -> None:
    from kinema.workflows.sharing import push

    name = push(**arguments)
    _show({"model": name}, as_json, [f"Uploaded; load it as {name}"])


def prepare_command(as_json: bool, settings: Given, **arguments: Any) -> None:
    from kinema.workflows.prepare import prepare

    _show(prepare(**arguments, **settings), as_json)


def compare_command(vary: list[str], as_json: bool, settings: Given, **arguments: Any) -> None:
    from kinema.workflows.compare import compare

    varied = {key: values.split(",") for key, _, values in (item.partition("=") for item in vary)}
    if len(varied) < len(vary) or not all("=" in item for item in vary):
        raise UsageError("--vary takes KEY=A,B, once for each setting")
    result = compare(vary=varied, **arguments, **settings)
    report = output_path(arguments["out"], arguments["data"]) / "report.html"
    _show(result, as_json, chain(result.lines(), [f"The report is {report}"] * ("arms" in result)))


def import_command(as_json: bool, settings: Given, **arguments: Any) -> None:
    from kinema.workflows.importing import import_checkpoint

    recognizer = import_checkpoint(**arguments, **settings)
    document = {"run": str(recognizer.file.parent), "classes": len(recognizer.classes)}
    document |= recognizer.metadata.clip.flat()
    line = (
        "{run}: {model} with {classes} classes; {frames} frames by the {sampling} rule, "
        "{size} pixels, {channels}"
    )
    _show(document, as_json, [line.format_map(document)])


def models_command(as_json: bool, settings: Given) -> None:
    from kinema.workflows.catalogue import list_models

    models = list_models()
    rows = [
        (
            m["name"],
            f"{m['parameters']:,}",
            f"{m['gmacs']:.1f}",
            m["frames"],
            m["size"],
            m["download_megabytes"] or "-",
            m["start"],
            m["licence"] or "-",
        )
        for m in models
    ]
    titles = "Model", "Parameters", "GMACs", "Frames", "Size", "Download MB", "Pretrained on", "Licence"
    table = text.table([titles, *rows], (0, 6, 7))
    _show(models, as_json, [*table, "", "Counted with 400 classes, for one view of the published clip."])


def recipes_command(name: str | None, as_json: bool, settings: Given) -> None:
    from kinema.workflows.catalogue import list_recipes, show_recipe

    if not name:
        recipes = list_recipes()
        rows = [(recipe["name"], recipe["paper"] or "-") for recipe in recipes]
        _show(
            recipes,
            as_json,
            text.table([("Recipe", "The paper's figure, not reproduced here"), *rows], (0, 1)),
        )
        return
    recipe, lines = show_recipe(name), []
    if recipe["paper"]:
        lines.append(f"# The paper's figure, not reproduced here: {recipe['paper']}")
        lines.append(
            "# The papers leave the schedule open; it is Kinema's choice, from the model's own authors."
        )
    for key, value in recipe["settings"].items():
        lines.append(f"# {key} is not set" if value is None else f"{key} = {json.dumps(value)}")
    _show(recipe, as_json, lines)
