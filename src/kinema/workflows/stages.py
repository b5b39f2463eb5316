"""Building what a run trains with: the model, its batches, its step and its validation."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from torch import nn

from kinema import machine
from kinema.acceleration.engine import TorchEngine
from kinema.datasets import Sample
from kinema.datasets.seen import SeenFootage
from kinema.datasets.selection import Selection
from kinema.evaluation.scoring import score
from kinema.inference.predictor import Predictor
from kinema.models.base import VideoModel
from kinema.preprocess.frame_cache import FrameCache
from kinema.runs.metadata import ModelMetadata
from kinema.runtime import Runtime
from kinema.training.batches import TrainingBatches
from kinema.training.start import starting_model
from kinema.training.state import EpochMetrics
from kinema.training.step import TrainStep
from kinema.workflows.decide import Plan
from kinema.workflows.held_out import reader_for
from kinema.workflows.training_data import seen_in_training

OUT_OF_MEMORY = (
    "go on with --resume and a higher --accumulate or --checkpointing; "
    "or start again with --overwrite and a lower --batch-size, --frames or --size"
)


class Parts(NamedTuple):
    model: VideoModel
    batches: TrainingBatches
    train_step: TrainStep
    predictor: Predictor
    validate: Callable[[], EpochMetrics]


def frame_cache() -> FrameCache:
    """Returns a cache that may take this process's part of a quarter of the free memory."""
    return FrameCache(machine.memory() // 4 // machine.local_processes())


def assemble(
    plan: Plan,
    selection: Selection,
    inherited: SeenFootage,
    runtime: Runtime,
    cache: FrameCache,
    *,
    module: nn.Module | None = None,
    weights: bool = True,
) -> Parts:
    """Builds the parts. Without `weights` none are fetched, as when a saved state will replace them."""
    classes = selection.dataset.classes
    model = starting_model(plan.init, classes, weights=weights, module=module)
    metadata = model_metadata(plan, selection, inherited)
    reader = reader_for(selection.dataset, metadata.clip, cache)
    batches = TrainingBatches(selection.of("train"), classes, reader, plan.batches, runtime, plan.pieces)
    train_step = TrainStep(model, plan.step, runtime)
    predictor = Predictor(TorchEngine(model, metadata, runtime), metadata, reader)
    return Parts(
        model,
        batches,
        train_step,
        predictor,
        partial(_validate, predictor, selection.of(plan.watched), runtime),
    )


def model_metadata(plan: Plan, selection: Selection, inherited: SeenFootage) -> ModelMetadata:
    settings = plan.settings
    return ModelMetadata(
        clip=plan.init.clip,
        classes=selection.dataset.classes,
        temperature=settings.temperature,
        multi_label=settings.multi_label,
        background=settings.background,
        covers_long_clips=plan.long_clips.covers_long_clips,
        fold=settings.fold,
        fps=settings.fps,
        footage=seen_in_training(selection, settings, inherited).document(),
    )


def _validate(predictor: Predictor, samples: list[Sample], runtime: Runtime) -> EpochMetrics:
    """Scores on one view, to keep epochs short."""
    scores = score(predictor, samples, "1x1", runtime)
    summary = scores.summary()
    likelihood = np.where(
        scores.labels, scores.probabilities, 1 - scores.probabilities if scores.multi_label else 1
    )
    loss = float(-np.log(likelihood.clip(1e-12)).sum(1).mean()) if scores.videos else None
    return {name: summary[name] for name in ("top1", "top5", "map", "ece", "frame_accuracy")} | {"loss": loss}
