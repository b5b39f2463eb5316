"""Parameter groups, and the learning rate as a function of the step."""

import math
from collections import defaultdict
from itertools import chain

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from kinema.config.resolved import OptimiserSettings, ScheduleSettings
from kinema.errors import UsageError
from kinema.models.base import VideoModel


def make_optimiser(model: VideoModel, settings: OptimiserSettings) -> torch.optim.Optimizer:
    in_head = {id(parameter) for parameter in model.head_parameters()}
    groups, seen = defaultdict(list), set()
    for path, module in model.named_modules():
        in_norm = isinstance(module, _BatchNorm | nn.LayerNorm)
        for name, parameter in module.named_parameters(recurse=False):
            if parameter.requires_grad and id(parameter) not in seen:  # a tied weight is stepped once
                seen.add(id(parameter))
                rate = settings.head_lr if id(parameter) in in_head else 1.0
                rate *= settings.bias_lr if name == "bias" and not in_norm else 1.0
                rate *= settings.deformer_lr if path.startswith("deformers.") else 1.0
                exempt = {"vectors": parameter.ndim == 1, "norms": in_norm, "none": False}[settings.no_decay]
                groups[rate, 0.0 if exempt else settings.weight_decay].append(parameter)
    if not groups:
        raise UsageError("the model has no parameter to train")
    listed = [
        {"params": group, "rate": rate, "weight_decay": decay} for (rate, decay), group in groups.items()
    ]
    if settings.optimizer == "adamw":
        return torch.optim.AdamW(listed, settings.lr, fused=True)
    sgd = torch.optim.SGD(listed, settings.lr, 0.9, nesterov=settings.optimizer == "nesterov", fused=True)
    # Fused SGD leaves its momentum uninitialised if the gradient scaler skips the first step.
    for parameter in chain.from_iterable(groups.values()):
        sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return sgd


def learning_rate(settings: ScheduleSettings, step: int, steps: int) -> float:
    """Returns the learning rate at `step`, counted from 0, in a run of `steps` steps."""
    epochs, done = settings.epochs, step / steps

    def after_warmup(done: float) -> float:
        if settings.schedule == "step":
            return 0.1 ** sum(
                done * epochs + 1e-9 >= max(1, round(fraction * epochs)) for fraction in settings.milestones
            )
        first = settings.warmup if settings.schedule == "cosine" else 0
        cosine = (1 + math.cos(math.pi * (done - first) / (1 - first))) / 2
        return settings.final_lr + (1 - settings.final_lr) * cosine

    if done >= settings.warmup:
        return settings.lr * after_warmup(done)
    return settings.lr * (
        settings.first_lr + (after_warmup(settings.warmup) - settings.first_lr) * done / settings.warmup
    )
