"""A comparison's one table, as text, Markdown, CSV and a page."""

import re
from pathlib import Path
from typing import Any

from kinema.files import csv_text, write_json, write_text
from kinema.progress import clock, percent
from kinema.report.pages import write_page

COMPARISON_FILES = "comparison.json", "comparison.md", "comparison.csv", "report.html"
_TITLES = {"top1": "Top-1", "top5": "Top-5", "map": "mAP", "ece": "ECE", "frame_accuracy": "Frame accuracy"}


def table(document: dict[str, Any]) -> list[list[str]]:
    """The header, then a row for each arm."""
    has_paper = any(arm["paper"] is not None for arm in document["arms"])
    header = [
        "Arm",
        _TITLES[document["measure"]],
        "Spread",
        "Difference",
        "95% interval",
        "Verdict",
        "ECE",
        "Time a run",
    ]
    rows = [header + ["The paper's"] * has_paper]
    for arm in document["arms"]:
        interval = (
            "{:+.1f} to {:+.1f}".format(*(100 * end for end in arm["interval"])) if arm["interval"] else ""
        )
        spread = "" if arm["spread"] is None else f"±{100 * arm['spread']:.1f}"
        difference = "" if arm["difference"] is None else f"{100 * arm['difference']:+.1f}"
        row = [
            arm["name"],
            percent(arm["mean"]),
            spread,
            difference,
            interval,
            arm["verdict"],
            percent(arm["ece"]),
        ]
        rows.append([*row, clock(arm["train_seconds"])] + [str(arm["paper"] or "")] * has_paper)
    return rows


def reading(document: dict[str, Any]) -> str:
    """What the table does and does not show."""
    baseline, *others = document["arms"]
    folds = f" and {document['folds']} folds" if document["folds"] else ""
    text = (
        f"Means over {document['seeds']} seeds{folds}; differences are in points, paired "
        f"with {baseline['name']}."
    )
    if unclear := [arm["name"] for arm in others if arm["verdict"].startswith("cannot tell")]:
        text += (
            f" This data cannot tell {'; '.join(unclear)} from the baseline. That is not proof of no effect: "
            "more seeds, --folds or more videos narrow the interval."
        )
    return text


def write_comparison(folder: Path, document: dict[str, Any]) -> None:
    write_json(folder / "comparison.json", document)
    header, *rows = table(document)

    def as_text(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~])", r"\\\1", " ".join(cell.split()))

    lines = ["| " + " | ".join(map(as_text, row)) + " |" for row in (header, ["---"] * len(header), *rows)]
    write_text(folder / "comparison.md", "\n".join([*lines, "", as_text(reading(document)), ""]))
    columns = "name", "mean", "spread", "difference", "verdict", "ece", "train_seconds", "paper"
    figures = [
        [*(arm[column] for column in columns), *(arm["interval"] or ("", ""))] for arm in document["arms"]
    ]
    write_text(folder / "comparison.csv", csv_text([[*columns, "interval_low", "interval_high"], *figures]))
    reach = max(
        [abs(end) for arm in document["arms"] for end in arm["interval"] or [arm["difference"] or 0]] + [0.01]
    )
    values = {
        "header": header,
        "rows": rows,
        "arms": document["arms"],
        "reach": reach,
        "reading": reading(document),
    }
    write_page(folder / "report.html", "comparison.html", title=f"Comparison on {document['data']}", **values)
