"""What a weights file says about itself: enough to predict with that file alone."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kinema.config.base import Group
from kinema.config.clip import ClipSettings
from kinema.config.probe import ProbeLayout
from kinema.errors import KinemaError
from kinema.names import class_key
from kinema.runs.tensors import read_tensors

WEIGHTS = "model.safetensors"


class Prototypes(Group):
    """Embeddings of training clips, and the cosine distance from them beyond which a clip is unfamiliar."""

    width: int
    vectors: str
    """Rows of int8 in base64."""
    limit: float


class ModelMetadata(Group):
    clip: ClipSettings
    classes: list[str]
    temperature: float = 1.0
    multi_label: bool = False
    background: str | None = None
    thresholds: dict[str, float] = {}  # noqa: RUF012
    """The least probability of each class in a timeline, where one has been fitted."""
    covers_long_clips: bool = False
    """Whether a clip that is longer than the views cover gets more of them."""
    fold: int | None = None
    """Which of its benchmark's official splits the model was trained on."""
    fps: float | None = None
    """The frame rate that was given in training for footage without a clock of its own."""
    footage: dict[str, Any] = {}  # noqa: RUF012
    """The footage that the model has seen, so that it is never scored by accident."""
    probe: ProbeLayout | None = None
    prototypes: Prototypes | None = None
    out_of_fold: dict[str, Any] = {}  # noqa: RUF012
    """The cross-validated predictions of a model that was fitted on all of its data."""

    @property
    def background_index(self) -> int:
        """The number of the background class, or -1 if there is none."""
        keys = [class_key(name) for name in self.classes] if self.background else []
        wanted = class_key(self.background or "")
        return keys.index(wanted) if wanted in keys else -1

    @classmethod
    def from_document(cls, document: dict[str, Any] | None, source: Path) -> "ModelMetadata":
        if document is None:
            raise KinemaError(f"{source}: holds weights from elsewhere; `kinema import` makes a run of them")
        try:
            return cls.model_validate(document)
        except ValidationError as invalid:
            raise KinemaError(
                f"{source}: its description is damaged at {invalid.errors()[0]['loc']}"
            ) from None


def weights_file(model: Path) -> Path:
    """Returns the file that a MODEL argument means."""
    path = model / WEIGHTS if model.is_dir() else model
    if path.is_file():
        return path
    if (model / "config.json").is_file():
        raise KinemaError(f"{model}: this run has not finished; go on with `kinema train ... --resume`")
    raise KinemaError(
        f"{model}: " + (f"not a run, as it has no {WEIGHTS}" if model.is_dir() else "no such run or file")
    )


def metadata_of(path: Path) -> ModelMetadata | None:
    """Returns a weights file's metadata, or None for a checkpoint from elsewhere."""
    document = read_tensors(path, header_only=True)[1] if path.suffix == ".safetensors" else None
    return ModelMetadata.from_document(document, path) if document else None
