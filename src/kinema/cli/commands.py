"""Each command calls its workflow and prints the result. Imports wait until then, to keep `--help` quick."""

import json
import os
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from kinema.cli import text
from kinema.config.settings import Settings
from kinema.config.timeline import TimelineSettings
from kinema.errors import UsageError
from kinema.outputs import output_path
from kinema.progress import percent

Given = dict[str, Any]


def _show(document: Any, as_json: bool, as_text: Callable[[Any], None]) -> None:
    if os.environ.get("RANK", "0") == "0":  # under torchrun, one process speaks
        (text.say_json if as_json else as_text)(document)


def demo_command(out: str, overwrite: bool, as_json: bool, settings: Given) -> None:
    from kinema.workflows.demo import demo

    def as_text(result: dict[str, Any]) -> None:
        text.say_scores(result)
        text.say("")
        for entry in result["examples"]:
            text.say_predictions(entry)
        text.say("", f"The report is {Path(result['run'], 'report.html')}")
        text.say(
            "Now yours: put your videos in one folder a class, and run",
            "",
            "    kinema train my-clips --out my-run",
        )

    _show(demo(Path(out), overwrite, **settings), as_json, as_text)


def check_command(as_json: bool, settings: Given, **arguments: Any) -> int:
    from kinema.workflows.check import check

    found = check(**arguments, **settings)
    _show(found, as_json, text.say_check)
    return int(bool(found["missing"] or found["unreadable"] or found["duplicates"]))


def train_command(data: str, out: str, resume: bool, overwrite: bool, as_json: bool, settings: Given) -> None:
    Settings.parse(settings)  # refuse a bad value before torch has loaded
    from kinema.workflows.train import run_training

    folder = output_path(out, data)

    def as_text(scores: dict[str, Any]) -> None:
        text.say_scores(scores)
        speed = (
            "{clips_per_second:.1f} clips a second for {train_seconds:.0f} s, "
            "{data_wait_seconds:.0f} s of it waiting for data"
        )
        text.say("", "Trained at " + speed.format(**scores), f"The report is {folder / 'report.html'}")

    _show(run_training(data, folder, settings, resume=resume, overwrite=overwrite), as_json, as_text)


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
        _show(
            evaluate_timeline(**arguments, fit_thresholds=fit_thresholds, **settings),
            as_json,
            text.say_events,
        )
    else:
        own = {name: settings.get(name) for name in TimelineSettings.model_fields if name != "background"}
        _refuse("needs --timeline", fit_thresholds=fit_thresholds, **own)
        _show(
            evaluate(**arguments, views=views, out=out, overwrite=overwrite, **settings),
            as_json,
            text.say_scores,
        )


def _refuse(reason: str, **flags: object) -> None:
    if given := next((name for name, value in flags.items() if value), None):
        raise UsageError(f"--{given.replace('_', '-')} {reason}")


