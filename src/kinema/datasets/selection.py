"""Deciding which clips train and which are scored, so that no score comes from a clip that was trained on."""

import statistics
from collections.abc import Collection
from dataclasses import dataclass, field

from kinema.config.data import DataSettings
from kinema.datasets.audit import Audit, Known, audit
from kinema.datasets.sample import Dataset, Sample, held_out_split
from kinema.datasets.split import assign_folds, related
from kinema.errors import KinemaError, UsageError, some
from kinema.progress import log
from kinema.video.names import stem

_MOST_NAMED = 20


@dataclass
class Selection:
    audit: Audit
    samples: list[Sample]
    """Those in use, each with its split."""
    left_out: dict[Sample, str] = field(default_factory=dict)
    """Readable, but not to be scored; with the reason."""

    def of(self, split: str | None) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == split]

    def median_seconds(self) -> float:
        return statistics.median(map(self.audit.seconds, self.of("train")))

    def unreadable(self) -> dict[str, str]:
        return dict.fromkeys(self.audit.missing, "no such file") | self.audit.unreadable

    def leave_out(self, reasons: dict[Sample, str]) -> None:
        warn_each([f"left out of the scores: {sample.name}: {reason}" for sample, reason in reasons.items()])
        self.left_out |= reasons
        self.samples = [sample for sample in self.samples if sample not in reasons]


def warn_each(messages: list[str]) -> None:
    for message in messages[:_MOST_NAMED]:
        log.warning(message)
    if len(messages) > _MOST_NAMED:
        log.warning(f"and {len(messages) - _MOST_NAMED} more; --json and the report list them all")


def stop_if_too_many(unreadable: Collection[str], videos: int) -> None:
    if len(unreadable) > max(5, videos / 10):
        raise KinemaError(
            f"{len(unreadable)} of {videos} videos are missing or unreadable, which is over 10%: "
            f"{some(unreadable, 3)}; `kinema check` lists them all"
        )


def opened(dataset: Dataset, samples: list[Sample], known: Known | None = None) -> Selection:
    found = audit(dataset, samples, known=known)
    warn_each([f"skipped {name}: {reason}" for name, reason in found.unreadable.items()])
    if found.missing:
        log.warning(f"{len(found.missing)} listed videos are missing: {some(found.missing)}")
    return Selection(found, found.readable)


def crossing(copies: list[tuple[Sample, Sample]]) -> list[tuple[Sample, Sample]]:
    """The pairs that lie on two sides of a split, the side that is scored last."""
    rank = {None: 0, "train": 0, "val": 1, "test": 2}
    return [(a, b) if rank[a.split] < rank[b.split] else (b, a) for a, b in copies if a.split != b.split]


def for_training(
    dataset: Dataset, settings: DataSettings, seen: Collection[str] = (), known: Known | None = None
) -> Selection:
    """`seen` holds the identities of clips that the starting weights were trained on."""
    selection = opened(dataset, dataset.samples, known)
    found = selection.audit
    # Parts of a benchmark have always left the web, so there only what is present counts.
    absent = len(found.missing) if dataset.benchmark else 0
    stop_if_too_many(found.unreadable if absent else selection.unreadable(), len(dataset.samples) - absent)
    for warning in found.warnings():
        log.warning(warning)
    copies = found.copies()
    if settings.cv_fold or not held_out_split(dataset.samples):
        selection.samples = with_val(dataset, selection.samples, copies, settings)
        split_of = {sample.name: sample for sample in selection.samples}
        copies = [(split_of[a.name], split_of[b.name]) for a, b in copies]
    leaks = {
        late: f"the same footage as {early.name}"
        for early, late in crossing(copies)
        if early.split == "train"
    }
    if dataset.benchmark:
        warn_each(
            [f"kept, as the benchmark has it: {sample.name} is {reason}" for sample, reason in leaks.items()]
        )
    else:
        familiar = [s for s in selection.samples if s.split != "train" and found.identity(s) in seen]
        selection.leave_out(dict.fromkeys(familiar, "the starting model was trained on it") | leaks)
    _check_classes(dataset, selection.of("train"), settings)
    return selection


def with_val(
    dataset: Dataset, samples: list[Sample], copies: list[tuple[Sample, Sample]], settings: DataSettings
) -> list[Sample]:
    fold = (settings.cv_fold or 1) - 1
    if fold >= settings.cv_folds:
        raise UsageError(f"cv_fold = {settings.cv_fold}: there are {settings.cv_folds} folds (--cv-folds)")
    pool = [sample for sample in samples if sample.split != "test"]
    names = [stem(dataset.relative(sample.path)) + sample.span for sample in pool]  # as after `prepare`
    folds = assign_folds(pool, names, related(pool, copies), settings.cv_folds)
    pool = [s._replace(split="val" if own == fold else "train") for s, own in zip(pool, folds, strict=True)]
    return pool + [sample for sample in samples if sample.split == "test"]


def _check_classes(dataset: Dataset, training: list[Sample], settings: DataSettings) -> None:
    if not training:
        raise KinemaError(f"{dataset.root}: there is no readable video to train on")
    trained = {label for sample in training for label in sample.labels}
    if len(trained) < 2 - settings.multi_label:
        raise KinemaError(
            f"{dataset.root}: training needs at least two classes, and there is only {some(trained)}"
        )
    several = next((sample for sample in dataset.samples if len(sample.labels) > 1), None)
    if several and not settings.multi_label and dataset.benchmark != "ActivityNet":
        raise UsageError(
            f"{several.name} has several labels ({some(several.labels)}); if so meant, add --multi-label"
        )
    if untrained := [name for name in dataset.classes if name not in trained]:
        log.warning(f"no video to train on, so never to be recognised: {some(untrained)}")


def for_scoring(
    dataset: Dataset, split: str | None, trained: Collection[str], leaked: Collection[str]
) -> Selection:
    """The clips of one split, less those that the model was trained on unless `train` is asked for.

    Data without a split of its own is divided by the model's memory: what it was trained on, and the rest.
    """
    given = held_out_split(dataset.samples)
    wanted = split or given or "val"
    samples = dataset.of(wanted) if given or wanted == "test" else dataset.samples
    if not samples:
        raise KinemaError(f"{dataset.root}: there is no {wanted} split")
    selection = opened(dataset, samples)
    identity = selection.audit.identity
    own = [sample for sample in selection.samples if identity(sample) in trained]
    if own and not given:
        selection.samples = (
            own if wanted == "train" else [s for s in selection.samples if identity(s) not in trained]
        )
        if wanted != "train":
            log.info(f"{len(own)} videos are not scored, as the model was trained on them")
    if wanted != "train" and not dataset.benchmark:
        known = [s for s in selection.samples if identity(s) in trained or identity(s) in leaked]
        selection.leave_out(dict.fromkeys(known, "the model was trained on the same footage"))
    if not selection.samples:
        raise KinemaError(
            f"{dataset.root}: no readable video is left to score; --split train "
            "scores those that were trained on"
        )
    return selection
