"""`kinema export`."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from kinema.acceleration.export import quantise, random_clips, write_onnx
from kinema.config.data import DataSettings
from kinema.config.keywords import takes_settings
from kinema.datasets import Sample
from kinema.datasets.selection import NothingToScore
from kinema.errors import KinemaError, UnreadableVideo, UsageError
from kinema.evaluation.scoring import score
from kinema.files import PathLike, replacing
from kinema.inference.onnx import require
from kinema.outputs import Output, output_path
from kinema.preprocess.reader import stack_clips
from kinema.progress import log, track
from kinema.report.results import Exported
from kinema.video.picture import Pixels
from kinema.workflows.held_out import held_out
from kinema.workflows.recognizer import Recognizer, as_recognizer, load

_CALIBRATION_CLIPS, _CHECKED_CLIPS = 64, 100
_TOLERANCE = 2e-3  # of the largest output; float32 runtimes differ by about a thousandth of that


@takes_settings(DataSettings)
def export(
    model: PathLike | Recognizer,
    out: PathLike,
    *,
    int8: bool = False,
    calibrate: PathLike | None = None,
    overwrite: bool = False,
    **data_settings: Any,
) -> Exported:
    """Writes `out` only once it has given PyTorch's answers on fresh input."""
    name = model.file.parent if isinstance(model, Recognizer) else model
    path, settings = output_path(out, name), DataSettings.parse(data_settings)
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"{path}: the file's name must end in .onnx")
    if int8 != bool(calibrate):
        raise UsageError(
            "--int8 and --calibrate DATA go together: ranges are measured on your training clips"
        )
    output = Output(path, "export", [name], overwrite)
    require("onnx", "onnxscript", "onnxruntime")
    source = as_recognizer(model, precision="fp32", device="cpu")
    checked, are_held_out = _to_check(source, calibrate, settings) if calibrate else ([], False)
    with tempfile.TemporaryDirectory() as folder:
        made = Path(folder, "float.onnx")
        log.info(f"Exporting {name}")
        write_onnx(source.video_model, source.metadata, made)
        result: dict[str, Any] = {
            "file": str(path),
            "difference": _difference(source, load(made, device="cpu")),
        }
        if calibrate:
            exact, made = made, Path(folder, "int8.onnx")
            quantise(exact, made, source.metadata, _calibration_batches(source, calibrate, settings))
            before, after = (score(load(file, device="cpu").predictor, checked) for file in (exact, made))
            result |= {
                "videos": len(after.videos),
                "agreement": float(np.mean(before.probabilities.argmax(1) == after.probabilities.argmax(1))),
                "top1_before": before.summary()["top1"] if are_held_out else None,
                "top1_after": after.summary()["top1"] if are_held_out else None,
            }
        with output.writing(), replacing(path) as scratch:
            shutil.copyfile(made, scratch)
    return Exported(result, bytes=path.stat().st_size)


def _to_check(source: Recognizer, data: PathLike, settings: DataSettings) -> tuple[list[Sample], bool]:
    """Returns the clips to check int8 on, and whether they are held out. A model may have seen them all."""
    try:
        return held_out(source.metadata, source.file, data, None, settings).samples, True
    except NothingToScore:
        return _some_training_clips(source, data, settings, _CHECKED_CLIPS), False


def _some_training_clips(
    source: Recognizer, data: PathLike, settings: DataSettings, most: int
) -> list[Sample]:
    samples = held_out(source.metadata, source.file, data, "train", settings).samples
    return [samples[number] for number in np.unique(np.linspace(0, len(samples) - 1, most).astype(int))]


def _difference(source: Recognizer, exported: Recognizer) -> float:
    """Compares the outputs at other batch sizes than the one that was traced, also where nothing moves."""
    worst = 0.0
    for count in (1, 3):
        clips = random_clips(source.metadata, count)
        clips[2:] = clips[2:, :1]
        for wanted, found in zip(
            source.predictor.engine(clips), exported.predictor.engine(clips), strict=True
        ):
            difference = float(np.abs(found - wanted).max() / max(np.abs(wanted).max(), 1e-6))
            if not difference <= _TOLERANCE:
                raise KinemaError(
                    f"the exported model differs from PyTorch's by {difference:.1e}, so it was not kept"
                )
            worst = max(worst, difference)
    return worst


def _calibration_batches(source: Recognizer, data: PathLike, settings: DataSettings) -> Iterator[Pixels]:
    samples = _some_training_clips(source, data, settings, _CALIBRATION_CLIPS)
    for sample in track(samples, "Calibrating", len(samples)):
        try:
            yield stack_clips([source.predictor.reader.centre_view(sample)])
        except UnreadableVideo as error:
            log.warning(f"skipped {error}")
