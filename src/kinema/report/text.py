"""Results as lines of text for a person."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from kinema.progress import percent, printable

Document = Mapping[str, Any]
Lines = Iterator[str]
_MOST_LINES = 20
CONFOUNDED = (
    "The scene goes with the class in the training clips, so no score on such footage can tell whether "
    "the model knows the actions or only the places. Record each class in the other classes' scenes too."
)


def timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def table(rows: Iterable[Sequence[object]], text_columns: Sequence[int] = (0,)) -> Lines:
    """Aligns the columns. Nothing is cut to the terminal's width, as a path or a figure might be."""
    cells = [[printable(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (cell + gaps[n] if n in text_columns else gaps[n] + cell for n, cell in enumerate(row))
        yield "  ".join(padded).rstrip()


def _width(text: str) -> int:
    """Counts a terminal's columns, of which an East Asian character takes two and an accent none."""
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text if not unicodedata.combining(c))


def listed(title: str, entries: Sequence[str]) -> Lines:
    if entries:
        yield from ("", f"{title} ({len(entries)}):", *(f"  {entry}" for entry in entries[:_MOST_LINES]))
    if len(entries) > _MOST_LINES:
        yield "  ... --json lists them all"


def reasons(title: str, entries: Sequence[Mapping[str, str]]) -> Lines:
    return listed(title, ["{video}: {reason}".format(**entry) for entry in entries])


def metrics(scores: Document) -> Lines:
    if not scores["videos"]:
        return
    interval = " to ".join(map(percent, scores["top1_interval"] or ()))
    yield f"Top-1 {percent(scores['top1'])} on {scores['videos']} clips (95% interval {interval})"
    if scores.get("cross_validated"):
        yield "These are out-of-fold scores, from cross-validation; the model was then fitted on all."
    if scores.get("confounded"):
        yield CONFOUNDED
    titles = {"top5": "Top-5", "map": "mAP", "ece": "ECE", "frame_accuracy": "Frame accuracy"}
    yield ", ".join(
        f"{title} {percent(scores[key])}" for key, title in titles.items() if scores[key] is not None
    )
    yield ""
    title, classes = "Class", list(scores["per_class"].items())
    if len(classes) > _MOST_LINES:
        scored = [(name, recall) for name, recall in classes if recall is not None]
        title, classes = "Weakest classes", sorted(scored, key=lambda pair: pair[1])[:_MOST_LINES]
    rows = [(name, scores["per_class_videos"][name], percent(recall)) for name, recall in classes]
    yield from table([(title, "Clips", "Accuracy"), *rows])
    unscored = [name for name, count in scores["per_class_videos"].items() if not count]
    yield from listed("Classes without a held-out clip, of which the scores say nothing", unscored)
    yield from reasons("Unreadable", scores["unreadable"])
    yield from reasons("Left out", scores["left_out"])


def choice(findings: Document) -> Lines:
    """Says what a probe's cross-validation chose."""
    yield f"Chosen, as it predicts held-out groups of training clips best ({findings['groups']} groups):"
    for name, kernels in findings["choice"].items():
        parts = ", ".join(
            f"{kernel} {weight:.0%}" for kernel, weight in sorted(kernels.items(), key=lambda k: -k[1])
        )
        yield f"  {sum(kernels.values()):4.0%} {name} ({parts})"
    if findings["confounded"]:
        yield "  Features that show the scene were given little weight, as it goes with the class."
    yield f"Cross-validated top-1 on the training clips: {percent(findings['cross_validated_top1'])}"


def predictions(entry: Document) -> Lines:
    ranked = ", ".join(f"{p['label']} {percent(p['probability'])}" for p in entry["predictions"])
    yield f"{entry['video']}: {ranked}" + " (unfamiliar: unlike the training footage)" * bool(
        entry.get("unfamiliar")
    )


def check(found: Document) -> Lines:
    splits = found["splits"]
    yield (f"{found['benchmark']}: " if found["benchmark"] else "") + f"{len(found['classes'])} classes"
    yield ""
    rows = [(name, *(counts.get(name, 0) for counts in splits.values())) for name in found["classes"]]
    yield from table(
        [("Class", *splits), *rows, ("All", *(sum(counts.values()) for counts in splits.values()))]
    )
    if held_out := found.get("planned_split", {}).get("val"):
        yield ""
        yield f"There is no val or test split, so training will hold out {sum(held_out.values())} clips."
    yield from listed("Missing", found["missing"])
    yield from reasons("Unreadable", found["unreadable"])
    yield from listed("On both sides of the split", [" = ".join(pair) for pair in found["duplicates"]])
    yield from listed("Repeated within a split", [" = ".join(pair) for pair in found["repeats"]])
    yield from listed("Warnings", found["warnings"])


def timeline(entry: Document) -> Lines:
    rows = [(s["start"], s["end"], s["label"], percent(s["probability"])) for s in entry["segments"]]
    rows += [(part["start"], part["end"], "(damaged)", "") for part in entry["damaged"]]
    rows += [(part["start"], part["end"], "(unfamiliar)", "") for part in entry["unfamiliar"] or ()]
    yield entry["video"] + ("" if rows else ": nothing found")
    yield from table(
        [("", timestamp(start), timestamp(end), *rest) for start, end, *rest in sorted(rows)], (3,)
    )
    if entry["unfamiliar_fraction"]:
        yield f"  {percent(entry['unfamiliar_fraction'])} of the time is unlike the training footage"


def event_metrics(scores: Document) -> Lines:
    yield from (f"{scores['videos']} recordings, {scores['hours'] * 60:.1f} minutes", "")
    yield from _event_table(scores)
    yield from reasons("Left out", scores["left_out"])
    if "fitted" in scores:
        stored = ", ".join(f"{name} {value}" for name, value in scores["thresholds"].items())
        yield from ("", f"Stored thresholds: {stored}")
        yield from ("With them, on the recordings that they were fitted to, and so flattered:", "")
        yield from _event_table(scores["fitted"])
        yield from ("", f"The model with its earlier thresholds is kept as {scores['earlier_model']}")


def _event_table(scores: Document) -> Lines:
    rows = [
        (name, m["events"], m["found"], percent(m["precision"]), percent(m["recall"]), f"{alarms:.1f}")
        for name, m in [*scores["per_class"].items(), ("All", scores)]
        for alarms in [m["false_alarms_per_hour"]]
    ]
    return table([("Class", "Events", "Found", "Precision", "Recall", "False alarms an hour"), *rows])
