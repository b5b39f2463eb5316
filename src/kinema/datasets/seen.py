"""The footage that a model has seen, as it is stored with the model."""

import base64
import hashlib
import json
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from kinema.datasets.overlap import Copies, Footage, Recording
from kinema.datasets.sample import Sample
from kinema.errors import KinemaError, first_line
from kinema.video.fingerprint import pack, unpack

Use = Literal["training", "pretraining", "epoch", "thresholds"]
REASONS: dict[Use, str] = {
    "training": "the model was trained on the same footage",
    "pretraining": "the starting model was trained on it",
    "epoch": "the model's epoch was chosen on the same footage",
    "thresholds": "the model's thresholds were fitted on the same footage",
}
BEHIND_THE_WEIGHTS: tuple[Use, ...] = "training", "pretraining", "epoch"


class Seen(NamedTuple):
    footage: Footage
    use: Use
    protocol: str | None = None
    """The benchmark's official split under which it was used, if any."""


def clip_hash(digest: str, sample: Sample) -> str:
    """Returns a hash that is the same for the same interval of the same file, under any name."""
    return hashlib.sha1((digest + sample.span).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class SeenFootage:
    entries: list[Seen] = field(default_factory=list)
    clip_hashes: Mapping[str, list[str]] = field(default_factory=dict)
    """All that format 1 kept: under `trained` and `leaked`, the `clip_hash` of each clip."""

    def __bool__(self) -> bool:
        return bool(self.entries or any(self.clip_hashes.values()))

    def with_more(self, footage: Iterable[Footage], use: Use, protocol: str | None = None) -> "SeenFootage":
        entries = [*self.entries, *(Seen(clip, use, protocol) for clip in footage)]
        return SeenFootage(list(dict.fromkeys(entries)), self.clip_hashes)

    @classmethod
    def inherited(cls, parents: Iterable["SeenFootage"]) -> "SeenFootage":
        """Returns what a model has seen that starts from the weights of these."""
        entries: list[Seen] = []
        hashes: list[str] = []
        for parent in parents:
            entries += [e._replace(use="pretraining") for e in parent.entries if e.use in BEHIND_THE_WEIGHTS]
            hashes += [one for listed in parent.clip_hashes.values() for one in listed]
        return cls(list(dict.fromkeys(entries)), {"leaked": sorted(set(hashes))} if hashes else {})

    def recognising(self, clips: Mapping[Sample, Footage], protocol: str | None = None) -> "SeenFootage":
        """Adds the footage of those clips that format 1's hashes stand for, so that it can be compared.

        Format 1 names no benchmarks, so under a `protocol` only the model's own training clips count.
        """
        known = self
        kinds: list[tuple[str, Use]] = [("trained", "training"), ("leaked", "pretraining")]
        for kind, use in kinds[: 1 if protocol else 2]:
            if hashes := set(self.clip_hashes.get(kind, ())):
                found = []
                for sample, clip in clips.items():
                    recording = clip.recording
                    if clip_hash(recording.digest, Sample(sample.path)) in hashes:
                        found.append(Footage(recording, 0, recording.duration))
                    elif clip_hash(recording.digest, sample) in hashes:
                        found.append(clip)
                known = known.with_more(found, use)
        return known

    def uses_of(
        self, clips: Mapping[Sample, Footage], uses: Collection[Use], protocol: str | None = None
    ) -> dict[Sample, Use]:
        """Says, for each clip that overlaps footage which was put to one of these uses, which use that was.

        A benchmark's `protocol` stays as it is published: what a model saw under that same protocol, or
        under another benchmark's, does not count against it.
        """
        counted = [e for e in self.entries if e.use in uses and not _goes_with(e.protocol, protocol)]
        if not counted:
            return {}
        samples, footage = list(clips), list(clips.values())
        copies = Copies((clip.recording for clip in footage), (e.footage.recording for e in counted))
        return {
            samples[number]: use
            for use in reversed(REASONS)  # so that training is what gets named
            if (seen := [entry.footage for entry in counted if entry.use == use])
            for number in copies.overlaps(footage, seen)
        }

    def document(self) -> dict[str, Any]:
        """Returns the form that is stored as JSON."""
        recordings = {entry.footage.recording: None for entry in self.entries}
        rows = [(clip.recording[:2], *clip[1:], *rest) for clip, *rest in self.entries]
        prints = pack([recording.fingerprint for recording in recordings if recording.fingerprint])
        return {
            "intervals": base64.b64encode(zlib.compress(json.dumps(rows).encode())).decode(),
            "fingerprints": base64.b64encode(prints).decode(),
            "clip_hashes": dict(self.clip_hashes),
        }

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> "SeenFootage":
        if "intervals" not in document:
            return cls([], document.get("clip_hashes", {}))
        try:
            prints = {found.digest: found for found in unpack(base64.b64decode(document["fingerprints"]))}
            rows = json.loads(zlib.decompress(base64.b64decode(document["intervals"])))
            entries = [
                Seen(Footage(Recording(digest, duration, prints.get(digest)), start, end), use, protocol)
                for (digest, duration), start, end, use, protocol in rows
            ]
            return cls(entries, document["clip_hashes"])
        except (KeyError, ValueError, zlib.error) as error:
            raise KinemaError(f"the record of a model's footage is damaged ({first_line(error)})") from None


def _goes_with(seen_under: str | None, protocol: str | None) -> bool:
    if not (seen_under and protocol):
        return False
    return seen_under == protocol or seen_under.rpartition("/")[0] != protocol.rpartition("/")[0]
