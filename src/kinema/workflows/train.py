"""`kinema train`: data, model, loop, scores and the run folder, in that order."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import numpy as np

from kinema import allocator, machine
from kinema.acceleration.engine import torch_engine
from kinema.config.clip import ClipSettings
from kinema.config.machine import MachineSettings
from kinema.config.settings import Settings
from kinema.datasets import read_dataset
from kinema.datasets.sample import held_out_split
from kinema.datasets.selection import Selection, for_training
from kinema.errors import KinemaError, UsageError
from kinema.files import PathLike, read_json, write_json
from kinema.inference.scoring import Scorer
from kinema.preprocess.reader import ClipReader, FrameCache
from kinema.progress import log
from kinema.report.logs import epoch_logger
from kinema.report.run import write_report
from kinema.runs.folder import RunFolder
from kinema.runs.metadata import ModelMetadata
from kinema.runs.tensors import write_tensors
from kinema.runtime import Runtime
from kinema.training.batches import TrainingBatches
from kinema.training.loop import Loop, Record
from kinema.training.start import starting_model
from kinema.training.step import TrainStep
from kinema.workflows import processes
from kinema.workflows.configure import parent_metadata, resumed_settings, run_settings
from kinema.workflows.decide import completed
from kinema.workflows.recognizer import Recognizer, load, scores_of

_OUT_OF_MEMORY = "raise --accumulate, add --checkpointing, or lower --batch-size, --frames or --size"


def train(data: PathLike, out: PathLike, *, resume: bool = False, **settings: Any) -> Recognizer:
    """Trains on `data`, writes the run folder `out`, and returns its recognizer.

    `settings` are the command's, by name: `epochs=10`, `ghost={"probability": 0.5}`.
    """
    run_training(data, out, settings, resume=resume)
    allocator.return_freed_memory()
    return load(
        out, **{name: value for name, value in settings.items() if name in MachineSettings.model_fields}
    )


def run_training(
    data: PathLike,
    out: PathLike,
    given: dict[str, Any],
    *,
    resume: bool = False,
    cache: FrameCache | None = None,
) -> dict[str, Any]:
    """The same, returning the scores."""
    run = RunFolder(out)
    resuming = resume and run.config.exists()
    if not resuming:
        run.refuse_if_taken("choose another --out, or go on with it with --resume")
    settings = resumed_settings(run, given) if resuming else run_settings(given)
    if resuming and run.scores.exists():
        _chosen_clips(data, run, settings)
        log.info(f"{run.path} is finished already")
        return read_json(run.scores) | {"resumed_from_step": run.read_history()[-1]["step"]}
    if settings.devices > 1 and not processes.started_by_launcher():
        job = {
            "data": os.fspath(data),
            "out": os.fspath(out),
            "given": Settings.dotted(given),
            "resume": resume,
        }
        return processes.launch("kinema.workflows.train:run_training", job, settings.devices)

    runtime = Runtime.choose(settings, shared=True)
    with (
        _holding(run) if runtime.is_main_process else nullcontext(),
        runtime.active(_OUT_OF_MEMORY),
        runtime.own_randomness(),
    ):
        if runtime.is_main_process and not resuming:
            run.refuse_if_taken()  # another run may have begun and ended since the first look
        return _train(data, run, settings, runtime, cache or frame_cache())


def frame_cache() -> FrameCache:
    return FrameCache(machine.memory() // 4 // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


@contextmanager
def _holding(run: RunFolder) -> Iterator[None]:
    """Claims the folder, and leaves no empty one behind."""
    is_new = not run.path.exists()
    with run.claimed():
        try:
            yield
        finally:
            if is_new and not run.config.exists():
                with suppress(OSError):
                    run.lock.unlink(missing_ok=True)
                    run.path.rmdir()


def _train(
    data: PathLike, run: RunFolder, settings: Settings, runtime: Runtime, cache: FrameCache
) -> dict[str, Any]:
    selection, seen = _chosen_clips(data, run, settings)
    dataset, (watched, headline) = selection.audit.dataset, _scored_splits(selection, settings)
    settings = completed(settings, selection, runtime)
    metadata = _model_metadata(settings, selection, seen)
    model = starting_model(settings, dataset.classes, weights=not run.state.exists())
    reader = ClipReader(metadata.clip, cache)
    batches = TrainingBatches(selection.of("train"), dataset.classes, reader, settings, runtime)
    train_step = TrainStep(model, settings, runtime)
    scorer = Scorer(torch_engine(model, metadata, runtime), metadata, runtime, reader)
    loop = Loop(
        train_step, batches, run, lambda: _validation(scorer, selection, watched), epoch_logger(run, settings)
    )
    resumed_from = loop.step
    runtime.all_reduce_any(True)  # every process has looked at the folder before the leader writes to it
    if runtime.is_main_process:
        if not run.config.exists():
            run.write_config(settings, data=os.fspath(data), signature=_signature(selection), seen=seen)
        run.write_data(selection)
    log.info(
        f"Training {settings.model} on {len(batches.samples)} videos of {len(dataset.classes)} classes: "
        f"{settings.epochs} epochs of {batches.steps} steps, {runtime.device.type}, {runtime.precision}"
        + (f", from step {resumed_from}" if resumed_from else "")
    )
    loop.fit()

    if runtime.is_main_process:
        write_tensors(run.weights, model.state_dict(), metadata.model_dump())
    scores = scores_of(scorer, selection, selection.of(headline))
    scores.unreadable |= loop.position.unreadable
    history = loop.position.history
    seconds = sum(epoch["seconds"] for epoch in history)
    summary = scores.summary() | {
        "split": headline,
        "epoch": loop.position.best_epoch or settings.epochs,
        "train_seconds": seconds,
        "clips_per_second": loop.position.samples * settings.augment.repeats / seconds,
        "data_wait_seconds": sum(epoch["data_wait_seconds"] for epoch in history),
    }
    if runtime.is_main_process:
        run.write_history(history)
        run.write_predictions(scores, selection)
        write_report(run.report, run.path.resolve().name, scores, selection, reader, history, settings.flat())
        write_json(run.scores, summary)
        run.state.unlink(missing_ok=True)
    runtime.all_reduce_any(True)
    return summary | {"resumed_from_step": resumed_from}


def _scored_splits(selection: Selection, settings: Settings) -> tuple[str | None, str | None]:
    """The split that is watched after each epoch, and the one that gives the headline figures."""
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


def _signature(selection: Selection) -> str:
    """Changes with the training clips, their order, labels and split, but not with the data's path."""
    listed = [(selection.audit.identity(s), s.labels, s.split) for s in selection.samples]
    return hashlib.sha256(ascii((selection.audit.dataset.classes, listed)).encode()).hexdigest()[:16]


