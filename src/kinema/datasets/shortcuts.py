"""Warnings about a data set: what was not used, and how a model could score well without learning."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator

from kinema.datasets.audit import Audit
from kinema.datasets.sample import Dataset, Sample
from kinema.errors import some


def unused(dataset: Dataset) -> Iterator[str]:
    """Yields a sentence for each kind of thing in the data that no sample comes from."""
    if videos := dataset.unlabelled:
        yield f"{len(videos)} videos have no class and are not used: {some(videos, 3)}"
    if files := dataset.passed_over:
        yield f"{len(files)} files are no videos and were passed over: {some(files, 3)}"
    if dataset.empty_classes:
        yield f"these class folders hold no video: {some(dataset.empty_classes, 20)}"


def shortcuts(audit: Audit) -> Iterator[str]:
    """Yields a sentence for each way in which a model could score well here without learning the actions."""
    videos = audit.videos
    traits: dict[str, Callable[[Sample], Hashable]] = {
        "resolution": lambda s: "{1}x{0}".format(*videos[s.path].size),
        "source": lambda s: f"{videos[s.path].codec} at {videos[s.path].fps:.0f} frames a second",
        "source, the group or recording": lambda s: s.group or s.path,
    }
    for trait, value_of in traits.items():
        if tied := list(_tied_classes(audit.readable, value_of)):
            yield (
                f"a class is tied to one {trait}, which a model can learn in place of "
                f"the action: {some(tied, 3)}"
            )
    sides = defaultdict(set)
    for sample in audit.dataset.samples:
        sides[sample.group or (sample.span and sample.path)].add(sample.split == "train")
    if shared := [group for group, found in sides.items() if group and len(found) > 1]:
        yield (
            "groups or recordings lie on both sides of the data's own split, so the scores say nothing of "
            f"new ones: {some(shared, 3)}"
        )


def _tied_classes(samples: list[Sample], value_of: Callable[[Sample], Hashable]) -> Iterator[str]:
    """Yields the classes that nearly always have a value which the other classes nearly never have."""
    overall = Counter(map(value_of, samples))
    by_class: dict[str, Counter[Hashable]] = defaultdict(Counter)
    for sample in samples:
        for label in sample.labels:
            by_class[label][value_of(sample)] += 1
    for label, values in by_class.items():
        ((value, count),) = values.most_common(1)
        others = len(samples) - values.total()
        if (
            count >= max(3, 0.9 * values.total())
            and others
            and overall[value] - count <= min(0.1 * others, count / 4)
        ):
            yield f"{label} ({value})"
