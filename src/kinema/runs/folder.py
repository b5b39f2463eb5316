"""A run folder. It holds no path to itself, so it can be moved."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from kinema import __version__
from kinema.config.settings import Settings
from kinema.datasets import Dataset
from kinema.datasets.audit import Known
from kinema.datasets.selection import Selection
from kinema.errors import KinemaError
from kinema.evaluation.metrics import Scores
from kinema.files import PARTIAL, PathLike, csv_text, read_json, read_text, write_json, write_text
from kinema.formats import FORMAT, current
from kinema.runs.metadata import WEIGHTS
from kinema.video.copies import Facts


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

    def refuse_if_taken(self, advice: str = "choose another --out") -> None:
        if self.path.exists() and not self.path.is_dir():
            raise KinemaError(f"{self.path}: is a file; --out takes a folder")
        files = self.config, self.split, self.state, self.weights, self.metrics, self.predictions, self.report
        if taken := next((file for file in (*files, self.videos, self.scores) if file.exists()), None):
            raise KinemaError(f"{self.path}: already holds a run ({taken.name}); {advice}")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps other runs out. The system lets go of the lock if this process is killed."""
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
            yield

    def write_config(self, settings: Settings, **facts: Any) -> None:
        write_json(
            self.config, {"format": FORMAT, "kinema": __version__, **facts, "settings": settings.model_dump()}
        )

    def read_config(self) -> dict[str, Any]:
        return current(read_json(self.config), self.config)

    def write_data(self, selection: Selection) -> None:
        dataset = selection.audit.dataset
        write_text(self.split, Dataset(dataset.root, selection.samples).table())
        write_text(
            self.videos, json.dumps({dataset.relative(path): f for path, f in selection.audit.facts.items()})
        )

    def read_videos(self) -> Known:
        stored = read_json(self.videos) if self.videos.exists() else {}
        return {path: Facts(*facts)._replace(size=tuple(facts[3])) for path, facts in stored.items()}

    def write_history(self, history: list[dict[str, Any]]) -> None:
        write_text(self.metrics, "".join(json.dumps(epoch) + "\n" for epoch in history), durable=False)

    def read_history(self) -> list[dict[str, Any]]:
        return (
            [json.loads(line) for line in read_text(self.metrics).splitlines()]
            if self.metrics.exists()
            else []
        )

    def write_predictions(self, scores: Scores, selection: Selection) -> None:
        """`group` is the sample's group, or else its recording: what must not count as independent."""
        names, relative = np.array(scores.classes, object), selection.audit.dataset.relative
        groups = {sample.name: sample.group or relative(sample.path) for sample in selection.samples}
        rows: list[tuple[object, ...]] = [("video", "label", "predicted", "probability", "right", "group")]
        for video, labels, chosen, row, right in zip(
            scores.videos, scores.labels, scores.chosen(), scores.probabilities, scores.right, strict=True
        ):
            verdict = ";".join(names[chosen]), round(float(row.max()), 6), int(right)
            rows.append((relative(video), ";".join(names[labels]), *verdict, groups[video]))
        write_text(self.predictions, csv_text(rows))
