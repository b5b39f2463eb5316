"""`kinema check`: what is in a data set, and what is wrong with it."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from kinema.config import recipes
from kinema.config.settings import Settings
from kinema.datasets import Dataset, read_dataset
from kinema.datasets.audit import Audit, audit
from kinema.datasets.sample import SPLITS, held_out_split
from kinema.datasets.selection import Selection, crossing, with_val
from kinema.files import PathLike


def check(
    data: PathLike, *, sheet: PathLike | None = None, quick: bool = False, **given: Any
) -> dict[str, Any]:
    """The command's JSON document. `quick` reads only each video's index, as `train` does.

    `sheet` is a page to write with clips as the model will see them; `given` are `train`'s settings.
    """
    settings = recipes.resolve(given)
    dataset = read_dataset(data, settings)
    found = audit(dataset, thorough=not quick)
    copies = found.copies()
    is_split = held_out_split(dataset.samples) is not None
    document = {
        "benchmark": dataset.benchmark,
        "classes": dataset.classes,
        "splits": _counts(dataset),
        "missing": found.missing,
        "unreadable": [{"video": name, "reason": reason} for name, reason in found.unreadable.items()],
        "duplicates": [[one.name, other.name] for one, other in (crossing(copies) if is_split else [])],
        "repeats": [[one.name, other.name] for one, other in copies if one.split == other.split],
        "unlabelled": dataset.unlabelled,
        "warnings": list(found.warnings()),
    }
    if not is_split:
        planned = with_val(dataset, found.readable, copies, settings)
        document["planned_split"] = _counts(Dataset(dataset.root, planned, dataset.classes))
    if sheet:
        _write_sheet(Path(sheet), found, settings)
    return document


def _counts(dataset: Dataset) -> dict[str, dict[str, int]]:
    """By split and class. Data without a split of its own is all under train."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for sample in dataset.samples:
        counts[sample.split or "train"].update(sample.labels)
    return {
        split: {name: counts[split][name] for name in dataset.classes if counts[split][name]}
        for split in SPLITS
        if split in counts
    }


def _write_sheet(path: Path, found: Audit, settings: Settings) -> None:
    from kinema.report.sheet import write_sheet  # these load torch, which checking alone does not need
    from kinema.runtime import Runtime
    from kinema.workflows.decide import completed

    samples = [sample._replace(split="train") for sample in found.readable if sample.split in (None, "train")]
    samples = samples or [sample._replace(split="train") for sample in found.readable]
    if samples:
        settings = completed(settings, Selection(found, samples), Runtime.choose(settings))
    write_sheet(path, found.dataset, samples, settings)
