"""The arms of a comparison: from `--vary`, or from a file."""

from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from kinema.config import recipes
from kinema.config.settings import Settings
from kinema.errors import KinemaError, UsageError, unknown

SHIPPED = recipes.FOLDER / "arms"
MAX_ARMS = 200


@dataclass
class Arms:
    settings: dict[str, dict[str, Any]]
    """By name; the first is the baseline."""
    common: dict[str, Any] = field(default_factory=dict)
    paper: dict[str, float] = field(default_factory=dict)
    measure: str | None = None


def read_arms(file: str | None, vary: dict[str, list[Any]]) -> Arms:
    """The file's arms, crossed with every combination of the varied values."""
    arms = _from_file(file) if file else Arms({"": {}})
    vary = Settings.dotted(vary)
    count = len(arms.settings)
    for values in vary.values():
        count *= len(values)
    if not 2 <= count <= MAX_ARMS:
        raise UsageError(
            f"a comparison takes 2 to {MAX_ARMS} arms, not {count}: give --vary KEY=A,B or --arms FILE"
        )
    crossed = {}
    for (name, own), values in product(arms.settings.items(), list(product(*vary.values()))):
        varied = dict(zip(vary, values, strict=True))
        crossed[" ".join([name, *(f"{key}={value}" for key, value in varied.items())]).strip()] = own | varied
    if len(crossed) < count:
        raise UsageError("--vary names a value twice")
    arms.settings = crossed
    return arms


def _from_file(file: str) -> Arms:
    path = Path(file) if Path(file).is_file() else SHIPPED / f"{file}.toml"
    if not path.is_file():
        raise unknown("arms file", file, sorted(shipped.stem for shipped in SHIPPED.iterdir()))
    stored = recipes.read_toml(path)
    listed, measure = stored.pop("arms", None), stored.pop("measure", None)
    if not isinstance(listed, dict) or not all(isinstance(arm, dict) for arm in listed.values()):
        raise KinemaError(f"{path}: needs a table for each arm, such as [arms.baseline]")
    paper = {name: arm.pop("paper") for name, arm in listed.items() if "paper" in arm}
    try:
        return Arms(
            {name: Settings.dotted(arm) for name, arm in listed.items()},
            Settings.dotted(stored),
            paper,
            measure,
        )
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
