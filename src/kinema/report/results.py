"""What the Python functions return: the commands' JSON documents, with typed attributes and readable text."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from kinema.progress import percent, printable
from kinema.report import text

Reasons = list[dict[str, str]]
"""Each entry has a `video` and a `reason`."""


class Result(dict[str, Any]):
    """A dict whose keys are also attributes, and which prints as the command does."""

    if not TYPE_CHECKING:  # so that a type checker knows only the attributes that are declared

        def __getattr__(self, name: str) -> Any:
            if name in self:
                return self[name]
            raise AttributeError(f"{type(self).__name__} has no {name!r}")

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *self]

    def __repr__(self) -> str:
        return printable("\n".join(self.lines())) or super().__repr__()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def lines(self) -> text.Lines:
        return iter(())


class Metrics(Result):
    """A model's scores on labelled clips. Fractions run from 0 to 1, and what does not apply is None."""

    videos: int
    top1: float | None
    top1_interval: list[float] | None
    top5: float | None
    map: float | None
    ece: float | None
    frame_accuracy: float | None
    per_class: dict[str, float | None]
    per_class_precision: dict[str, float | None]
    per_class_videos: dict[str, int]
    cross_validated: bool
    unreadable: Reasons
    left_out: Reasons

    def lines(self) -> text.Lines:
        return text.metrics(self)


class EventMetrics(Result):
    """How well events were found in whole recordings. The last four are there if thresholds were fitted."""

    videos: int
    hours: float
    events: int
    found: int
    precision: float | None
    recall: float | None
    false_alarms_per_hour: float
    per_class: dict[str, dict[str, Any]]
    left_out: Reasons
    thresholds: dict[str, float]
    fitted: dict[str, Any]
    earlier_model: str

    def lines(self) -> text.Lines:
        return text.event_metrics(self)


class DataReport(Result):
    """What a data set holds, and what is wrong with it."""

    benchmark: str | None
    classes: list[str]
    splits: dict[str, dict[str, int]]
    columns: dict[str, str | None]
    missing: list[str]
    unreadable: Reasons
    duplicates: list[list[str]]
    repeats: list[list[str]]
    unlabelled: list[str]
    passed_over: list[str]
    empty_classes: list[str]
    warnings: list[str]

    def lines(self) -> text.Lines:
        return text.check(self)


class Comparison(Result):
    """A row for each arm of a comparison, or else only the estimate of its time."""

    data: str
    measure: str
    seeds: int
    folds: int | None
    arms: list[dict[str, Any]]
    estimated_seconds: float

    def lines(self) -> text.Lines:
        from kinema.report import comparison

        if "arms" in self:
            yield from text.table(comparison.table(self), text_columns=(0, 5))
            yield from ("", comparison.reading(self))


class Explained(Result):
    """The page that `explain` wrote, with the video's predictions and the times of the view that it shows."""

    video: str
    label: str
    predictions: list[dict[str, Any]]
    page: str
    view: dict[str, float]

    def lines(self) -> text.Lines:
        yield from text.predictions(self)
        yield f"The page is {self.page}"


class Exported(Result):
    """An exported file, and how far its outputs are from PyTorch's. The last three are there for int8."""

    file: str
    bytes: int
    difference: float
    videos: int
    agreement: float
    top1_before: float | None
    top1_after: float | None

    def lines(self) -> text.Lines:
        yield f"{self.file}: {self.bytes / 1e6:.1f} MB"
        yield f"In float32 it is within {self.difference:.0e} of PyTorch on fresh input"
        if "videos" in self:
            yield f"In int8 it gives float32's label on {percent(self.agreement)} of {self.videos} clips"
        if self.get("top1_after") is not None:
            before, after = percent(self.top1_before), percent(self.top1_after)
            yield f"Top-1 on {self.videos} held-out clips: {before} in float32, {after} in int8"


class Prepared(Result):
    """A prepared copy of a data set."""

    out: str
    videos: int
    made: int
    estimated_bytes: int
    bytes: int
    unreadable: Reasons

    def lines(self) -> text.Lines:
        yield f"{self.out}: {self.videos} videos, {self.bytes / 1e6:,.1f} MB"
        yield from text.reasons("Unreadable", self.unreadable)
