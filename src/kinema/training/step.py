"""One optimiser step: from a uint8 batch to changed weights, with no wait for the device."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from kinema.acceleration import optimize
from kinema.augment.ghost import GhostDraw, GhostMotion
from kinema.augment.mixing import mix
from kinema.augment.normalise import Normalise, Parts
from kinema.config.resolved import StepSettings
from kinema.errors import UsageError
from kinema.models.base import FeatureHook, StagedModel, VideoModel
from kinema.runtime import Runtime
from kinema.training.batches import Batch
from kinema.training.loss import clip_losses
from kinema.training.optimiser import make_optimiser

_GHOST, _LOCAL = 2, 3  # random streams, apart from those of the batches


class _FrameLogits(nn.Module):
    """DistributedDataParallel and torch.compile see only what goes through `forward`."""

    def __init__(self, model: VideoModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, clips: Tensor, hook: FeatureHook | None) -> Tensor:
        return self.model.frame_logits(clips, hook)


class _Scaler(torch.amp.GradScaler):
    """This gradient scaler starts afresh when the run was saved in a precision that needs none."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict:
            super().load_state_dict(state_dict)


class TrainStep:
    """This trains `model` in place, through its optimized twin, which is `self.model`."""

    def __init__(self, model: VideoModel, settings: StepSettings, runtime: Runtime) -> None:
        if settings.ghost.variant == "manifold" and not isinstance(model, StagedModel):
            raise UsageError("ghost.variant = manifold needs a model with stages, and this one has none")
        model = optimize(model.to(runtime.device))
        self.model, self.settings, self.runtime = model, settings, runtime
        self.normalise = Normalise(settings.clip).to(runtime.device)
        self.ghost = GhostMotion(**settings.ghost.model_dump())
        self.optimiser = make_optimiser(model, settings.optimiser)
        self.scaler = _Scaler(runtime.device.type, enabled=runtime.precision == "fp16")
        self.network: nn.Module = _FrameLogits(model)
        if runtime.processes > 1:
            self.network = DistributedDataParallel(
                self.network, find_unused_parameters=model.has_unused_parameters
            )
        self._forward = torch.compile(self.network) if settings.compile == "on" else self.network

    def __call__(self, batch: Batch, step: int, rate: float) -> Tensor:
        """Returns sums over the batch: clips, loss, right clips, and the fraction of right frames."""
        settings = self.settings
        clips, targets, draw = self._augmented(batch, step)
        # DistributedDataParallel averages over processes, whose shards of the batch may differ.
        scale = self.runtime.processes / (settings.batch_size * settings.augment.repeats)
        sums = torch.zeros(4, device=self.runtime.device)
        pieces = min(settings.accumulate, len(clips))
        for piece in range(pieces):
            rows = slice(len(clips) * piece // pieces, len(clips) * (piece + 1) // pieces)
            defers_sync = piece < pieces - 1 and isinstance(self.network, DistributedDataParallel)
            with self.network.no_sync() if defers_sync else nullcontext():  # type: ignore[operator]
                with self.runtime.autocast():
                    hook = self._manifold(draw, rows)  # a new function each time, which would compile anew
                    frame_logits = (self.network if hook else self._forward)(clips[rows], hook)
                losses = clip_losses(frame_logits.mean(1), targets[rows], settings.loss)
                self.scaler.scale((losses * batch.weights[rows]).sum() * scale).backward()
            sums += _tally(frame_logits.detach(), losses.detach(), targets[rows], batch.weights[rows] > 0)
        self._update(rate)
        return sums

    def _augmented(self, batch: Batch, step: int) -> tuple[Tensor, Tensor, GhostDraw | None]:
        settings, augment = self.settings, self.settings.augment
        rng = np.random.default_rng([settings.seed, _LOCAL, step, self.runtime.rank])
        self.runtime.seed(int(rng.integers(2**62)))  # for dropout
        uniform = self.runtime.to_device(torch.from_numpy(rng.random(len(batch.clips), np.float32)))
        hidden = uniform >= 1 - augment.still_only
        clips = self.normalise(batch.clips, Parts((uniform < augment.scene_swap) & ~hidden, hidden))
        clips, targets = mix(clips, batch.targets, augment.mixup, augment.cutmix, rng)
        # Drawn for the whole batch, so that the number of processes changes nothing.
        draw = self.ghost.draw(
            settings.batch_size * augment.repeats, np.random.default_rng([settings.seed, _GHOST, step])
        )
        draw = draw and draw._replace(lam=self.runtime.to_device(draw.lam[batch.rows]))
        if draw and settings.ghost.variant != "manifold":
            return self.ghost.blend(clips, draw), targets, None
        return clips, targets, draw

    def _manifold(self, draw: GhostDraw | None, rows: slice) -> FeatureHook | None:
        if draw is None:
            return None
        # Under a class token nothing reads the last block's grid.
        assert isinstance(self.model, StagedModel)
        reads_last = self.model.scores_frames and getattr(self.model, "reads_last_grid", True)
        chosen = int(draw.stage_fraction * (len(self.model.stages) - (not reads_last)))
        own = draw._replace(lam=draw.lam[rows])

        def hook(stage: int, grid: Tensor) -> Tensor:
            return self.ghost.blend(grid.movedim(-1, 2), own).movedim(2, -1) if stage == chosen else grid

        return hook

    def _update(self, rate: float) -> None:
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["rate"]
        if self.settings.clip_gradient:
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_gradient)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()

    def tensors(self) -> dict[str, Tensor]:
        """Returns all that training changes, by name."""
        tensors = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        for name, parameter in self.model.named_parameters():
            tensors |= {
                f"optimiser.{name}.{kind}": t for kind, t in self.optimiser.state.get(parameter, {}).items()
            }
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.model.load_state_dict(part_of(tensors, "model."))
        parameters = dict(self.model.named_parameters())
        for key, tensor in part_of(tensors, "optimiser.").items():
            name, _, kind = key.rpartition(".")
            parameter = parameters[name]
            # The fused optimisers want their state in the parameter's own memory order.
            kept = tensor.clone() if kind == "step" else torch.empty_like(parameter).copy_(tensor)
            self.optimiser.state[parameter][kind] = kept.to(parameter.device)


def part_of(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _tally(frame_logits: Tensor, losses: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
    right = targets.gather(1, frame_logits.mean(1).argmax(1, keepdim=True))[:, 0]
    right_frames = targets.gather(1, frame_logits.argmax(2)).mean(1)
    return (torch.stack([torch.ones_like(losses), losses, right, right_frames]) * counted).sum(1)
