"""The loop: epochs of steps, validation after each, and saves to resume from."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from itertools import chain, count, islice
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from kinema.datasets.selection import stop_if_too_many, warn_each
from kinema.errors import KinemaError
from kinema.progress import task
from kinema.runs.folder import RunFolder
from kinema.runs.tensors import read_tensors, write_tensors
from kinema.training.batches import TrainingBatches
from kinema.training.interrupts import stop_requests
from kinema.training.optimiser import learning_rate
from kinema.training.step import TrainStep, part_of

Record = dict[str, Any]
_SAVING_SHARE = 0.03  # short epochs are not all saved, or saving would take longer than they do
_STEPS_BETWEEN_CHECKS = 20  # looking at the loss waits for a GPU


@dataclass
class TrainState:
    """Where a run stands, beyond its tensors."""

    samples: int = 0
    history: list[Record] = field(default_factory=list)
    sums: list[float] = field(default_factory=lambda: [0.0] * 4)
    """The train_step's, over this epoch so far."""
    seconds: float = 0.0
    waited: float = 0.0
    unreadable: dict[str, str] = field(default_factory=dict)
    best_epoch: int | None = None
    scaler: dict[str, Any] = field(default_factory=dict)


class Loop:
    def __init__(
        self,
        train_step: TrainStep,
        batches: TrainingBatches,
        run: RunFolder,
        validate: Callable[[], Record],
        on_epoch: Callable[[Record], None],
    ) -> None:
        self.train_step, self.batches, self.run, self.validate, self.on_epoch = (
            train_step,
            batches,
            run,
            validate,
            on_epoch,
        )
        self.model, self.settings, self.runtime = train_step.model, train_step.settings, train_step.runtime
        self.epochs = self.settings.epochs or 1
        self.position, self._best = TrainState(), dict[str, Tensor]()
        self._sums = torch.zeros(4, device=self.runtime.device)
        self._unreadable: dict[str, str] = {}
        self._saved_at, self._save_took = time.monotonic(), 0.0
        if run.state.exists():
            self._restore()

    @property
    def step(self) -> int:
        return self.position.samples // self.settings.batch_size

    def fit(self) -> None:
        steps = self.epochs * self.batches.steps
        with stop_requests() as stop_requested, task("Training", steps, self.step) as advance:
            for epoch in range(len(self.position.history), self.epochs):
                self.model.train()
                clock = time.monotonic()
                for batch in self.batches.epoch(epoch, self.step - epoch * self.batches.steps):
                    self.position.waited += time.monotonic() - clock
                    self._sums += self.train_step(
                        batch, self.step, learning_rate(self.settings, self.step, steps)
                    )
                    self._unreadable |= batch.unreadable
                    self.position.samples += self.settings.batch_size
                    if self.step % _STEPS_BETWEEN_CHECKS == 0:
                        self._sync_metrics()
                    self.position.seconds += time.monotonic() - clock
                    advance()
                    self._save_if(stop_requested(), self.settings.save_every)
                    clock = time.monotonic()
                self._close_epoch(learning_rate(self.settings, self.step - 1, steps))
                self._save_if(
                    stop_requested(), min(self.settings.save_every, self._save_took / _SAVING_SHARE)
                )
                if self.runtime.is_main_process:
                    self.run.write_history(self.position.history)
                    self.on_epoch(self.position.history[-1])
        if self._best:
            self.model.load_state_dict(self._best)
        if self.settings.precise_bn:
            self._measure_batch_norm()
        self._check_finite(all(tensor.isfinite().all() for tensor in self.model.state_dict().values()))

    def _sync_metrics(self) -> None:
        """Collects every process's sums and failures; stops if the run has gone wrong."""
        position = self.position
        for sums, unreadable in self.runtime.gather((self._sums.tolist(), self._unreadable)):
            position.sums = [total + more for total, more in zip(position.sums, sums, strict=True)]
            warn_each(
                [
                    f"skipped {name}: {why}"
                    for name, why in unreadable.items()
                    if name not in position.unreadable
                ]
            )
            position.unreadable |= unreadable
        self._sums.zero_()
        self._unreadable = {}
        self._check_finite(math.isfinite(position.sums[1]))
        stop_if_too_many(position.unreadable, len(self.batches.samples))

    def _check_finite(self, finite: bool) -> None:
        if not finite:
            raise KinemaError(
                f"the loss is not finite by step {self.step}; start again with a "
                "lower --lr, --clip-gradient 1 "
                f"or --precision fp32. The last good state, if one was saved, stays in {self.run.path}"
            )

    def _close_epoch(self, rate: float) -> None:
        self._sync_metrics()
        position = self.position
        clips, loss, right, right_frames = position.sums
        clips = max(clips, 1)
        self.runtime.broadcast(list(self.model.buffers()))
        epoch = len(position.history) + 1
        looks = epoch % self.settings.validate_every == 0 or epoch == self.epochs
        record = {
            "epoch": epoch,
            "step": self.step,
            "lr": rate,
            "train_loss": loss / clips,
            "train_top1": right / clips,
            "train_frame_accuracy": right_frames / clips if self.model.scores_frames else None,
            **{f"val_{name}": value for name, value in (self.validate() if looks else {}).items()},
            "seconds": position.seconds,
            "clips_per_second": clips / position.seconds,
            "data_wait_seconds": position.waited,
        }
        measure = "val_map" if self.settings.multi_label else "val_top1"
        if (
            self.settings.keep == "best"
            and looks
            and all(record[measure] >= old.get(measure, 0) for old in position.history)
        ):
            position.best_epoch = epoch
            self._best = {
                name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()
            }
        position.history.append(record)
        position.sums, position.seconds, position.waited = [0.0] * 4, 0.0, 0.0

    def _save_if(self, stop: bool, interval: float) -> None:
        started = time.monotonic()
        stop, due = self.runtime.all_reduce_any(stop, started - self._saved_at >= interval)
        if not (stop or due):
            return
        self._sync_metrics()
        tensors = self.train_step.tensors() | {f"best.{name}": tensor for name, tensor in self._best.items()}
        self._check_finite(all(tensor.sum().isfinite() for tensor in tensors.values()))
        if self.runtime.is_main_process:
            self.position.scaler = self.train_step.scaler.state_dict()
            write_tensors(self.run.state, tensors, asdict(self.position))
        self._saved_at = time.monotonic()
        self._save_took = self._saved_at - started
        if stop:
            self.runtime.all_reduce_any(stop)  # no process leaves before the save is whole
            raise KinemaError(
                f"stopped and saved at step {self.step}; go on with the same command and --resume"
            )

    def _restore(self) -> None:
        tensors, document = read_tensors(self.run.state)
        self.position = TrainState(**document or {})
        self.train_step.restore(tensors)
        self.train_step.scaler.load_state_dict(self.position.scaler)
        self._best = {name: tensor.clone() for name, tensor in part_of(tensors, "best.").items()}

    def _measure_batch_norm(self) -> None:
        """Replaces the running averages, which lag behind the weights, by plain means over fresh batches."""
        norms = [
            module
            for module in self.model.train().modules()
            if isinstance(module, _BatchNorm) and module.training
        ]
        batches = chain.from_iterable(self.batches.epoch(epoch) for epoch in count(self.epochs))
        with torch.no_grad(), self.runtime.autocast():
            for seen, batch in enumerate(
                islice(batches, min(self.settings.precise_bn, self.step) if norms else 0)
            ):
                pieces = self.train_step.normalise(batch.clips).tensor_split(
                    min(self.settings.accumulate, len(batch.clips))
                )
                for number, piece in enumerate(pieces):
                    for norm in norms:
                        norm.momentum = 1 / (seen * len(pieces) + number + 1)
                    self.model(piece)
        self.runtime.broadcast(list(self.model.buffers()))
