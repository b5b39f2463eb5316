"""Results as text for a person."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from kinema.progress import percent, printable

_MOST_LINES = 20


def say(*lines: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(printable(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def say_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def say_table(rows: Iterable[Sequence[object]], text_columns: Sequence[int] = (0,)) -> None:
    """Never cut to the terminal's width, as a path or a figure might be."""
    from rich.cells import cell_len

    cells = [[printable(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (cell + gaps[n] if n in text_columns else gaps[n] + cell for n, cell in enumerate(row))
        say("  ".join(padded).rstrip())


def say_scores(scores: dict[str, Any]) -> None:
    if not scores["videos"]:
        return
    interval = " to ".join(map(percent, scores["top1_interval"] or ()))
    say(f"Top-1 {percent(scores['top1'])} on {scores['videos']} clips (95% interval {interval})")
    titles = {"top5": "Top-5", "map": "mAP", "ece": "ECE", "frame_accuracy": "Frame accuracy"}
    say(
        ", ".join(
            f"{title} {percent(scores[key])}" for key, title in titles.items() if scores[key] is not None
        ),
        "",
    )
    title, classes = "Class", list(scores["per_class"].items())
    if len(classes) > _MOST_LINES:
        scored = [(name, recall) for name, recall in classes if recall is not None]
        title, classes = "Weakest classes", sorted(scored, key=lambda pair: pair[1])[:_MOST_LINES]
    rows = [(name, scores["per_class_videos"][name], percent(recall)) for name, recall in classes]
    say_table([(title, "Clips", "Accuracy"), *rows])
    unscored = [name for name, count in scores["per_class_videos"].items() if not count]
    say_list("Classes without a held-out clip, of which the scores say nothing", unscored)
    say_reasons("Unreadable", scores["unreadable"])
    say_reasons("Left out", scores["left_out"])


def say_list(title: str, entries: Sequence[str]) -> None:
    if entries:
        say("", f"{title} ({len(entries)}):", *(f"  {entry}" for entry in entries[:_MOST_LINES]))
    if len(entries) > _MOST_LINES:
        say("  ... --json lists them all")


def say_predictions(entry: dict[str, Any]) -> None:
    say(
        f"{entry['video']}: "
        + ", ".join(f"{p['label']} {percent(p['probability'])}" for p in entry["predictions"])
    )


def say_check(found: dict[str, Any]) -> None:
    splits = found["splits"]
    say((f"{found['benchmark']}: " if found["benchmark"] else "") + f"{len(found['classes'])} classes", "")
    rows = [(name, *(counts.get(name, 0) for counts in splits.values())) for name in found["classes"]]
    say_table([("Class", *splits), *rows, ("All", *(sum(counts.values()) for counts in splits.values()))])
    if held_out := found.get("planned_split", {}).get("val"):
        say("", f"There is no val or test split, so training will hold out {sum(held_out.values())} clips.")
    say_list("Missing", found["missing"])
    say_reasons("Unreadable", found["unreadable"])
    say_list("On both sides of the split", [" = ".join(pair) for pair in found["duplicates"]])
    say_list("Repeated within a split", [" = ".join(pair) for pair in found["repeats"]])
    say_list("Warnings", found["warnings"])


def say_reasons(title: str, entries: Sequence[dict[str, str]]) -> None:
    say_list(title, ["{video}: {reason}".format(**entry) for entry in entries])


def say_timeline(entry: dict[str, Any]) -> None:
    from kinema.report.timeline import timestamp

    rows = [(s["start"], s["end"], s["label"], percent(s["probability"])) for s in entry["segments"]]
    rows += [(part["start"], part["end"], "(damaged)", "") for part in entry["damaged"]]
    say(entry["video"] + ("" if rows else ": nothing found"))
    say_table(
        [("", timestamp(start), timestamp(end), *rest) for start, end, *rest in sorted(rows)],
        text_columns=(3,),
    )


def say_events(scores: dict[str, Any]) -> None:
    def table(found: dict[str, Any]) -> None:
        rows = [
            (
                name,
                m["events"],
                m["found"],
                percent(m["precision"]),
                percent(m["recall"]),
                f"{m['false_alarms_per_hour']:.1f}",
            )
            for name, m in [*found["per_class"].items(), ("All", found)]
        ]
        say_table([("Class", "Events", "Found", "Precision", "Recall", "False alarms an hour"), *rows])

    say(f"{scores['videos']} recordings, {scores['hours'] * 60:.1f} minutes", "")
    table(scores)
    say_reasons("Left out", scores["left_out"])
    if "fitted" in scores:
        say(
            "",
            "Stored thresholds: "
            + ", ".join(f"{name} {value}" for name, value in scores["thresholds"].items()),
        )
        say("With them, on the recordings that they were fitted to, and so flattered:", "")
        table(scores["fitted"])
        say("", f"The model with its earlier thresholds is kept as {scores['earlier_model']}")
