"""`kinema predict`: labels, embeddings and timelines for many videos, going on past unreadable ones."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from kinema.datasets import Sample
from kinema.errors import KinemaError, UnreadableVideo, UsageError
from kinema.files import replacing, write_json
from kinema.inference.segments import Segment
from kinema.progress import log, track
from kinema.video.names import find_videos
from kinema.workflows.recognizer import Recognizer

_NAME = "{name}"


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
    recognizer: Recognizer, videos: Sequence[str], top: int, views: str | None, embeddings: str | None
) -> Iterator[dict[str, Any]]:
    """An entry for each readable video. `embeddings` is a file for their vectors."""
    if embeddings and not embeddings.endswith((".npz", ".npy")):
        raise UsageError(f"{embeddings}: the embeddings' file must end in .npz (with the paths) or .npy")
    vectors = []
    verdicts = track(
        recognizer.scorer.verdicts([Sample(video) for video in videos], views), "Predicting", len(videos)
    )
    for video, verdict in zip(videos, verdicts, strict=True):
        if isinstance(verdict, UnreadableVideo):
            log.warning(f"skipped {video}: {verdict.reason}")
            continue
        if embeddings:
            vectors.append((video, verdict.embedding.numpy()))
        yield {
            "video": video,
            "predictions": [prediction._asdict() for prediction in recognizer.ranked(verdict, top)],
        }
    if embeddings and vectors:
        names, rows = map(np.array, zip(*vectors, strict=True))
        with replacing(Path(embeddings)) as scratch:
            if scratch.suffix == ".npy":
                np.save(scratch, rows)
            else:
                np.savez(scratch, videos=names, embeddings=rows)


def timelines(
    recognizer: Recognizer, videos: Sequence[str], outs: Sequence[str], font: str | None, **settings: Any
) -> Iterator[dict[str, Any]]:
    """An entry for each readable video. `outs` are files to write, by suffix: .json, .csv, .vtt or .mp4."""
    from kinema.report import timeline as report

    _check_outs(outs, videos)
    entries: list[dict[str, Any]] = []
    found: dict[str, Sequence[Segment]] = {}
    for video in videos:
        try:
            found[video] = timeline = recognizer.timeline(video, **settings)
        except UnreadableVideo as error:
            log.warning(f"skipped {error}")
            continue
        listed: dict[str, Sequence[Any]] = {"segments": timeline, "damaged": timeline.damaged}
        entries.append(
            {"video": video} | {name: [part._asdict() for part in parts] for name, parts in listed.items()}
        )
        yield entries[-1]
        for path in (_target(out, video) for out in outs):
            if path.suffix == ".vtt":
                report.write_subtitles(path, timeline)
            elif path.suffix == ".mp4":
                report.write_labelled_video(path, video, timeline, font)
    for path in map(Path, outs):
        if path.suffix == ".csv":
            report.write_table(path, found)
        elif path.suffix == ".json":
            write_json(path, entries)


def _target(out: str, video: str) -> Path:
    return Path(out.replace(_NAME, Path(video).stem))


def _check_outs(outs: Sequence[str], videos: Sequence[str]) -> None:
    for out in outs:
        if Path(out).suffix not in (".json", ".csv", ".vtt", ".mp4"):
            raise UsageError(f"{out}: a timeline is written as .json, .csv, .vtt or .mp4")
        targets = {_target(out, video) for video in videos}
        if out.endswith((".vtt", ".mp4")) and len(targets) < len(videos):
            raise UsageError(
                f"{out}: each video needs a file of its own; put {_NAME} in it, and "
                "give the videos distinct names"
            )
        if out.endswith(".mp4") and (taken := next((path for path in targets if path.exists()), None)):
            raise KinemaError(f"{taken}: exists, and a video is never overwritten")
