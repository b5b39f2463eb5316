"""Deciding which clips train and which are scored, so that no score comes from training footage."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from kinema.config.data import DataSettings
from kinema.datasets.audit import Audit, Depth, Known, audit
from kinema.datasets.sample import Dataset, Sample, held_out_split
from kinema.datasets.seen import BEHIND_THE_WEIGHTS, REASONS, SeenFootage, Use
from kinema.datasets.shortcuts import shortcuts, unused
from kinema.datasets.split import with_val
from kinema.errors import KinemaError, UsageError, some
from kinema.progress import log
from kinema.sharding import ONE_PROCESS, ProcessGroup

_MOST_NAMED = 20


class NothingToScore(KinemaError):
    """The model has seen every readable clip of the split."""


@dataclass
class Selection:
    """The samples that are in use, each with its split, and those that were left out."""

    audit: Audit
    samples: list[Sample]
    left_out: dict[Sample, str] = field(default_factory=dict)
    """The samples that are readable but must not be scored, each with the reason."""

    @property
    def dataset(self) -> Dataset:
        return self.audit.dataset

    def of(self, split: str | None) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == split]

    def median_seconds(self) -> tuple[float, float]:
        """Returns the median length of all training clips, and that of the class with the shortest."""
        by_class = defaultdict(list)
        for sample in self.of("train"):
            for label in sample.labels:
                by_class[label].append(self.audit.seconds(sample))
        overall = statistics.median(map(self.audit.seconds, self.of("train")))
        return overall, min(map(statistics.median, by_class.values()), default=overall)

    def unreadable(self) -> dict[str, str]:
        return dict.fromkeys(self.audit.missing, "no such file") | self.audit.unreadable

    def leave_out(self, reasons: Mapping[Sample, str], *, warn: bool = True) -> None:
        if warn:
            warn_each([f"left out of the scores: {sample.name}: {why}" for sample, why in reasons.items()])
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


def open_samples(
    dataset: Dataset,
    samples: list[Sample],
    depth: Depth = "fingerprint",
    known: Known | None = None,
    group: ProcessGroup = ONE_PROCESS,
) -> Selection:
    """Selects the readable ones of the samples, and names the others."""
    for warning in unused(dataset):
        log.warning(warning)
    found = audit(dataset, samples, depth=depth, known=known, group=group)
    warn_each([f"skipped {name}: {reason}" for name, reason in found.unreadable.items()])
    if found.missing:
        log.warning(f"{len(found.missing)} listed videos are missing: {some(found.missing)}")
    return Selection(found, found.readable)


def official_protocol(dataset: Dataset, settings: DataSettings) -> str | None:
    """Names the benchmark's official split, unless the settings make another."""
    return None if settings.cv_fold or not held_out_split(dataset.samples) else dataset.protocol


def for_training(
    dataset: Dataset,
    settings: DataSettings,
    inherited: SeenFootage | None = None,
    group: ProcessGroup = ONE_PROCESS,
    *,
    cross_validates: bool = False,
) -> Selection:
    """Splits the data if it has no split, and leaves out of the scores what the model will have seen.

    `inherited` is the footage that the starting weights were trained on. A run that `cross_validates`
    needs no split, and trains on all of such data.
    """
    selection = open_samples(dataset, dataset.samples, group=group)
    found, protocol = selection.audit, official_protocol(dataset, settings)
    # Parts of a benchmark have always left the web, so there only what is present counts.
    absent = len(found.missing) if dataset.benchmark else 0
    stop_if_too_many(found.unreadable if absent else selection.unreadable(), len(dataset.samples) - absent)
    for warning in shortcuts(found):
        log.warning(warning)
    if settings.cv_fold or not (held_out_split(dataset.samples) or cross_validates):
        selection.samples = with_val(found, settings)
    selection.samples = [sample._replace(split=sample.split or "train") for sample in selection.samples]
    held_out = [sample for sample in selection.samples if sample.split != "train"]
    copies = found.overlaps(held_out, selection.of("train"))
    leaks = {late: f"the same footage as {early.name}" for late, early in copies.items()}
    if protocol:
        warn_each([f"kept, as the benchmark has it: {sample.name} is {why}" for sample, why in leaks.items()])
    known = (inherited or SeenFootage()).recognising(found.footage(selection.samples), protocol)
    uses = known.uses_of(found.footage(held_out), BEHIND_THE_WEIGHTS, protocol)
    selection.leave_out({sample: REASONS[use] for sample, use in uses.items()} | ({} if protocol else leaks))
    _check_classes(selection, settings)
    return selection


def _check_classes(selection: Selection, settings: DataSettings) -> None:
    dataset, training = selection.dataset, selection.of("train")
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
    dataset: Dataset,
    split: str | None,
    seen: SeenFootage,
    *,
    uses: Collection[Use] = BEHIND_THE_WEIGHTS,
    whole_recordings: bool = False,
    group: ProcessGroup = ONE_PROCESS,
) -> Selection:
    """Selects the clips of one split, less those that the model has seen, unless `train` is asked for.

    Data without a split of its own is divided into what the model was trained on, and the rest.
    With `whole_recordings`, a clip is left out if the model has seen any part of its recording.
    """
    given = held_out_split(dataset.samples)
    wanted = split or given or "val"
    samples = dataset.of(wanted) if given or wanted == "test" else dataset.samples
    if not samples:
        raise KinemaError(f"{dataset.root}: there is no {wanted} split")
    selection = open_samples(dataset, samples, "fingerprint" if seen else "index", group=group)
    found = selection.audit
    # Format 1 knows its clips only by their hashes, so those of any split help to tell their intervals.
    listed = [sample for sample in dataset.samples if sample.path in found.videos]
    seen = seen.recognising(found.footage(listed), dataset.protocol)
    scope = {s: Sample(s.path) if whole_recordings else s for s in selection.samples}
    asked = [use for use in uses if not (use == "epoch" and split == "val" and given)]
    by_scope = seen.uses_of(found.footage(scope.values()), asked, dataset.protocol)
    familiar = {sample: by_scope[scoped] for sample, scoped in scope.items() if scoped in by_scope}
    if wanted == "train":
        own = [sample for sample in selection.samples if familiar.get(sample) == "training"]
        selection.samples = own if own and not given else selection.samples
    elif "epoch" in familiar.values() and wanted == "val" and dataset.of("test"):
        log.info("The model's epoch was chosen on val, so test is scored; --split val scores val")
        return for_scoring(dataset, "test", seen, uses=uses, whole_recordings=whole_recordings, group=group)
    elif familiar:
        selection.leave_out({sample: REASONS[use] for sample, use in familiar.items()}, warn=bool(given))
        log.info(f"{len(familiar)} clips are not scored, as the model has seen their footage")
    if not selection.samples:
        reasons = " and ".join(dict.fromkeys(selection.left_out.values())) or "none can be read"
        advice = "; give other recordings, or ask for these with --split train" if selection.left_out else ""
        raise NothingToScore(f"{dataset.root}: no video is left to score, as {reasons}{advice}")
    return selection
