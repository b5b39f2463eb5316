"""The runs of a comparison, and the folders that they are kept in."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kinema.config.settings import Settings
from kinema.errors import UsageError
from kinema.files import read_json
from kinema.outputs import file_checksum
from kinema.runs.folder import RunFolder
from kinema.workflows.configure import run_settings
from kinema.workflows.training_data import parent_files

_NO_EFFECT = frozenset({"devices", "device", "workers", "root", "classes", "save_every"})
"""Settings that may differ between two calls that share their runs, unless the arms differ in them."""


class Job(NamedTuple):
    variant: str
    seed: int
    given: dict[str, Any]
    run: RunFolder


def plan_jobs(out: Path, variants: dict[str, dict[str, Any]], seeds: int, folds: int | None) -> list[Job]:
    """Lists the runs seed by seed, so that a comparison that is cut short has paired runs."""
    if len({own.get("seed") for own in variants.values()}) > 1:
        raise UsageError("arms are paired by seed, so it cannot be varied; use --seeds N")
    variants = {name: own | ({"cv_folds": folds} if folds else {}) for name, own in variants.items()}
    resolved = {name: run_settings(own) for name, own in variants.items()}
    ignored = {name for name in _NO_EFFECT if len({getattr(one, name) for one in resolved.values()}) == 1}
    jobs = []
    for name, settings in resolved.items():
        folder = _folder(out / "runs", name, settings, ignored | {"seed"})
        for seed in range(settings.seed, settings.seed + seeds):
            for fold in range(1, folds + 1) if folds else [None]:
                run = RunFolder(folder / (f"seed-{seed}-fold-{fold}" if fold else f"seed-{seed}"))
                given = variants[name] | {"seed": seed} | ({"cv_fold": fold} if fold else {})
                jobs.append(Job(name, seed, given, run))
    return sorted(jobs, key=lambda job: job.seed)


def _folder(runs: Path, name: str, settings: Settings, ignored: set[str]) -> Path:
    """The settings and the starting weights name the folder, so changed ones never meet an old run.

    Settings at their defaults do not count, so that one which a later release adds changes nothing.
    """
    defaults, values = Settings().flat(), settings.flat()
    changed = {
        key: value for key, value in values.items() if value != defaults.get(key) and key not in ignored
    }
    parents = [file_checksum(file) for file in parent_files(settings)]
    key = _key([sorted(changed.items()), parents])
    earlier = [*runs.glob(f"*-{key}")]
    if not (earlier or parents or changed.keys() & _NO_EFFECT):
        earlier += _of_format_1(runs, values)
    slug = re.sub(r"[^\w.=]+", "-", name).strip("-.")[:60]
    return earlier[0] if earlier else runs / f"{slug}-{key}"


def _of_format_1(runs: Path, values: dict[str, Any]) -> Iterator[Path]:
    """Format 1 named a folder after all the settings that there were, which its configs list."""
    for config in runs.glob("*/seed-*/config.json"):
        if (stored := read_json(config))["format"] == 1:
            names = [
                name for name in Settings.dotted(stored["settings"]) if name not in {*_NO_EFFECT, "seed"}
            ]
            if config.parent.parent.name.endswith(_key({name: values.get(name) for name in names})):
                yield config.parent.parent


def _key(described: object) -> str:
    return hashlib.sha1(ascii(described).encode()).hexdigest()[:8]
