"""Fitting a probe: features from the cache, groups from the footage, a head by cross-validation."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from kinema.acceleration import optimize
from kinema.acceleration.engine import TorchEngine, outputs_of
from kinema.config.clip import ClipSettings
from kinema.config.probe import ProbeLayout
from kinema.config.settings import Settings
from kinema.datasets import Sample
from kinema.datasets.scenes import by_scene, scene_goes_with_class
from kinema.datasets.seen import SeenFootage
from kinema.datasets.selection import Selection, stop_if_too_many, warn_each
from kinema.datasets.split import folds_of, related_in
from kinema.errors import KinemaError, UnreadableVideo
from kinema.evaluation import out_of_fold as stored_folds
from kinema.evaluation.metrics import Scores
from kinema.evaluation.scoring import label_table
from kinema.inference.engine import Outputs
from kinema.inference.familiarity import prototypes_of
from kinema.inference.predictor import Predictor, VideoOutput, plan_clips
from kinema.models import load_pretrained, stored_spec
from kinema.models.base import VideoModel
from kinema.models.probe import Extractors, KernelInfo, Probe, new_head
from kinema.models.weights import WithoutRandomStart
from kinema.preprocess.reader import ClipReader, Source
from kinema.progress import log
from kinema.report import text
from kinema.runs.metadata import ModelMetadata
from kinema.runtime import Runtime, randomness
from kinema.training.cross_validation import out_of_fold
from kinema.training.features import Clip, Extracted, FeatureStore
from kinema.training.probing import Choice, Examples, fit_head, group_numbers
from kinema.video.memory import MemoryVideo
from kinema.workflows.decide import Plan
from kinema.workflows.probe_settings import extractors_of
from kinema.workflows.stages import model_metadata

_DISTRUST_OF_SCENES = 0.02


class FittedProbe(NamedTuple):
    model: Probe
    predictor: Predictor
    cross_validated: Scores
    """The training clips' scores, each from a head that was chosen and fitted without its group."""
    findings: dict[str, Any]
    """What was chosen and found, as the scores' JSON holds it."""


def feature_store(
    settings: Settings, runtime: Runtime, *, weights: bool = True
) -> tuple[Extractors, FeatureStore]:
    """Builds the run's extractors, and the store of their features."""
    with randomness.reserved(), WithoutRandomStart():
        extractors = Extractors(extractors_of(settings))
    revisions: dict[ClipSettings | None, str] = {None: ""}
    for source, encoder in zip(extractors.sources, extractors.encoders, strict=True):
        assert isinstance(encoder, VideoModel)
        if weights:
            load_pretrained(encoder, stored_spec(source.model, source.architecture))
        # A folder's weights can change under the same name, so they stand for themselves.
        pretrained = (tensor for key, tensor in encoder.named_parameters() if encoder.is_pretrained(key))
        revisions[source] = repr([tensor.flatten()[:4].tolist() for tensor in pretrained])
    own = [revisions[one.encoder] for one in extractors.extractors]
    return extractors, FeatureStore(
        optimize(extractors.eval().to(runtime.device)), own, ClipSettings.part_of(settings), runtime
    )


def fit_probe(plan: Plan, selection: Selection, extractors: Extractors, store: FeatureStore) -> FittedProbe:
    """Fits the head on the training split, and cross-validates the whole procedure there."""
    settings, classes, started = plan.settings, selection.dataset.classes, time.perf_counter()
    samples, owners, extracted, unreadable = _training_features(
        selection, store, len(selection.of(plan.headline))
    )
    labels = label_table(samples, classes)
    colours = np.stack([extracted[first].scene for first in np.searchsorted(owners, np.arange(len(samples)))])
    sets = related_in(selection.audit, samples)
    if not all(sample.group for sample in samples):
        sets = by_scene(sets, colours, labels)
    confounded, groups = scene_goes_with_class(colours, labels), group_numbers(sets, len(samples))[owners]

    widths = tuple(part.shape[1] for part in extracted[0].features)
    features = np.empty((len(extracted), len(extracted[0].features[0]), sum(widths)), np.float16)
    for row in reversed(range(len(features))):
        features[row] = np.concatenate(extracted.pop().features, 1)
    tensors = [torch.from_numpy(array) for array in (features, labels[owners], groups)]
    examples = Examples(tensors[0], tensors[1], tensors[2], torch.arange(len(owners)), settings.multi_label)
    layout = ProbeLayout(extractors=extractors.extractors, widths=widths, landmarks=1, recipe=settings.recipe)
    head, kernels = new_head(layout, len(classes))
    priors = torch.tensor(
        [k.prior * (_DISTRUST_OF_SCENES if confounded and k.sees_scene else 1) for k in kernels]
    )

    log.info(f"Cross-validating over {len(sets)} groups of the {len(samples)} training clips")
    folds = np.array(folds_of(selection.audit, samples, settings.cv_folds, sets))
    by_piece = out_of_fold(head, examples, folds[owners], priors, settings.seed)
    probabilities = np.add.reduceat(by_piece, np.searchsorted(owners, np.arange(len(samples))))
    probabilities /= np.bincount(owners)[:, None]
    scored = np.flatnonzero(np.isfinite(probabilities).all(1))
    names = [samples[row].name for row in scored]
    scores = Scores(
        classes, names, probabilities[scored], labels[scored], settings.multi_label, None, unreadable
    )
    scores.cross_validated = True
    choice = fit_head(head, examples, priors, settings.seed)

    means = features[:, :, : widths[0]].mean(1, dtype=np.float32)
    found: dict[str, Any] = {
        "probe": layout.model_copy(update={"landmarks": len(head.coefficients)}),
        "prototypes": prototypes_of(means, groups, _embedding_of_noise(store)),
    }
    if plan.headline is None:
        found["out_of_fold"] = stored_folds.pack(
            selection, [samples[row] for row in scored], scores.probabilities
        )
    metadata = model_metadata(plan, selection, SeenFootage()).model_copy(update=found)
    model, seconds = Probe(extractors, head), time.perf_counter() - started
    findings = {
        "choice": _described(choice, kernels),
        "groups": len(sets),
        "cross_validated_top1": scores.summary()["top1"],
        "confounded": confounded,
        "suspect_labels": scores.suspect_labels(),
        "train_seconds": seconds,
        "clips_per_second": len(samples) / seconds,
        "data_wait_seconds": store.waited,
    }
    log.info("\n".join(text.choice(findings)))
    return FittedProbe(model, _CachedPredictor(model, metadata, store), scores, findings)


