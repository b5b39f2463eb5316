"""report.html: how well a model does, how its training went, and where it fails."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kinema.datasets.selection import Selection
from kinema.errors import UnreadableVideo
from kinema.evaluation.metrics import Scores
from kinema.files import csv_text, write_text
from kinema.preprocess.reader import ClipReader
from kinema.report import text
from kinema.report.charts import Chart, line_chart
from kinema.report.pages import strip, write_page

_MOST_CLASSES_IN_A_TABLE, _MOST_MISTAKES, _MOST_PAIRS = 16, 12, 20
_CURVES = {
    "top1": "Top-1",
    "loss": "Loss",
    "frame_accuracy": "Frame accuracy",
    "ece": "Calibration error (ECE)",
}


def write_report(
    path: Path,
    title: str,
    scores: Scores,
    selection: Selection,
    reader: ClipReader,
    history: list[dict[str, Any]],
    settings: dict[str, Any],
    findings: dict[str, Any] | None = None,
) -> None:
    """Writes the page. `findings` are what fitting a probe chose and found."""
    relative = selection.dataset.relative
    write_page(
        path,
        "report.html",
        title=title,
        summary=scores.summary(),
        curves=list(_curves(history)),
        reliability=_reliability(scores),
        confusion=_confusion(scores) if scores.videos else None,
        mistakes=list(_with_frames(_mistakes(scores), selection, reader)),
        skipped={relative(name): reason for name, reason in (scores.unreadable | scores.left_out).items()},
        settings={name: value for name, value in settings.items() if name != "architecture"},
        choice=list(text.choice(findings)) if findings else [],
        warning=text.CONFOUNDED if findings and findings["confounded"] else None,
        suspects=list(_with_frames(findings["suspect_labels"][:_MOST_MISTAKES], selection, reader))
        if findings
        else [],
    )


def write_predictions(path: Path, scores: Scores, selection: Selection) -> None:
    """Writes a row for each scored clip. `group` is its group, or else its recording."""
    names, relative = np.array(scores.classes, object), selection.dataset.relative
    groups = {sample.name: sample.group or relative(sample.path) for sample in selection.samples}
    rows: list[tuple[object, ...]] = [("video", "label", "predicted", "probability", "right", "group")]
    for video, labels, chosen, row, right in zip(
        scores.videos, scores.labels, scores.chosen(), scores.probabilities, scores.right, strict=True
    ):
        prediction = ";".join(names[chosen]), round(float(row.max()), 6), int(right)
        rows.append((relative(video), ";".join(names[labels]), *prediction, groups[video]))
    write_text(path, csv_text(rows))


def _curves(history: list[dict[str, Any]]) -> Iterator[Chart]:
    for measure, title in _CURVES.items():
        lines: dict[str, Any] = {}
        for split, name in ("val", "held out"), ("train", "training"):
            key = f"{split}_{measure}"
            if points := [(epoch["epoch"], epoch[key]) for epoch in history if epoch.get(key) is not None]:
                lines[name] = points
        if lines:
            yield line_chart(title, "epoch", lines, y_format=".3g" if measure == "loss" else ".0%")


def _reliability(scores: Scores) -> Chart | None:
    if scores.multi_label or not scores.videos:
        return None
    bins = [(confidence, accuracy) for _, confidence, accuracy in scores.calibration()]
    return line_chart(
        "Accuracy by confidence", "confidence", {"this model": bins, "ideal": [(0, 0), (1, 1)]}, square=True
    )


def _confusion(scores: Scores) -> dict[str, Any]:
    """A table while it can be read. Beyond that, a map of dots, and the worst pairs by name."""
    counts = scores.confusion()
    if len(counts) <= _MOST_CLASSES_IN_A_TABLE:
        shares = counts / counts.sum(1, keepdims=True).clip(1)
        rows = [
            list(zip(*pair, strict=True))
            for pair in zip(counts.tolist(), shares.round(2).tolist(), strict=True)
        ]
        return {"rows": dict(zip(scores.classes, rows, strict=True))}
    labels, predictions = np.nonzero(counts)
    found, totals = counts[labels, predictions], counts.sum(1)[labels]
    side = min(len(counts), 1000)
    dots = np.zeros((side, side, 4), np.uint8)
    colours = np.where((labels == predictions)[:, None], (37, 130, 220), (225, 85, 40))
    dots[labels * side // len(counts), predictions * side // len(counts)] = np.column_stack(
        [colours, 90 + 165 * found / totals]
    )
    worst = [n for n in np.argsort(-found, kind="stable") if labels[n] != predictions[n]][:_MOST_PAIRS]
    pairs = [(scores.classes[labels[n]], scores.classes[predictions[n]], found[n], totals[n]) for n in worst]
    return {"rows": None, "map": dots, "pairs": pairs}


def _mistakes(scores: Scores) -> Iterator[dict[str, Any]]:
    confidence, wrong = scores.probabilities.max(1), np.flatnonzero(~scores.right)
    chosen, names = scores.chosen(), np.array(scores.classes, object)
    for row in wrong[np.argsort(-confidence[wrong], kind="stable")][:_MOST_MISTAKES]:
        yield {
            "video": scores.videos[row],
            "label": ", ".join(names[scores.labels[row]]) or "none",
            "predicted": ", ".join(names[chosen[row]]) or "none",
            "probability": float(confidence[row]),
        }


def _with_frames(
    entries: Iterable[dict[str, Any]], selection: Selection, reader: ClipReader
) -> Iterator[dict[str, Any]]:
    samples = {sample.name: sample for sample in selection.samples}
    for entry in entries:
        try:
            frames = strip(reader.centre_view(samples[entry["video"]]), 6)
        except UnreadableVideo:
            continue
        yield entry | {"video": selection.dataset.relative(entry["video"]), "frames": frames}
