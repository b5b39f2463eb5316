"""Which frames a video has, and when each is shown."""

import json
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kinema.video.picture import AS_STORED, Display

FOLDER_FPS = 30.0
"""The frame rate of numbered frames and TIFF stacks, unless they state one or the user does."""
ORIGIN_TAG = "kinema prepared from "
"""Begins a prepared video's comment; its original's digest follows, and stands for it too."""


@dataclass(frozen=True)
class Index:
    times: NDArray[np.float64]
    """When each frame is shown, in seconds from the first."""
    duration: float
    height: int
    width: int
    codec: str
    digest: str
    """A hash of the encoded pictures, which is the same for a copy under any name."""
    display: Display = AS_STORED
    assumed_fps: float | None = None
    """The rate behind `times` where the footage states none, and None where it has its own clock."""
    timestamps: NDArray[np.int64] | None = None
    """Each frame's timestamp in the stream's units; None where seeking cannot be trusted."""
    keys: NDArray[np.int64] | None = None
    """The numbers of the frames at which decoding can begin."""
    pictures: list[str] | None = None
    """The file names in a folder of frames."""
    pages: NDArray[np.int64] | None = None
    """In a TIFF stack, the page that holds each channel of each frame."""
    revision: str = ""
    """In a folder of frames, a hash that changes when its files are written again."""

    def to_json(self) -> bytes:
        return json.dumps(vars(self), default=np.ndarray.tolist).encode()

    @classmethod
    def from_json(cls, content: bytes) -> "Index":
        stored = json.loads(content)
        arrays = {
            name: np.array(stored[name]) for name in ("times", "timestamps", "keys", "pages") if stored[name]
        }
        return cls(**stored | arrays | {"display": Display(*stored["display"])})


def duration_of(times: NDArray[np.float64], interval: float, last_shown: float = 0.0) -> float:
    """The last frame lasts as long as most do, or as the file says; `interval` serves for a lone frame."""
    usual = float(np.median(np.diff(times))) if len(times) > 1 else interval
    return float(times[-1]) + max(usual, last_shown)
