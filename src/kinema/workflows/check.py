"""`kinema check`: what is in a data set, and what is wrong with it."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from kinema.annotations.events import SPLITS
from kinema.config.clip import ClipSettings
from kinema.config.data import DataSettings
from kinema.config.keywords import takes_settings
from kinema.config.settings import Settings
from kinema.datasets import Dataset, Sample, read_dataset
from kinema.datasets.audit import Audit, audit
from kinema.datasets.sample import held_out_split
from kinema.datasets.selection import Selection
from kinema.datasets.shortcuts import shortcuts, unused
from kinema.datasets.split import with_val
from kinema.errors import UsageError
from kinema.evaluation.metrics import with_reasons
from kinema.files import PathLike
from kinema.outputs import Output, output_path
from kinema.report.results import DataReport

_QUICK_PIXELS = 5e9  # about ten seconds of decoding on two cores


@takes_settings(Settings)
def check(
    data: Any,
    *,
    sheet: PathLike | None = None,
    quick: bool = False,
    overwrite: bool = False,
    **given: Any,
) -> DataReport:
    """Says what a data set holds and what is wrong with it.

    With `quick`, only the indexes of a large set are read.
    `sheet` is a page to write with clips as the model will see them under `train`'s settings.
    """
    if sheet and Path(sheet).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{sheet}: the page's name must end in .html")
    page = Output(output_path(sheet, data), "check", [data], overwrite) if sheet else None
    settings = Settings.parse(given)
    if page or not settings.model_fields_set <= DataSettings.model_fields.keys():
        from kinema.workflows.configure import run_settings  # loads torch, which data settings do not need

        settings = run_settings(given)
    dataset = read_dataset(data, settings)
    found = audit(dataset, depth="index" if quick else "every frame")
    warnings = [*unused(dataset), *shortcuts(found)]
    if quick and sum(video.pixels for video in found.videos.values()) <= _QUICK_PIXELS:
        found = audit(dataset)
    elif quick:
        warnings.append("only identical files were taken for copies; the others are found without --quick")
    duplicates, repeats = _copies(found)
    document = {
        "benchmark": dataset.benchmark,
        "classes": dataset.classes,
        "splits": _counts(dataset),
        "columns": dataset.columns,
        "missing": found.missing,
        "unreadable": with_reasons(found.unreadable),
        "duplicates": duplicates,
        "repeats": repeats,
        "unlabelled": dataset.unlabelled,
        "passed_over": dataset.passed_over,
        "empty_classes": dataset.empty_classes,
        "warnings": warnings,
    }
    if not held_out_split(dataset.samples):
        document["planned_split"] = _counts(Dataset(dataset.root, with_val(found, settings), dataset.classes))
    if page:
        _write_sheet(page, found, settings)
    return DataReport(document)


def _copies(found: Audit) -> tuple[list[list[str]], list[list[str]]]:
    """Returns the pairs of clips that show the same footage across splits, and those within a split."""
    duplicates: list[list[str]] = []
    repeats: list[list[str]] = []
    earlier: list[list[Sample]] = []
    for split in SPLITS:
        own = [sample for sample in found.readable if (sample.split or "train") == split]
        for others in earlier:
            duplicates += [[other.name, sample.name] for sample, other in found.overlaps(own, others).items()]
        repeats += [[other.name, sample.name] for sample, other in found.overlaps(own).items()]
        earlier.append(own)
    return duplicates, repeats


def _counts(dataset: Dataset) -> dict[str, dict[str, int]]:
    """Counts the clips by split and class. Data without a split of its own is all under train."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in dataset.samples:
        counts[sample.split or "train"].update(sample.labels)
    return {
        split: {name: counts[split][name] for name in dataset.classes if counts[split][name]}
        for split in SPLITS
        if split in counts
    }


def _write_sheet(page: Output, found: Audit, settings: Settings) -> None:
    from kinema.report.sheet import write_sheet
    from kinema.runtime import Runtime
    from kinema.workflows.decide import LongClips, decide

    samples = [sample._replace(split="train") for sample in found.readable if sample.split in (None, "train")]
    samples = samples or [sample._replace(split="train") for sample in found.readable]
    if samples:
        runtime = Runtime.choose(settings)
        settings = decide(
            settings.replace(keep="last", compile="off"), Selection(found, samples), runtime, LongClips()
        ).settings
    with page.writing() as path:
        write_sheet(
            path,
            found.dataset,
            samples,
            ClipSettings.part_of(settings),
            None if settings.probe else settings.augment,
        )
