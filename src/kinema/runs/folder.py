"""A run folder. It holds no path to itself, so it can be moved."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from kinema import __version__
from kinema.config.settings import Settings
from kinema.datasets import Dataset, Sample
from kinema.datasets.audit import Known, VideoInfo
from kinema.datasets.selection import Selection
from kinema.datasets.tables import read_own_table
from kinema.errors import KinemaError
from kinema.files import PARTIAL, PathLike, read_json, read_text, write_json, write_text
from kinema.formats import FORMAT, current
from kinema.outputs import OutputExists
from kinema.runs.metadata import WEIGHTS


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.config, self.split = self.path / "config.json", self.path / "split.csv"
        self.state, self.weights = self.path / "state.safetensors", self.path / WEIGHTS
        self.metrics, self.predictions = self.path / "metrics.jsonl", self.path / "predictions.csv"
        self.report, self.lock = self.path / "report.html", self.path / ".lock"
        self.videos = self.path / "videos.json"
        self.scores = self.path / "scores.json"
        """Written last: a run is finished once this exists."""

    def files(self) -> list[Path]:
        """Lists the files of a run that exist here, the one that marks it as finished first."""
        own = [self.scores, self.weights, self.state, self.split, self.videos, self.metrics]
        own += [
            self.predictions,
            self.report,
            *self.path.glob("tensorboard/events.out.tfevents.*"),
            self.config,
        ]
        return [file for file in own if os.path.lexists(file)]

    def refuse_if_taken(self, overwrite: bool = False, advice: str = "") -> None:
        """A run is replaced only on request, even by the command that made it."""
        if self.path.exists() and not self.path.is_dir():
            raise KinemaError(f"{self.path}: is a file; --out takes a folder")
        if not overwrite and (taken := self.files()) and not self.has_learnt_nothing():
            raise OutputExists(
                f"{self.path}: already holds a run ({taken[0].name}); "
                f"choose another --out, {advice}or replace it with --overwrite"
            )

    def has_learnt_nothing(self) -> bool:
        """Tells whether this is a run that failed before its first save, and so holds nothing to lose."""
        try:
            began = "signature" in self.read_config()
        except KinemaError:
            return False
        return began and set(self.files()) <= {self.config, self.split, self.videos}

    def refuse_to_share(self) -> None:
        """Another command's report and scores would pass for the run's own."""
        if self.config.is_file() and self.path.is_dir() and (self.weights.exists() or self.split.exists()):
            raise KinemaError(
                f"{self.path}: holds a run, whose report this would replace; choose another --out"
            )

    def clear(self) -> None:
        """Removes the run, and nothing else that lies in its folder."""
        for file in self.files():
            file.unlink()

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out. The system lets go of the lock if this process is killed."""
        is_new = not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.lock, timeout=0).acquire()
        except Timeout:
            raise KinemaError(f"{self.path}: another run is using this folder") from None
        except OSError as error:
            raise KinemaError(f"cannot write {self.path}: {error.strerror}") from None
        with lock:
            for leftover in self.path.glob(f".*{PARTIAL}*"):
                leftover.unlink()
            try:
                yield
            finally:
                if is_new and not self.config.exists():  # leave no empty folder behind
                    with suppress(OSError):
                        self.lock.unlink(missing_ok=True)
                        self.path.rmdir()

    def write_config(self, settings: Settings, /, **about: Any) -> None:
        about = {"format": FORMAT, **about, "kinema": __version__, "settings": settings.model_dump()}
        write_json(self.config, about)

    def read_config(self) -> dict[str, Any]:
        return current(read_json(self.config), self.config)

    def write_data(self, selection: Selection) -> None:
        dataset = selection.dataset
        write_text(self.split, Dataset(dataset.root, selection.samples).table())
        videos = {dataset.relative(path): info for path, info in selection.audit.videos.items()}
        left_out = {dataset.relative(sample.name): why for sample, why in selection.left_out.items()}
        write_text(self.videos, json.dumps({"format": FORMAT, "videos": videos, "left_out": left_out}))

    def read_split(self, root: str, classes: list[str]) -> list[Sample]:
        return read_own_table(self.split, root, classes)

    def read_videos(self) -> Known:
        videos = self._read_data()["videos"]
        return {path: VideoInfo(*info)._replace(size=tuple(info[3])) for path, info in videos.items()}

    def read_left_out(self) -> dict[str, str] | None:
        """Returns the reasons by relative name, or None for format 1, which did not keep them."""
        return self._read_data()["left_out"]

    def _read_data(self) -> dict[str, Any]:
        stored = read_json(self.videos)
        return current(
            stored if isinstance(stored.get("format"), int) else {"format": 1, "videos": stored}, self.videos
        )

    def write_history(self, history: list[dict[str, Any]]) -> None:
        write_text(self.metrics, "".join(json.dumps(epoch) + "\n" for epoch in history), durable=False)

    def read_history(self) -> list[dict[str, Any]]:
        return (
            [json.loads(line) for line in read_text(self.metrics).splitlines()]
            if self.metrics.exists()
            else []
        )