def _clips_of(source: Source, reader: ClipReader) -> list[Clip]:
    video, planned = plan_clips(reader, source, covers=True)
    return [Clip.of(source, video, frames) for frames in planned]


def _training_features(
    selection: Selection, store: FeatureStore, held_out: int
) -> tuple[list[Sample], np.ndarray, list[Extracted], dict[str, str]]:
    """Returns the readable samples, the sample of each clip, the clips' features, and the failures."""
    clips, unreadable = {}, {}
    for sample in selection.of("train"):
        try:
            pieces = _clips_of(sample, store.reader)
        except UnreadableVideo as error:
            unreadable[sample.name] = error.reason
            continue
        count = min(len(pieces), 2 * math.isqrt(len(pieces)))  # much of a long clip is alike
        clips[sample] = [pieces[int((number + 0.5) * len(pieces) / count)] for number in range(count)]
    found = iter(store.get([clip for own in clips.values() for clip in own], held_out / max(1, len(clips))))
    samples: list[Sample] = []
    owners, extracted = [], []
    for sample, own in clips.items():
        outcomes = [next(found) for _ in own]
        if readable := [outcome for outcome in outcomes if isinstance(outcome, Extracted)]:
            owners += [len(samples)] * len(readable)
            extracted += readable
            samples.append(sample)
        else:
            unreadable[sample.name] = str(outcomes[0])
    warn_each([f"skipped {name}: {reason}" for name, reason in unreadable.items()])
    stop_if_too_many(unreadable, len(selection.of("train")))
    if not samples:
        raise KinemaError(f"{selection.dataset.root}: there is no readable video to train on")
    return samples, np.array(owners), extracted, unreadable


def _embedding_of_noise(store: FeatureStore) -> np.ndarray:
    frames = store.reader.settings.frames
    video = MemoryVideo(np.random.default_rng(0).integers(256, size=(frames, 32, 32, 3), dtype=np.uint8), 30)
    (found,) = store.get_own([Clip(video, list(range(frames)), f"noise {frames}")])
    assert isinstance(found, Extracted)
    return found.features[0].mean(0, dtype=np.float32)


def _described(choice: Choice, kernels: list[KernelInfo]) -> dict[str, dict[str, float]]:
    """Returns the weight of each kernel, by extractor."""
    weights: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for kernel, weight in zip(kernels, choice.weights.tolist(), strict=True):
        weights[kernel.extractor][kernel.kernel] += weight
    return {
        name: {kernel: round(weight, 3) for kernel, weight in own.items()} for name, own in weights.items()
    }


class _CachedPredictor(Predictor):
    """Gives a probe's answers from cached features, so that scoring a second run takes no time either."""

    def __init__(self, model: Probe, metadata: ModelMetadata, store: FeatureStore) -> None:
        super().__init__(TorchEngine(model, metadata, store.runtime), metadata)
        self._model, self._store = model, store

    def outputs(
        self, sources: Iterable[Source], views: str | None = None
    ) -> Iterator[VideoOutput | UnreadableVideo]:
        sources = iter(sources)
        while some := list(islice(sources, 2 * self._store.batch_size)):
            yield from self._outputs(some)

    def _outputs(self, sources: list[Source]) -> Iterator[VideoOutput | UnreadableVideo]:
        planned: list[list[Clip] | UnreadableVideo] = []
        for source in sources:
            try:
                planned.append(_clips_of(source, self.reader))
            except UnreadableVideo as error:
                planned.append(error)
        found = iter(self._store.get_own([clip for own in planned if isinstance(own, list) for clip in own]))
        for own in planned:
            if isinstance(own, UnreadableVideo):
                yield own
                continue
            outcomes = [next(found) for _ in own]
            if failure := next((outcome for outcome in outcomes if isinstance(outcome, str)), None):
                yield UnreadableVideo(own[0].source.path, failure)
                continue
            features = np.stack(
                [np.concatenate(one.features, 1) for one in outcomes if isinstance(one, Extracted)]
            )
            vectors = self._store.runtime.to_device(torch.from_numpy(features).float())
            parts = (
                part.cpu().numpy()
                for part in outputs_of(self._model, vectors, 1.0, self.metadata.multi_label)
            )
            yield self.merge([Outputs(*row) for row in zip(*parts, strict=True)], 1, covers=True)
