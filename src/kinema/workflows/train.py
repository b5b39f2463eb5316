"""`kinema train`: data, split, model, fit, score and report, in that order."""

import os
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

from kinema import allocator
from kinema.acceleration.engine import TorchEngine
from kinema.config.keywords import takes_settings
from kinema.config.machine import MachineSettings
from kinema.config.settings import Settings
from kinema.datasets import read_dataset
from kinema.datasets.seen import SeenFootage
from kinema.datasets.selection import Selection, for_training, warn_each
from kinema.errors import KinemaError, UsageError
from kinema.evaluation.metrics import Scores
from kinema.evaluation.scoring import score_selection
from kinema.files import PathLike, read_json, write_json
from kinema.inference.predictor import Predictor
from kinema.outputs import output_path
from kinema.preprocess.frame_cache import FrameCache
from kinema.preprocess.reader import ClipReader
from kinema.progress import log, task
from kinema.report.callbacks import TensorBoard, log_epoch
from kinema.report.run import write_predictions, write_report
from kinema.runs.folder import RunFolder
from kinema.runs.tensors import write_tensors
from kinema.runtime import Runtime
from kinema.training.items import with_data_settings
from kinema.training.loop import Callback, Loop
from kinema.training.start import starting_model
from kinema.training.state import Checkpoint, TrainState
from kinema.training.step import TrainStep
from kinema.workflows import processes, stages, training_data
from kinema.workflows.configure import resumed_settings, run_settings
from kinema.workflows.decide import completed, covers_long_clips
from kinema.workflows.held_out import reader_for
from kinema.workflows.recognizer import Recognizer, load

_OUT_OF_MEMORY = (
    "go on with --resume and a higher --accumulate or --checkpointing; "
    "or start again with --overwrite and a lower --batch-size, --frames or --size"
)
_SHRINKING = "batch_size", "frames", "size"