def predict_command(
    model: str,
    videos: list[str],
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
    if timeline:
        from kinema.inference.segments import Rules
        from kinema.workflows.timelines import TimelineFiles, timelines

        _refuse("does not go with --timeline", views=views, embeddings=embeddings)
        files, recognizer = TimelineFiles(out, model, given, videos, overwrite), load(model, **settings)
        rules = Rules.of(recognizer.metadata, TimelineSettings.parse(own))
        entries, as_text = timelines(recognizer, videos, files, rules, fps, font), text.say_timeline
    else:
        _refuse("needs --timeline", out=out, font=font, **own)
        vectors = embeddings_output(embeddings, model, given, overwrite) if embeddings else None
        entries = predict(load(model, **settings), videos, top, views, fps, vectors)
        as_text = text.say_predictions
    results = []
    with closing(entries):  # so that what was found is saved, whatever stops the printing
        try:
            for entry in entries:
                results.append(entry)
                if not as_json:
                    as_text(entry)
        finally:
            if as_json and (results or sys.exception() is None):
                text.say_json(results)
    return int(len(results) < len(videos))


def explain_command(as_json: bool, settings: Given, **arguments: Any) -> None:
    from kinema.workflows.explain import explain

    def as_text(result: dict[str, Any]) -> None:
        text.say_predictions(result)
        text.say(f"The page is {result['page']}")

    _show(explain(**arguments, **settings), as_json, as_text)


def export_command(as_json: bool, settings: Given, **arguments: Any) -> None:
    from kinema.workflows.export import export

    def as_text(result: dict[str, Any]) -> None:
        text.say(f"{result['file']}: {result['bytes'] / 1e6:.1f} MB")
        text.say(f"In float32 it is within {result['difference']:.0e} of PyTorch on fresh input")
        if "videos" in result:
            before, after = (percent(result[f"top1_{when}"]) for when in ("before", "after"))
            text.say(f"Top-1 on {result['videos']} held-out videos: {before} in float32, {after} in int8")

    _show(export(**arguments, **settings), as_json, as_text)


def prepare_command(as_json: bool, settings: Given, **arguments: Any) -> None:
    from kinema.workflows.prepare import prepare

    def as_text(result: dict[str, Any]) -> None:
        text.say(f"{result['out']}: {result['videos']} videos, {result['bytes'] / 1e6:,.1f} MB")
        text.say_reasons("Unreadable", result["unreadable"])

    _show(prepare(**arguments, **settings), as_json, as_text)


def compare_command(vary: list[str], as_json: bool, settings: Given, **arguments: Any) -> None:
    from kinema.report import comparison
    from kinema.workflows.compare import compare

    def as_text(document: dict[str, Any]) -> None:
        if "arms" in document:
            text.say_table(comparison.table(document), text_columns=(0, 5))
            text.say(
                "",
                comparison.reading(document),
                f"The report is {output_path(arguments['out'], arguments['data']) / 'report.html'}",
            )

    varied = {key: values.split(",") for key, _, values in (item.partition("=") for item in vary)}
    if len(varied) < len(vary) or not all("=" in item for item in vary):
        raise UsageError("--vary takes KEY=A,B, once for each setting")
    _show(compare(vary=varied, **arguments, **settings), as_json, as_text)


def import_command(as_json: bool, settings: Given, **arguments: Any) -> None:
    from kinema.workflows.importing import import_checkpoint

    arguments["out"] = str(output_path(arguments["out"], arguments["file"]))
    arguments.pop("overwrite")
    metadata = import_checkpoint(**arguments, **settings).metadata
    document = {"run": arguments["out"], "classes": len(metadata.classes), **metadata.clip.flat()}
    line = (
        "{run}: {model} with {classes} classes; {frames} frames by the {sampling} rule, "
        "{size} pixels, {channels}"
    )
    _show(document, as_json, lambda found: text.say(line.format_map(found)))


def models_command(as_json: bool, settings: Given) -> None:
    from kinema.workflows.catalogue import list_models

    def as_text(models: list[dict[str, Any]]) -> None:
        rows = [
            (m["name"], f"{m['parameters']:,}", f"{m['gmacs']:.1f}", m["frames"], m["size"], m["start"])
            for m in models
        ]
        text.say_table(
            [("Model", "Parameters", "GMACs", "Frames", "Size", "Start"), *rows], text_columns=(0, 5)
        )
        text.say("", "Counted with 400 classes, for one view of the published clip.")

    _show(list_models(), as_json, as_text)


def recipes_command(name: str | None, as_json: bool, settings: Given) -> None:
    from kinema.workflows.catalogue import list_recipes, show_recipe

    def as_list(recipes: list[dict[str, Any]]) -> None:
        rows = [(recipe["name"], recipe["paper"] or "-") for recipe in recipes]
        text.say_table([("Recipe", "The paper's figure, not reproduced here"), *rows], text_columns=(0, 1))

    def as_toml(recipe: dict[str, Any]) -> None:
        if recipe["paper"]:
            text.say(f"# The paper's figure, not reproduced here: {recipe['paper']}")
            text.say(
                "# The papers leave the schedule open; it is Kinema's choice, from the model's own authors."
            )
        for key, value in recipe["settings"].items():
            text.say(f"# {key} is not set" if value is None else f"{key} = {json.dumps(value)}")

    _show(show_recipe(name) if name else list_recipes(), as_json, as_toml if name else as_list)
