"""The page of `kinema explain`."""

from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from kinema.explanation import Explanation
from kinema.report.pages import write_page

_HEAT_COLOURS = np.array([(0, 0, 0), (120, 20, 160), (240, 60, 30), (255, 235, 60)])


def model_section(
    name: str, classes: list[str], target: int, ranked: Any, found: Explanation
) -> dict[str, Any]:
    def pictures(frames: Tensor) -> list[np.ndarray]:
        return list(frames.permute(0, 2, 3, 1).numpy())

    def voted(frames: Tensor, votes: list[int]) -> list[tuple[np.ndarray, str, bool]]:
        return [
            (frame, classes[vote], vote == target)
            for frame, vote in zip(pictures(frames), votes, strict=True)
        ]

    return {
        "name": name,
        "ranked": ranked,
        "frames": pictures(found.frames),
        "original": voted(found.frames, found.votes),
        "ghost": voted(found.ghost_frames, found.ghost_votes),
        "warped": {stage: pictures(frames) for stage, frames in found.warped.items()},
        "heat": list(heated(np.stack(pictures(found.frames)), found.heat.numpy())),
    }


def heated(frames: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """Grey frames (T, H, W, 3) that glow where the heat (T, H, W) is."""
    stops = np.linspace(0, 1, len(_HEAT_COLOURS))
    glow = np.stack([np.interp(heat, stops, channel) for channel in _HEAT_COLOURS.T], -1)
    cover = 0.75 * np.sqrt(heat[..., None])
    return (frames.mean(-1, keepdims=True) * (1 - cover) + glow * cover).astype(np.uint8)


def write_explanation(path: Path, video: str, label: str, models: list[dict[str, Any]]) -> None:
    write_page(path, "explanation.html", title=video, label=label, models=models)
