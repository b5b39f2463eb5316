"""Opening a data set's videos: which are missing or unreadable, and which are the same footage."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field

from kinema import machine
from kinema.datasets.sample import Dataset, Sample
from kinema.errors import UnreadableVideo, some
from kinema.progress import track
from kinema.video import Video
from kinema.video.copies import Facts, find_copies

Known = Mapping[str, Facts]
"""What an earlier audit found, by relative path."""


@dataclass
class Audit:
    dataset: Dataset
    facts: dict[str, Facts] = field(default_factory=dict)
    readable: list[Sample] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)
    """Reasons, by the sample's name."""

    def identity(self, sample: Sample) -> str:
        """The same for the same footage, under any name and in any data set."""
        return hashlib.sha1((self.facts[sample.path].digest + sample.span).encode()).hexdigest()[:12]

    def seconds(self, sample: Sample) -> float:
        duration = self.facts[sample.path].duration
        return min(sample.end or duration, duration) - (sample.start or 0)

    def copies(self) -> list[tuple[Sample, Sample]]:
        """Pairs of samples that show the same footage: overlapping spans of one video or of its copies."""
        by_path = defaultdict(list)
        for sample in self.readable:
            by_path[sample.path].append(sample)
        pairs = []
        for paths in find_copies({path: self.facts[path] for path in by_path}):
            spans = sorted((sample for path in paths for sample in by_path[path]), key=lambda s: s.start or 0)
            reaching: dict[str | None, Sample] = {}  # in each split, the span that ends last so far
            for sample in spans:
                start = sample.start or 0
                pairs += [
                    (earlier, sample) for earlier in reaching.values() if self._end(earlier) > start + 1e-6
                ]
                if sample.split not in reaching or self._end(sample) > self._end(reaching[sample.split]):
                    reaching[sample.split] = sample
        return pairs

    def _end(self, sample: Sample) -> float:
        return (sample.start or 0) + self.seconds(sample)

    def warnings(self) -> Iterator[str]:
        """Ways in which a model could score well on this data without learning the actions."""
        if self.dataset.unlabelled:
            yield (
                f"{len(self.dataset.unlabelled)} videos have no class and are not used: "
                f"{some(self.dataset.unlabelled, 3)}"
            )
        facts = self.facts
        traits: dict[str, Callable[[Sample], Hashable]] = {
            "resolution": lambda s: "{1}x{0}".format(*facts[s.path].size),
            "source": lambda s: f"{facts[s.path].codec} at {facts[s.path].fps:.0f} frames a second",
            "source, the group or recording": lambda s: s.group or s.path,
        }
        for trait, value_of in traits.items():
            if tied := list(_tied_classes(self.readable, value_of)):
                yield (
                    f"a class is tied to one {trait}, which a model can learn in place of "
                    f"the action: {some(tied, 3)}"
                )
        sides = defaultdict(set)
        for sample in self.dataset.samples:
            sides[sample.group or (sample.span and sample.path)].add(sample.split == "train")
        if shared := [group for group, found in sides.items() if group and len(found) > 1]:
            yield (
                "groups or recordings lie on both sides of the split, which flatters "
                f"scores: {some(shared, 3)}"
            )


def _tied_classes(samples: list[Sample], value_of: Callable[[Sample], Hashable]) -> Iterator[str]:
    """Classes that nearly always have a value which the other classes nearly never have."""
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


def audit(
    dataset: Dataset,
    samples: list[Sample] | None = None,
    *,
    thorough: bool = False,
    known: Known | None = None,
) -> Audit:
    """Reads each video's index; with `thorough`, decodes every frame too.

    A `known` video that has gone bad since keeps its place, so that a run can be resumed past it.
    """
    samples = dataset.samples if samples is None else samples
    result = Audit(dataset)
    present: list[str] = []
    for path in dict.fromkeys(sample.path for sample in samples):
        (present if os.path.exists(path) else result.missing).append(path)

    def probe(path: str) -> Facts | str:
        try:
            video = Video(path)
            if thorough:
                for _ in video.stream(range(len(video)), (16, 16)):
                    pass
            return Facts.of(video)
        except UnreadableVideo as error:
            return (known or {}).get(dataset.relative(path), error.reason)

    probes = track(machine.parallel_map(probe, present, machine.cores()), "Checking videos", len(present))
    outcomes = dict(zip(present, probes, strict=True))
    for sample in samples:
        outcome = outcomes.get(sample.path)
        if isinstance(outcome, str):
            result.unreadable[sample.name] = outcome
        elif outcome and (sample.start or 0) >= outcome.duration:
            result.unreadable[sample.name] = (
                f"the span starts after the video's end at {outcome.duration:.2f} s"
            )
        elif outcome:
            result.facts[sample.path] = outcome
            result.readable.append(sample)
    return result
