"""The training loop: epochs of steps, with validation and callbacks after each. It prints nothing."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import chain, count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from kinema.config.resolved import LoopSettings
from kinema.datasets.selection import stop_if_too_many
from kinema.errors import KinemaError
from kinema.training.batches import TrainingBatches
from kinema.training.interrupts import stop_requests
from kinema.training.optimiser import learning_rate
from kinema.training.state import Checkpoint, EpochMetrics, TrainState
from kinema.training.step import TrainStep, part_of

Callback = Callable[[EpochMetrics], Any]
"""Gets each epoch's metrics. If it returns True, training ends with that epoch."""
_STEPS_BETWEEN_CHECKS = 20  # looking at the loss waits for a GPU


class Loop:
    """Trains a model. With a checkpoint it goes on from there, and saves there as it goes and on Ctrl-C."""

    def __init__(
        self,
        train_step: TrainStep,
        batches: TrainingBatches,
        settings: LoopSettings,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.train_step, self.batches, self.checkpoint = train_step, batches, checkpoint
        self.model, self.settings, self.runtime = train_step.model, settings, train_step.runtime
        self.epochs = settings.rates.epochs
        self.steps = self.epochs * batches.steps
        self.state, self._best = TrainState(), dict[str, Tensor]()
        self._sums = torch.zeros(4, device=self.runtime.device)
        self._unreadable: dict[str, str] = {}
        if saved := checkpoint and checkpoint.load():
            tensors, self.state = saved
            train_step.restore(tensors)
            train_step.scaler.load_state_dict(self.state.scaler)
            self._best = {name: tensor.clone() for name, tensor in part_of(tensors, "best.").items()}

    @property
    def step(self) -> int:
        return self.state.samples // self.batches.settings.batch_size

    def fit(
        self,
        validate: Callable[[], EpochMetrics] = dict,
        callbacks: Sequence[Callback] = (),
        on_step: Callable[[], None] = lambda: None,
    ) -> TrainState:
        """Runs the epochs that are left, and leaves the model with the weights to keep.

        Callbacks are called in the main process alone.
        """
        with stop_requests() if self.checkpoint else nullcontext(bool) as stop_requested:
            while len(self.state.history) < self.epochs and not self.state.stopped_early:
                self._train_epoch(on_step, stop_requested)
                metrics = self._close_epoch(validate)
                self._save_if_due(stop_requested(), after_epoch=True)
                answers = [call(dict(metrics)) for call in callbacks if self.runtime.is_main_process]
                (self.state.stopped_early,) = self.runtime.all_reduce_any(any(map(_says_stop, answers)))
        if self._best:
            self.model.load_state_dict(self._best)
        if self.settings.precise_bn:
            self._measure_batch_norm()
        self._check_finite(all(tensor.isfinite().all() for tensor in self.model.state_dict().values()))
        return self.state

    def _train_epoch(self, on_step: Callable[[], None], stop_requested: Callable[[], bool]) -> None:
        epoch, clock = len(self.state.history), time.monotonic()
        self.model.train()
        for batch in self.batches.epoch(epoch, self.step - epoch * self.batches.steps):
            self.state.waited += time.monotonic() - clock
            self._sums += self.train_step(
                batch, self.step, learning_rate(self.settings.rates, self.step, self.steps)
            )
            self._unreadable |= batch.unreadable
            self.state.samples += self.batches.settings.batch_size
            if self.step % _STEPS_BETWEEN_CHECKS == 0:
                self._sync_metrics()
            self.state.seconds += time.monotonic() - clock
            on_step()
            self._save_if_due(stop_requested())
            clock = time.monotonic()

    def _sync_metrics(self) -> None:
        """Collects every process's sums and failures, and stops if the run has gone wrong."""
        state = self.state
        for sums, unreadable in self.runtime.gather((self._sums.tolist(), self._unreadable)):
            state.sums = [total + more for total, more in zip(state.sums, sums, strict=True)]
            state.unreadable |= unreadable
        self._sums.zero_()
        self._unreadable = {}
        self._check_finite(math.isfinite(state.sums[1]))
        stop_if_too_many(state.unreadable, len(self.batches.samples))

    def _check_finite(self, finite: bool) -> None:
        if not finite:
            saved = self.checkpoint and self.checkpoint.path.exists()
            raise KinemaError(
                f"the loss is not finite by step {self.step}; start again with a lower --lr, "
                "--clip-gradient 1 or --precision fp32"
                + (", in another --out or with --overwrite. The last good state is kept" if saved else "")
            )

    def _close_epoch(self, validate: Callable[[], EpochMetrics]) -> EpochMetrics:
        self._sync_metrics()
        state = self.state
        clips, loss, right, right_frames = state.sums
        clips = max(clips, 1)
        self.runtime.broadcast(list(self.model.buffers()))
        epoch = len(state.history) + 1
        validates = epoch % self.settings.validate_every == 0 or epoch == self.epochs
        metrics = {
            "epoch": epoch,
            "step": self.step,
            "lr": learning_rate(self.settings.rates, self.step - 1, self.steps),
            "train_loss": loss / clips,
            "train_top1": right / clips,
            "train_frame_accuracy": right_frames / clips if self.model.scores_frames else None,
            **{f"val_{name}": value for name, value in (validate() if validates else {}).items()},
            "seconds": state.seconds,
            "clips_per_second": clips / state.seconds,
            "data_wait_seconds": state.waited,
        }
        deciding = "val_map" if self.settings.multi_label else "val_top1"
        if (
            self.settings.keep == "best"
            and validates
            and all(metrics[deciding] >= old.get(deciding, 0) for old in state.history)
        ):
            state.best_epoch = epoch
            self._best = {
                name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()
            }
        state.history.append(metrics)
        state.sums, state.seconds, state.waited = [0.0] * 4, 0.0, 0.0
        return metrics

    def _save_if_due(self, stop: bool, after_epoch: bool = False) -> None:
        if not self.checkpoint:
            return
        stop, due = self.runtime.all_reduce_any(stop, self.checkpoint.is_due(after_epoch))
        if not (stop or due):
            return
        self._sync_metrics()
        tensors = self.train_step.tensors() | {f"best.{name}": tensor for name, tensor in self._best.items()}
        self._check_finite(all(tensor.sum().isfinite() for tensor in tensors.values()))
        self.state.scaler = self.train_step.scaler.state_dict()
        self.checkpoint.save(tensors, self.state, writes=self.runtime.is_main_process)
        if stop:
            self.runtime.all_reduce_any(stop)  # no process leaves before the save is whole
            raise KinemaError(
                f"stopped and saved at step {self.step}; go on with the same command and --resume"
            )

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
                    min(self.train_step.settings.accumulate, len(batch.clips))
                )
                for number, piece in enumerate(pieces):
                    for norm in norms:
                        norm.momentum = 1 / (seen * len(pieces) + number + 1)
                    self.model(piece)
        self.runtime.broadcast(list(self.model.buffers()))


def _says_stop(answer: Any) -> bool:
    """Only a true boolean stops, Python's or NumPy's, since a callback may well return what it has logged."""
    return isinstance(answer, bool | np.bool_) and bool(answer)
