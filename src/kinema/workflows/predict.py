"""`kinema predict`."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from kinema.datasets import Sample
from kinema.errors import KinemaError, UnreadableVideo
from kinema.inference.recognizer import Recognizer
from kinema.progress import track
from kinema.video.names import find_videos


def videos_in(paths: Sequence[str]) -> list[str]:
    """Files as they are given, and the videos at any depth in folders."""
    videos = []
    for path in paths:
        found = list(find_videos(path)) if os.path.isdir(path) else [path]
        if not found:
            raise KinemaError(f"{path}: no videos found")
        videos += found
    return videos


def predict(
    recognizer: Recognizer, videos: Sequence[str], top: int, views: str | None
) -> Iterator[dict[str, Any]]:
    """For each video its predictions and embedding, or else the reason why it could not be read."""
    verdicts = track(
        recognizer.scorer.verdicts([Sample(video) for video in videos], views), "Predicting", len(videos)
    )
    for video, verdict in zip(videos, verdicts, strict=True):
        if isinstance(verdict, UnreadableVideo):
            yield {"video": video, "error": verdict.reason}
        else:
            ranked = [prediction._asdict() for prediction in recognizer.ranked(verdict, top)]
            yield {"video": video, "predictions": ranked, "embedding": verdict.embedding.numpy()}