@takes_settings(Settings)
def train(
    data: Any,
    out: PathLike,
    *,
    resume: bool = False,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> Recognizer:
    """Trains on `data`, writes the run folder `out`, and returns its recognizer.

    `settings` are the command's, by name: `epochs=10`, `ghost={"probability": 0.5}`.
    Each callback gets every epoch's metrics, and ends training by returning True.
    """
    folder = output_path(out, data)
    run_training(data, folder, settings, resume=resume, overwrite=overwrite, callbacks=callbacks)
    allocator.return_freed_memory()
    return load(
        folder, **{name: value for name, value in settings.items() if name in MachineSettings.model_fields}
    )


def run_training(
    data: Any,
    out: PathLike,
    given: dict[str, Any],
    *,
    resume: bool = False,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    cache: FrameCache | None = None,
) -> dict[str, Any]:
    """Does the same, and returns the scores."""
    if resume and overwrite:
        raise UsageError("--resume goes on with a run and --overwrite replaces it; give one of them")
    run, given = RunFolder(out), Settings.dotted(given)
    if not isinstance(data, str | os.PathLike) and not hasattr(data, "__len__"):
        data = list(data)  # such as a zip of paths and labels, which is read more than once
    resuming = resume and run.config.exists()
    if not resuming:
        run.refuse_if_taken(overwrite, "go on with it with --resume, ")
    settings = _resumed_settings(run, given) if resuming else run_settings(with_data_settings(data, given))
    if not resuming and run.weights.resolve() in [f.resolve() for f in training_data.parent_files(settings)]:
        raise KinemaError(f"{run.path}: the new run starts from these weights; choose another --out")
    if resuming and run.scores.exists():
        training_data.resumed_selection(data, run, settings, "index")
        log.info(f"{run.path} is finished already")
        return read_json(run.scores) | {"resumed_from_step": run.read_history()[-1]["step"]}
    if settings.devices > 1 and not processes.started_by_launcher():
        job = {"data": data, "out": out, "given": given, "resume": resume, "overwrite": overwrite}
        return processes.launch(f"{__name__}:run_training", job | {"callbacks": callbacks}, settings.devices)

    runtime = Runtime.choose(settings, shared=True)
    with (
        run.claimed() if runtime.is_main_process else nullcontext(),
        runtime.training(_OUT_OF_MEMORY),
    ):
        if runtime.is_main_process and not resuming:
            run.refuse_if_taken(overwrite)  # another run may have begun and ended since the first look
        config = run.read_config() if resuming else _new_config(data, settings, given)
        return _train(data, run, settings, config, runtime, callbacks, cache or stages.frame_cache())


def _resumed_settings(run: RunFolder, given: dict[str, Any]) -> Settings:
    """A run that ran out of memory before it saved anything may go on with smaller batches or clips."""
    smaller = {name: given[name] for name in _SHRINKING if name in given and run.has_learnt_nothing()}
    return resumed_settings(run, {n: value for n, value in given.items() if n not in smaller}).replace(
        **smaller
    )


def _new_config(data: Any, settings: Settings, given: dict[str, Any]) -> dict[str, Any]:
    """Returns what config.json holds beside the settings and the data's signature."""
    covers = covers_long_clips(settings, given)
    return {
        "data": os.fspath(data) if isinstance(data, str | os.PathLike) else type(data).__name__,
        "covers_long_clips": covers,
        "repeats_long_clips": covers,
        "inherited_footage": training_data.inherited_footage(settings).document(),
    }


def _train(
    data: Any,
    run: RunFolder,
    settings: Settings,
    config: dict[str, Any],
    runtime: Runtime,
    callbacks: Sequence[Callback],
    cache: FrameCache,
) -> dict[str, Any]:
    resuming, inherited = "signature" in config, SeenFootage.from_document(config["inherited_footage"])

    # Data and split
    if resuming:
        selection = training_data.resumed_selection(data, run, settings, "fingerprint", runtime)
    else:
        selection = for_training(read_dataset(data, settings), settings, inherited, runtime)
    watched, headline = stages.scored_splits(selection, settings)
    settings = completed(settings, selection, runtime, config["repeats_long_clips"])

    # Model
    checkpoint = Checkpoint(run.state, settings.save_every)
    model = starting_model(settings, selection.dataset.classes, weights=not (resuming and run.state.exists()))
    seen = training_data.seen_in_training(selection, settings, inherited)
    metadata = stages.model_metadata(settings, selection, seen, config["covers_long_clips"])
    reader = reader_for(selection.dataset, metadata.clip, cache)
    batches = stages.training_batches(selection, reader, settings, runtime, config["repeats_long_clips"])
    train_step = TrainStep(model, settings, runtime)
    predictor = Predictor(TorchEngine(model, metadata, runtime), metadata, reader)
    logs = [TensorBoard(run.path / "tensorboard")] if settings.tensorboard else []

    # Only now, when all has gone well so far, is the folder changed.
    runtime.all_reduce_any(True)  # every process has looked at the folder before the main one writes to it
    if runtime.is_main_process:
        if not resuming:
            run.clear()
            run.write_data(selection)
        run.write_config(settings, **config | {"signature": training_data.signature(selection)})
    runtime.all_reduce_any(True)

    # Fit
    loop = Loop(train_step, batches, checkpoint)
    resumed_from = loop.step
    _announce(settings, selection, loop)
    own: list[Callback] = [
        lambda _: run.write_history(loop.state.history),
        partial(log_epoch, epochs=loop.epochs),
    ]
    with task("Training", loop.steps, loop.step) as advance:
        state = loop.fit(
            stages.validation(predictor, selection, watched, runtime), [*own, *logs, *callbacks], advance
        )
    warn_each([f"skipped {name}: {reason}" for name, reason in state.unreadable.items()])
    if runtime.is_main_process:
        write_tensors(run.weights, model.state_dict(), metadata.model_dump())

    # Score and report
    scores = score_selection(predictor, selection, selection.of(headline), group=runtime)
    scores.unreadable |= state.unreadable
    summary = scores.summary() | {"split": headline} | _training_summary(state, settings)
    if runtime.is_main_process:
        _report(run, scores, selection, reader, state, settings)
        write_json(run.scores, summary)
        run.state.unlink(missing_ok=True)
    runtime.all_reduce_any(True)
    return summary | {"resumed_from_step": resumed_from}


def _announce(settings: Settings, selection: Selection, loop: Loop) -> None:
    training = selection.of("train")
    recordings = len({sample.path for sample in training})
    clips = (
        f"{recordings} videos"
        if recordings == len(training)
        else f"{len(training)} clips of {recordings} videos"
    )
    log.info(
        f"Training {settings.model} on {clips} in {len(selection.dataset.classes)} classes, "
        f"with a window of {settings.span:.3g} s: {loop.epochs} epochs of {loop.batches.steps} steps, "
        f"{loop.runtime.device.type}, {loop.runtime.precision}"
        + (f", from step {loop.step}" if loop.step else "")
    )


def _training_summary(state: TrainState, settings: Settings) -> dict[str, Any]:
    seconds = sum(epoch["seconds"] for epoch in state.history)
    return {
        "epoch": state.best_epoch or len(state.history),
        "window_seconds": settings.span,
        "train_seconds": seconds,
        "clips_per_second": state.samples * settings.augment.repeats / seconds,
        "data_wait_seconds": sum(epoch["data_wait_seconds"] for epoch in state.history),
    }


def _report(
    run: RunFolder,
    scores: Scores,
    selection: Selection,
    reader: ClipReader,
    state: TrainState,
    settings: Settings,
) -> None:
    run.write_history(state.history)
    write_predictions(run.predictions, scores, selection)
    write_report(
        run.report, run.path.resolve().name, scores, selection, reader, state.history, settings.flat()
    )
