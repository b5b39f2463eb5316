"""HDR → SDR, after ITU-R BT.2100 (the signals) and BT.2408 (where white lies)."""

from functools import cache

import numpy as np
from av.video import VideoFrame
from av.video.reformatter import ColorTrc
from numpy.typing import NDArray

HDR = (ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67)
_WHITE_NITS, _KNEE, _SDR_GAMMA = 203, 0.7, 2.4
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], np.float32
)
_LUMINANCE = np.array([0.2627, 0.6780, 0.0593], np.float32)


@cache
def _light(transfer: int) -> NDArray[np.float32]:
    """For each 12-bit signal: nits under PQ, scene light from 0 to 1 under HLG."""
    signal = np.linspace(0, 1, 4096)
    if transfer == ColorTrc.SMPTE2084:
        root = signal ** (32 / 2523)
        light = 10_000 * (np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)) ** (8192 / 1305)
    else:
        light = np.where(
            signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        )
    return light.astype(np.float32)


def tone_mapped(signal: np.ndarray, transfer: int) -> NDArray[np.uint8]:
    """From 16-bit BT.2020 RGB. Tones up to a knee below white are kept; brighter ones roll off."""
    nits = _light(transfer)[signal >> 4]
    if transfer == ColorTrc.ARIB_STD_B67:  # as on the 1000-nit reference display
        nits = nits * (1000 * (nits @ _LUMINANCE)[..., None] ** 0.2)
    light = np.maximum(nits @ _BT2020_TO_BT709.T / _WHITE_NITS, 0)
    peak = np.maximum(light.max(-1, keepdims=True), _KNEE)  # one factor for all three keeps the hue
    light *= (_KNEE + (1 - _KNEE) * np.tanh((peak - _KNEE) / (1 - _KNEE))) / peak
    return (255 * light ** (1 / _SDR_GAMMA) + 0.5).astype(np.uint8)


def only_tagged_as_pq(frame: VideoFrame) -> bool:
    """Whether this is SDR under the wrong label: it names no mastering display, and it reaches the top of
    the signal, which as PQ would be 10,000 nits, far above what anything is graded for.
    """
    if frame.side_data.get("MASTERING_DISPLAY_METADATA") is not None:
        return False
    return float((frame.to_ndarray(format="rgb24", threads=1).max(-1) >= 250).mean()) > 2e-5
