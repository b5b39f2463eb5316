"""`kinema.fit`: training a module in memory, with no run folder and nothing printed."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from kinema.config.keywords import takes_settings
from kinema.config.settings import Settings
from kinema.datasets import read_dataset
from kinema.datasets.selection import for_training
from kinema.errors import UsageError
from kinema.progress import silenced
from kinema.runtime import Runtime
from kinema.training.items import with_data_settings
from kinema.training.loop import Callback, Loop
from kinema.training.state import EpochMetrics
from kinema.workflows import stages
from kinema.workflows.configure import run_settings
from kinema.workflows.decide import LongClips, decide
from kinema.workflows.training_data import inherited_footage

_NEED_A_FOLDER = "tensorboard", "save_every", "devices"


@takes_settings(Settings, without=_NEED_A_FOLDER)
def fit(
    model: nn.Module, data: Any, *, callbacks: Sequence[Callback] = (), **settings: Any
) -> list[EpochMetrics]:
    """Trains `model` in place, as `train` would, and returns each epoch's metrics.

    The model's outputs stand for the data's classes in the order that `kinema.check(data).classes` gives.
    """
    given = with_data_settings(data, Settings.dotted(settings | {"model": model}))
    if unusable := given.keys() & _NEED_A_FOLDER:
        raise UsageError(f"{unusable.pop()} needs a run folder; use kinema.train")
    asked = run_settings(given)
    runtime, inherited = Runtime.choose(asked, shared=True), inherited_footage(asked)
    with silenced(), runtime.training(stages.OUT_OF_MEMORY):
        selection = for_training(read_dataset(data, asked), asked, inherited, runtime)
        plan = decide(asked, selection, runtime, LongClips.of(asked, given))
        parts = stages.assemble(plan, selection, inherited, runtime, stages.frame_cache(), module=model)
        return Loop(parts.train_step, parts.batches, plan.loop).fit(parts.validate, callbacks).history
