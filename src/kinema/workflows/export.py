"""`kinema export`."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from kinema.acceleration.export import quantise, random_clips, require, write_onnx
from kinema.config.data import DataSettings
from kinema.datasets import read_dataset
from kinema.datasets.selection import for_scoring
from kinema.errors import KinemaError, UnreadableVideo, UsageError
from kinema.files import PathLike, replacing
from kinema.preprocess.reader import stacked
from kinema.preprocess.sampling import View
from kinema.progress import log, track
from kinema.workflows.recognizer import Recognizer, load

_CALIBRATION_CLIPS = 64
_TOLERANCE = 2e-3  # of the largest output; float32 runtimes differ by about a thousandth of that


def export(
    model: PathLike,
    out: PathLike,
    *,
    int8: bool = False,
    calibrate: PathLike | None = None,
    **data_settings: Any,
) -> dict[str, Any]:
    """Writes `out` only once it has given PyTorch's answers on fresh input."""
    path, settings = Path(out), DataSettings.parse(data_settings)
    if path.suffix != ".onnx":
        raise UsageError(f"{path}: the file's name must end in .onnx")
    if int8 != bool(calibrate):
        raise UsageError(
            "--int8 and --calibrate DATA go together: ranges are measured on your training clips"
        )
    require("onnx", "onnxscript", "onnxruntime")
    source = load(model, precision="fp32", device="cpu")
    held_out = source.select(calibrate, None, settings) if calibrate else None
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, "float.onnx")
        log.info(f"Exporting {source.metadata.clip.model}")
        write_onnx(source.model, source.metadata, made)
        result: dict[str, Any] = {
            "file": str(path),
            "difference": _difference(source, load(made, device="cpu")),
        }
        if calibrate and held_out:
            exact, made = made, Path(folder, "int8.onnx")
            quantise(exact, made, _calibration_batches(source, calibrate, settings))
            before, after = (load(file, device="cpu").score(held_out).summary() for file in (exact, made))
            result |= {"videos": after["videos"], "top1_before": before["top1"], "top1_after": after["top1"]}
        with replacing(path) as scratch:
            shutil.copyfile(made, scratch)
    return result | {"bytes": path.stat().st_size}


def _difference(source: Recognizer, exported: Recognizer) -> float:
    """At other batch sizes than the one that was traced."""
    worst = 0.0
    for count in (1, 3):
        clips = random_clips(source.metadata, count)
        for wanted, found in zip(source.scorer.engine(clips), exported.scorer.engine(clips), strict=True):
            difference = float((found - wanted).abs().max() / wanted.abs().max().clamp(min=1e-6))
            if not difference <= _TOLERANCE:
                raise KinemaError(
                    f"the exported model differs from PyTorch's by {difference:.1e}, so it was not kept"
                )
            worst = max(worst, difference)
    return worst


def _calibration_batches(source: Recognizer, data: PathLike, settings: DataSettings) -> Iterator[Tensor]:
    samples = for_scoring(read_dataset(data, settings), "train", set(source.metadata.trained), ()).samples
    chosen = np.unique(np.linspace(0, len(samples) - 1, _CALIBRATION_CLIPS).astype(int))
    for number in track(chosen, "Calibrating", len(chosen)):
        try:
            yield stacked(source.scorer.reader.views(samples[number], [View()]))
        except UnreadableVideo as error:
            log.warning(f"skipped {error}")
