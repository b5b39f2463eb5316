"""`kinema predict`: labels and embeddings for many videos, going on past unreadable ones."""

import os
from collections.abc import Generator, Sequence
from typing import Any

import numpy as np

from kinema.errors import KinemaError, UnreadableVideo, UsageError, some
from kinema.files import replacing
from kinema.outputs import Output, output_path
from kinema.progress import log, track
from kinema.video.names import find_videos
from kinema.workflows.recognizer import Recognizer, views_text


def videos_in(paths: Sequence[str]) -> list[str]:
    """Lists files as they are given, and the videos at any depth in folders."""
    videos = []
    passed_over: list[str] = []
    for path in paths:
        found = list(find_videos(path, passed_over=passed_over)) if os.path.isdir(path) else [path]
        if not found:
            raise KinemaError(f"{path}: no videos found")
        videos += found
    if passed_over:
        log.warning(f"{len(passed_over)} files are no videos and were passed over: {some(passed_over, 3)}")
    return videos


def embeddings_output(file: str, model: str, given: Sequence[str], overwrite: bool) -> Output:
    if not file.lower().endswith((".npz", ".npy")):
        raise UsageError(f"{file}: the embeddings' file must end in .npz (with the paths) or .npy")
    return Output(output_path(file, given[0]), "predict", [model, *given], overwrite)


def predict(
    recognizer: Recognizer,
    videos: Sequence[str],
    top: int,
    views: str | None,
    fps: float | None,
    embeddings: Output | None,
) -> Generator[dict[str, Any], None, None]:
    """Yields an entry for each readable video, and writes their vectors to `embeddings`."""
    vectors = {}
    sources = [recognizer.excerpt(video, fps) for video in videos]
    outputs = track(recognizer.predictor.outputs(sources, views_text(views)), "Predicting", len(videos))
    try:
        for number, output in enumerate(outputs):
            if isinstance(output, UnreadableVideo):
                log.warning(f"skipped {videos[number]}: {output.reason}")
                continue
            if embeddings:
                vectors[number] = output.embedding
            ranked = recognizer.ranked(output, top)
            yield {
                "video": videos[number],
                "predictions": [prediction._asdict() for prediction in ranked],
                "unfamiliar": output.unfamiliar,
            }
    finally:  # an interrupted run keeps what it has found
        if embeddings and vectors:
            rows = np.stack(list(vectors.values()))
            with embeddings.writing() as path, replacing(path) as scratch, scratch.open("wb") as file:
                if path.suffix.lower() == ".npy":
                    np.save(file, rows)
                else:
                    np.savez(file, videos=np.array([videos[number] for number in vectors]), embeddings=rows)
