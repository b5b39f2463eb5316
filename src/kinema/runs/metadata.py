"""What a weights file says about itself: enough to predict with that file alone."""

from pathlib import Path
from typing import Any

from pydantic import ValidationError

from kinema.config.base import Group
from kinema.config.clip import ClipSettings
from kinema.errors import KinemaError
from kinema.runs.tensors import read_tensors

WEIGHTS = "model.safetensors"


class ModelMetadata(Group):
    clip: ClipSettings
    classes: list[str]
    temperature: float = 1.0
    multi_label: bool = False
    background: str | None = None
    thresholds: dict[str, float] = {}  # noqa: RUF012
    """For timelines, by class."""
    trained: list[str] = []  # noqa: RUF012
    """Identities of the training clips, so that they are never scored by accident."""
    leaked: list[str] = []  # noqa: RUF012
    """Of clips that showed the same footage, and of those that the starting weights were trained on."""

    @classmethod
    def stored(cls, document: dict[str, Any] | None, source: Path) -> "ModelMetadata":
        if document is None:
            raise KinemaError(f"{source}: holds weights from elsewhere; `kinema import` makes a run of them")
        try:
            return cls.model_validate(document)
        except ValidationError as invalid:
            raise KinemaError(
                f"{source}: its description is damaged at {invalid.errors()[0]['loc']}"
            ) from None


def weights_file(model: Path) -> Path:
    """The file that a MODEL argument means."""
    path = model / WEIGHTS if model.is_dir() else model
    if path.is_file():
        return path
    if (model / "config.json").is_file():
        raise KinemaError(f"{model}: this run has not finished; go on with `kinema train ... --resume`")
    raise KinemaError(
        f"{model}: " + (f"not a run, as it has no {WEIGHTS}" if model.is_dir() else "no such run or file")
    )


def metadata_of(path: Path) -> ModelMetadata | None:
    """None for a checkpoint from elsewhere."""
    document = read_tensors(path, header_only=True)[1] if path.suffix == ".safetensors" else None
    return ModelMetadata.stored(document, path) if document else None
