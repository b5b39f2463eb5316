"""The stages of a training run that need no folder: batches, validation and the model's metadata."""

import os
from collections.abc import Callable

import numpy as np

from kinema import machine
from kinema.config.clip import ClipSettings
from kinema.config.settings import Settings
from kinema.datasets.sample import held_out_split
from kinema.datasets.seen import SeenFootage
from kinema.datasets.selection import Selection
from kinema.errors import UsageError
from kinema.evaluation.scoring import score
from kinema.inference.predictor import Predictor
from kinema.preprocess.frame_cache import FrameCache
from kinema.preprocess.reader import ClipReader
from kinema.progress import log
from kinema.runs.metadata import ModelMetadata
from kinema.runtime import Runtime
from kinema.training.batches import TrainingBatches
from kinema.training.state import EpochMetrics
from kinema.workflows.decide import pieces_of


def frame_cache() -> FrameCache:
    """Returns a cache that may take this process's part of a quarter of the free memory."""
    return FrameCache(machine.memory() // 4 // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def model_metadata(
    settings: Settings, selection: Selection, seen: SeenFootage, covers_long_clips: bool
) -> ModelMetadata:
    return ModelMetadata(
        clip=ClipSettings.part_of(settings),
        classes=selection.dataset.classes,
        temperature=settings.temperature,
        multi_label=settings.multi_label,
        background=settings.background,
        covers_long_clips=covers_long_clips,
        fold=settings.fold,
        fps=settings.fps,
        footage=seen.document(),
    )


def training_batches(
    selection: Selection, reader: ClipReader, settings: Settings, runtime: Runtime, repeats_long_clips: bool
) -> TrainingBatches:
    pieces = pieces_of(selection, settings) if repeats_long_clips else None
    return TrainingBatches(
        selection.of("train"), selection.dataset.classes, reader, settings, runtime, pieces
    )


def scored_splits(selection: Selection, settings: Settings) -> tuple[str | None, str | None]:
    """Returns the split that is watched after each epoch, and the one that gives the headline figures."""
    watched = held_out_split(selection.samples)
    if watched is None:
        log.warning("no video can be held out, so there will be no scores")
    if settings.keep == "last":
        return watched, watched
    if not (selection.of("val") and selection.of("test")):
        raise UsageError(
            "keep = best chooses an epoch on val and scores it on test, so the data needs both splits"
        )
    return "val", "test"


def validation(
    predictor: Predictor, selection: Selection, split: str | None, runtime: Runtime
) -> Callable[[], EpochMetrics]:
    """Returns the function that scores a split after an epoch. It takes one view, to keep epochs short."""

    def validate() -> EpochMetrics:
        scores = score(predictor, selection.of(split), "1x1", runtime)
        summary = scores.summary()
        likelihood = np.where(
            scores.labels, scores.probabilities, 1 - scores.probabilities if scores.multi_label else 1
        )
        loss = float(-np.log(likelihood.clip(1e-12)).sum(1).mean()) if scores.videos else None
        return {name: summary[name] for name in ("top1", "top5", "map", "ece", "frame_accuracy")} | {
            "loss": loss
        }

    return validate
