"""`kinema train`: data, split, model, fit, score and report, in that order."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from torch import nn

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
from kinema.models import ModelSpec, add_specs, registered_specs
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
from kinema.training.state import Checkpoint, EpochMetrics, TrainState
from kinema.workflows import processes, stages, training_data
from kinema.workflows.configure import resumed_settings, run_settings, supplied_module
from kinema.workflows.decide import LongClips, Plan, decide
from kinema.workflows.probe import feature_store, fit_probe
from kinema.workflows.probe_settings import PROBE_SETTINGS
from kinema.workflows.recognizer import Recognizer, load


@takes_settings(Settings)
def train(
    data: Any,
    out: PathLike,
    *,
    model: str | nn.Module | None = None,
    resume: bool = False,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> Recognizer:
    """Trains on `data`, writes the run folder `out`, and returns its recognizer.

    `data` is a path, a list of (path, label) pairs, a DataFrame or a PyTorch `Dataset`. `model` is a name, or
    your own module from clips to logits. Each callback gets every epoch's metrics, and ends training by
    returning True.
    """
    folder, given = output_path(out, data), settings | ({} if model is None else {"model": model})
    run_training(data, folder, given, resume=resume, overwrite=overwrite, callbacks=callbacks)
    machine = {name: value for name, value in settings.items() if name in MachineSettings.model_fields}
    return load(folder, module=supplied_module(given), **machine)


def run_training(
    data: Any,
    out: PathLike,
    given: dict[str, Any],
    *,
    resume: bool = False,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    cache: FrameCache | None = None,
    specs: Sequence[ModelSpec] = (),
) -> dict[str, Any]:
    """Does the same, and returns the scores. `specs` are the models that the calling process registered."""
    if resume and overwrite:
        raise UsageError("--resume goes on with a run and --overwrite replaces it; give one of them")
    add_specs(specs)
    run, given = RunFolder(out), Settings.dotted(given)
    if not isinstance(data, str | os.PathLike) and not hasattr(data, "__len__"):
        data = list(data)  # such as a zip of paths and labels, which is read more than once
    resuming = resume and run.config.exists()
    if not resuming:
        run.refuse_if_taken(overwrite, "go on with it with --resume, ")
    if callbacks and not resuming:
        given = {"probe": False} | given  # only gradient descent has epochs to call back after
    asked = resumed_settings(run, given) if resuming else run_settings(with_data_settings(data, given))
    if not resuming and run.weights.resolve() in [
        file.resolve() for file in training_data.parent_files(asked)
    ]:
        raise KinemaError(f"{run.path}: the new run starts from these weights; choose another --out")
    if resuming and run.scores.exists():
        training_data.resumed_selection(data, run, asked, "index")
        log.info(f"{run.path} is finished already")
        return read_json(run.scores) | {
            "resumed_from_step": max([0, *(epoch["step"] for epoch in run.read_history())])
        }
    if asked.devices > 1 and not processes.started_by_launcher():
        job = {"data": data, "out": out, "given": given, "resume": resume, "overwrite": overwrite}
        job |= {"callbacks": callbacks, "specs": registered_specs()}
        return processes.launch(f"{__name__}:run_training", job, asked.devices)

    runtime = Runtime.choose(asked, shared=True)
    with run.claimed() if runtime.is_main_process else nullcontext(), runtime.training(stages.OUT_OF_MEMORY):
        if runtime.is_main_process and not resuming:
            run.refuse_if_taken(overwrite)  # another run may have begun and ended since the first look
        config = run.read_config() if resuming else _new_config(data, asked, given)
        inherited = SeenFootage.from_document(config["inherited_footage"])

        # Data and split
        if resuming:
            selection = training_data.resumed_selection(data, run, asked, "fingerprint", runtime)
        else:
            selection = for_training(
                read_dataset(data, asked), asked, inherited, runtime, cross_validates=bool(asked.probe)
            )
        plan = decide(asked, selection, runtime, LongClips(*(config[name] for name in LongClips._fields)))

        # Model, fit and score
        begin = partial(_begin, run, plan, selection, config, runtime)
        if asked.probe:
            trained = _probe(run, plan, selection, runtime, begin)
        else:
            weights = not (resuming and run.state.exists())
            module, cache = supplied_module(given), cache or stages.frame_cache()
            parts = stages.assemble(
                plan, selection, inherited, runtime, cache, module=module, weights=weights
            )
            trained = _descend(run, plan, selection, parts, callbacks, begin)

        # Report
        summary = trained.scores.summary() | {"split": plan.headline, "window_seconds": plan.settings.span}
        summary |= trained.findings
        if runtime.is_main_process:
            _report(run, plan, selection, trained)
            write_json(run.scores, summary)
            run.state.unlink(missing_ok=True)
        runtime.all_reduce_any(True)
    return summary | {"resumed_from_step": trained.resumed_from}


class _Trained(NamedTuple):
    scores: Scores
    findings: dict[str, Any]
    history: list[EpochMetrics]
    reader: ClipReader
    resumed_from: int = 0


def _probe(
    run: RunFolder, plan: Plan, selection: Selection, runtime: Runtime, begin: Callable[[], None]
) -> _Trained:
    """Fits a head on frozen features, saves the model and scores it."""
    extractors, store = feature_store(plan.settings, runtime)
    begin()
    names = ", ".join(one.name for one in extractors.extractors)
    log.info(
        f"Fitting a head on {names}: {_described(plan, selection)}, "
        f"{runtime.device.type}, {runtime.precision}"
    )
    model, predictor, scores, findings = fit_probe(plan, selection, extractors, store)
    if runtime.is_main_process:
        write_tensors(run.weights, model.state_dict(), predictor.metadata.model_dump())
    unreadable = selection.unreadable() | scores.unreadable
    if plan.headline:
        scores = score_selection(predictor, selection, selection.of(plan.headline), group=runtime)
    scores.unreadable |= unreadable
    return _Trained(scores, findings | {"epoch": 1}, [], predictor.reader)


def _descend(
    run: RunFolder,
    plan: Plan,
    selection: Selection,
    parts: stages.Parts,
    callbacks: Sequence[Callback],
    begin: Callable[[], None],
) -> _Trained:
    """Trains by gradient descent, saves the model and scores it."""
    settings, runtime = plan.settings, parts.train_step.runtime
    logs: list[Callback] = [TensorBoard(run.path / "tensorboard")] if settings.tensorboard else []
    begin()
    loop = Loop(parts.train_step, parts.batches, plan.loop, Checkpoint(run.state, settings.save_every))
    resumed_from = loop.step
    log.info(
        f"Training {settings.model} on {_described(plan, selection)}: {loop.epochs} epochs of "
        f"{loop.batches.steps} steps, {runtime.device.type}, {runtime.precision}"
        + (f", from step {resumed_from}" if resumed_from else "")
    )
    if plan.watched is None:
        log.warning("no video can be held out, so there will be no scores")
    logs += [lambda _: run.write_history(loop.state.history), partial(log_epoch, epochs=loop.epochs)]
    with task("Training", loop.steps, loop.step) as advance:
        state = loop.fit(parts.validate, [*logs, *callbacks], advance)
    warn_each([f"skipped {name}: {reason}" for name, reason in state.unreadable.items()])
    if runtime.is_main_process:
        write_tensors(run.weights, parts.model.state_dict(), parts.predictor.metadata.model_dump())
    scores = score_selection(parts.predictor, selection, selection.of(plan.headline), group=runtime)
    scores.unreadable |= state.unreadable
    return _Trained(
        scores, _training_summary(state, plan), state.history, parts.predictor.reader, resumed_from
    )


def _report(run: RunFolder, plan: Plan, selection: Selection, trained: _Trained) -> None:
    scores, is_probe = trained.scores, plan.settings.probe
    shown = {
        name: value for name, value in plan.settings.flat().items() if not is_probe or name in PROBE_SETTINGS
    }
    run.write_history(trained.history)
    write_predictions(run.predictions, scores, selection)
    title, findings = run.path.resolve().name, trained.findings if is_probe else None
    write_report(run.report, title, scores, selection, trained.reader, trained.history, shown, findings)


def _new_config(data: Any, settings: Settings, given: dict[str, Any]) -> dict[str, Any]:
    """Returns what config.json holds beside the settings and the data's signature."""
    return {
        "data": os.fspath(data) if isinstance(data, str | os.PathLike) else type(data).__name__,
        **LongClips.of(settings, given)._asdict(),
        "inherited_footage": training_data.inherited_footage(settings).document(),
    }