def _chosen_clips(data: PathLike, run: RunFolder, settings: Settings) -> tuple[Selection, list[str]]:
    """Also the identities of the clips that the starting weights were trained on."""
    saved = run.read_config() if run.config.exists() else None
    parent = None if saved else parent_metadata(settings)
    seen = saved["seen"] if saved else [*parent.trained, *parent.leaked] if parent else []
    selection = for_training(read_dataset(data, settings), settings, set(seen), run.read_videos())
    if saved and saved["signature"] != _signature(selection):
        raise KinemaError(
            f"cannot resume {run.path}: the videos, labels or split of {data} are not those it began with"
        )
    return selection, seen


def _model_metadata(settings: Settings, selection: Selection, seen: list[str]) -> ModelMetadata:
    identity = selection.audit.identity
    return ModelMetadata(
        clip=ClipSettings.part_of(settings),
        classes=selection.audit.dataset.classes,
        temperature=settings.temperature,
        multi_label=settings.multi_label,
        background=settings.background,
        trained=sorted(set(map(identity, selection.of("train")))),
        leaked=sorted({*seen, *map(identity, selection.left_out)}),
    )


def _validation(scorer: Scorer, selection: Selection, split: str | None) -> Record:
    """On one view, to keep epochs short."""
    scores = scorer.scores(selection.of(split), "1x1")
    summary = scores.summary()
    record = {name: summary[name] for name in ("top1", "top5", "map", "ece", "frame_accuracy")}
    likelihood = np.where(
        scores.labels, scores.probabilities, 1 - scores.probabilities if scores.multi_label else 1
    )
    return record | {"loss": float(-np.log(likelihood.clip(1e-12)).sum(1).mean()) if scores.videos else None}
