"""Where a run stands, and saving that so that the run can be resumed."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from kinema.runs.tensors import read_tensors, write_tensors

EpochMetrics = dict[str, Any]
"""One line of metrics.jsonl: `epoch`, `step`, `lr`, and the `train_` and `val_` metrics."""
_SAVING_FRACTION = 0.03  # short epochs are not all saved, or saving would take longer than they do


@dataclass
class TrainState:
    """All of a run's state but its tensors."""

    samples: int = 0
    history: list[EpochMetrics] = field(default_factory=list)
    sums: list[float] = field(default_factory=lambda: [0.0] * 4)
    """What the train step has returned, added up over this epoch so far."""
    seconds: float = 0.0
    waited: float = 0.0
    unreadable: dict[str, str] = field(default_factory=dict)
    best_epoch: int | None = None
    scaler: dict[str, Any] = field(default_factory=dict)
    stopped_early: bool = False


class Checkpoint:
    """The file that a run is resumed from, and when it is due to be written again."""

    def __init__(self, path: Path, every: float) -> None:
        self.path, self._every = path, every
        self._saved_at, self._took = time.monotonic(), 0.0

    def is_due(self, after_epoch: bool) -> bool:
        interval = min(self._every, self._took / _SAVING_FRACTION) if after_epoch else self._every
        return time.monotonic() - self._saved_at >= interval

    def load(self) -> tuple[dict[str, Tensor], TrainState] | None:
        if not self.path.exists():
            return None
        tensors, document = read_tensors(self.path)
        return tensors, TrainState(**document or {})

    def save(self, tensors: dict[str, Tensor], state: TrainState, *, writes: bool) -> None:
        """Every process calls this, and the one that `writes` does so."""
        started = time.monotonic()
        if writes:
            write_tensors(self.path, tensors, asdict(state))
        self._saved_at = time.monotonic()
        self._took = self._saved_at - started
