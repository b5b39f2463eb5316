"""Bringing deep, signed and floating-point frames to 8 bits, with one scale for a whole video."""

from collections.abc import Iterable

import numpy as np
from av.video import VideoFrame
from numpy.typing import NDArray

Levels = tuple[float, float]
"""The values that become black and white."""


def is_deep_grey(frame: VideoFrame) -> bool:
    return frame.format.name.startswith("gray") and frame.format.components[0].bits > 8


def grey_values(frame: VideoFrame) -> np.ndarray:
    is_float = frame.format.name.startswith("grayf")
    return frame.to_ndarray(format="grayf32le" if is_float else "gray16le", threads=1)


def full_range(dtype: np.dtype) -> Levels:
    return (0.0, 1.0) if dtype.kind in "fb" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))


def measure_levels(frames: Iterable[np.ndarray]) -> Levels | None:
    """Finds the lowest and highest value in all the frames, leaving out a sensor's hot and dead pixels.

    Frames that fill over half of their number type's range keep that range, as a viewer would show them.
    """
    extremes, black, white = [], 0.0, 1.0
    for values in frames:
        black, white = full_range(values.dtype)
        if values.dtype.kind == "f":
            values = np.where(np.isfinite(values), values, np.nan)
        left, right = (values[:, :-1], values[:, 1:]) if values.shape[1] > 1 else (values, values)
        # The last two are the extremes that two neighbouring pixels both reach.
        extremes.append(
            [*_extremes(values, values), *_extremes(np.maximum(left, right), np.minimum(left, right))]
        )
    if not extremes:
        return None
    low, _, shared_low, _ = np.fmin.reduce(extremes).tolist()
    _, high, _, shared_high = np.fmax.reduce(extremes).tolist()
    if (shared := shared_high - shared_low) > 0:
        low = low if shared_low - low <= shared else shared_low
        high = high if high - shared_high <= shared else shared_high
    fills_its_type = black <= low and high <= white and high - low > (white - black) / 2
    return (low, high) if high > low and not fills_its_type else (black, white)


def _extremes(for_lowest: np.ndarray, for_highest: np.ndarray) -> Levels:
    return float(np.fmin.reduce(for_lowest, None)), float(np.fmax.reduce(for_highest, None))


def to_8_bits(values: np.ndarray, levels: Levels) -> NDArray[np.uint8]:
    """Values beyond the levels are clipped, and those that are no numbers become black."""
    black, white = levels
    scaled: np.ndarray = values.astype(np.float32 if values.itemsize <= 2 else np.float64)
    scaled -= black
    scaled *= 256 / (white - black)
    return np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled).astype(np.uint8)
