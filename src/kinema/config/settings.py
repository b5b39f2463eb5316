"""All the settings of a training run together."""

from kinema.config.clip import ClipSettings
from kinema.config.data import DataSettings
from kinema.config.machine import MachineSettings, ProcessSettings
from kinema.config.training import TrainSettings

COMMON_SETTINGS = frozenset({
    "model", "recipe", "init", "epochs", "batch_size", "size", "ghost.probability", "multi_label",
    "background", "group_by", "seed", "device", "devices",
})  # fmt: skip
"""The settings that `--help` shows for the commands that take them all."""


class Settings(ProcessSettings, MachineSettings, TrainSettings, ClipSettings, DataSettings):
    """All that decides a run."""
