"""All the settings of a training run together."""

from kinema.config.clip import ClipSettings
from kinema.config.data import DataSettings
from kinema.config.machine import MachineSettings, ProcessSettings
from kinema.config.training import TrainSettings


class Settings(ProcessSettings, MachineSettings, TrainSettings, ClipSettings, DataSettings):
    """All that decides a run."""