def _begin(
    run: RunFolder, plan: Plan, selection: Selection, config: dict[str, Any], runtime: Runtime
) -> None:
    """Makes the first change to the folder, once the data and the model have proved sound."""
    runtime.all_reduce_any(True)  # every process has looked at the folder before the main one writes to it
    if runtime.is_main_process:
        if "signature" not in config:
            run.clear()
            run.write_data(selection)
        run.write_config(plan.settings, **config | {"signature": training_data.signature(selection)})
    runtime.all_reduce_any(True)


def _described(plan: Plan, selection: Selection) -> str:
    training = selection.of("train")
    videos = len({sample.path for sample in training})
    clips = f"{videos} videos" if videos == len(training) else f"{len(training)} clips of {videos} videos"
    return f"{clips} in {len(selection.dataset.classes)} classes, with a window of {plan.settings.span:.3g} s"


def _training_summary(state: TrainState, plan: Plan) -> dict[str, Any]:
    seconds = sum(epoch["seconds"] for epoch in state.history)
    return {
        "epoch": state.best_epoch or len(state.history),
        "train_seconds": seconds,
        "clips_per_second": state.samples * plan.batches.augment.repeats / seconds,
        "data_wait_seconds": sum(epoch["data_wait_seconds"] for epoch in state.history),
    }
