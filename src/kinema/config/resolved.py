"""The settings that each part of training gets: only its own, and with nothing left open.

They are cut from the run's `Settings` by name, so each setting is still defined and described only there.
"""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Self

from kinema.config.clip import ClipSettings
from kinema.config.settings import Settings
from kinema.config.training import AugmentSettings, GhostSettings, TransferSettings


@dataclass(frozen=True)
class Resolved:
    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Cuts this part out of settings in which everything that it needs has been decided."""
        values: dict[str, Any] = {}
        for field in fields(cls):
            if field.type is ClipSettings:
                values[field.name] = ClipSettings.part_of(settings)
            elif is_dataclass(field.type):
                values[field.name] = field.type.of(settings)  # type: ignore[union-attr]
            else:
                values[field.name] = getattr(settings, field.name)
            assert values[field.name] is not None, f"{field.name} has not been decided"
        return cls(**values)


@dataclass(frozen=True)
class InitSettings(Resolved):
    """Which weights the model starts from, and which of them stay as they are."""

    clip: ClipSettings
    seed: int
    init: str
    transfer: TransferSettings
    freeze: int
    partial_bn: bool
    checkpointing: bool


@dataclass(frozen=True)
class BatchSettings(Resolved):
    seed: int
    epochs: int
    batch_size: int
    balance: str
    multi_label: bool
    augment: AugmentSettings


@dataclass(frozen=True)
class LossSettings(Resolved):
    temperature: float
    label_smoothing: float
    multi_label: bool


@dataclass(frozen=True)
class OptimiserSettings(Resolved):
    optimizer: str
    lr: float
    weight_decay: float
    no_decay: str
    head_lr: float
    bias_lr: float
    deformer_lr: float


@dataclass(frozen=True)
class ScheduleSettings(Resolved):
    lr: float
    epochs: int
    schedule: str
    milestones: tuple[float, ...]
    warmup: float
    first_lr: float
    final_lr: float


@dataclass(frozen=True)
class StepSettings(Resolved):
    clip: ClipSettings
    loss: LossSettings
    optimiser: OptimiserSettings
    seed: int
    batch_size: int
    accumulate: int
    clip_gradient: float
    compile: str
    ghost: GhostSettings
    augment: AugmentSettings


@dataclass(frozen=True)
class LoopSettings(Resolved):
    rates: ScheduleSettings
    validate_every: int
    keep: str
    multi_label: bool
    precise_bn: int
