"""How long a run will take, from timing a few of its steps."""

import time

import torch

from kinema.config import recipes
from kinema.config.clip import parse_views
from kinema.config.resolved import InitSettings, StepSettings
from kinema.config.settings import Settings
from kinema.datasets import Dataset
from kinema.datasets.sample import held_out_split
from kinema.runtime import Runtime
from kinema.training.batches import Batch
from kinema.training.start import starting_model
from kinema.training.step import TrainStep
from kinema.workflows.probe import feature_store

_SCORING_COST = 0.35  # of a training step's, for one clip


def estimate_seconds(settings: Settings, dataset: Dataset) -> float:
    """Returns the seconds of arithmetic. Decoding large videos comes on top."""
    if settings.probe:
        runtime = Runtime.choose(settings)
        with runtime.active():
            _, store = feature_store(settings, runtime, weights=False)
            return len(dataset.samples) * store.seconds_a_clip() / settings.devices
    held_out = held_out_split(dataset.samples)
    scored = (
        len(dataset.of(held_out))
        if held_out and not settings.cv_fold
        else len(dataset.samples) // settings.cv_folds
    )
    training = max(
        1, len(dataset.of("train")) if held_out and not settings.cv_fold else len(dataset.samples) - scored
    )
    epochs = recipes.epochs_for(settings, training)
    clips, crops = parse_views(settings.views)
    work = epochs * training * settings.augment.repeats + _SCORING_COST * scored * (
        epochs / settings.validate_every + clips * crops
    )
    return work * _seconds_a_clip(settings, dataset.classes) / settings.devices


def _seconds_a_clip(settings: Settings, classes: list[str]) -> float:
    runtime = Runtime.choose(settings)
    count = min(settings.batch_size, 4 if runtime.device.type == "cpu" else 8)
    settings = settings.replace(batch_size=count, augment={"repeats": 1}, compile="off")
    with runtime.training():
        model = starting_model(InitSettings.of(settings), classes, weights=False)
        train_step = TrainStep(model, StepSettings.of(settings), runtime)
        shape = count, settings.frames * settings.segment, settings.size, settings.size, 3
        clips = torch.randint(256, shape, dtype=torch.uint8, device=runtime.device).permute(0, 1, 4, 2, 3)
        targets = torch.ones(count, len(classes), device=runtime.device) / len(classes)
        batch = Batch(clips, targets, targets.sum(1), slice(0, count), {})
        for step in range(2):  # the first sets kernels up
            started = time.perf_counter()
            train_step(batch, step, 0.0).tolist()
    return (time.perf_counter() - started) / count
