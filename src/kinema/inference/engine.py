"""What runs a model: anything that turns a batch of uint8 clips into its outputs."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from kinema.machine import Parallelism
from kinema.video.picture import Pixels

Floats = NDArray[np.float32]


class Outputs(NamedTuple):
    """A model's outputs for one clip or, with a leading axis, for a batch."""

    probabilities: Floats
    logits: Floats
    """These are already divided by the temperature."""
    frame_logits: Floats
    """These have shape (steps, classes). Under a class token there is one step."""
    embeddings: Floats


@dataclass(frozen=True)
class Placement:
    """Where and how an engine runs."""

    device: str
    precision: str
    parallelism: Parallelism


class Engine(Protocol):
    placement: Placement

    def __call__(self, clips: Pixels) -> Outputs:
        """Takes uint8 clips of shape (B, T, 3, H, W)."""
        ...
