"""Joins held-out clips into long recordings, and scores timelines on them.

    python benchmarks/recordings.py WEIZMANN_RUN FIGHTS_RUN FOLDER

It stores fitted thresholds in a copy of FIGHTS_RUN's weights, in FOLDER.
"""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import kinema
from kinema.video.picture import Pixels, Size
from kinema.video.writer import write_video

DATA = Path(__file__).resolve().parent.parent.parent / "shared/data"
IDLE, IDLE_CLIPS_AN_EVENT = "noFight", 5


def join(clips: list[Path], target: Path, size: Size) -> list[tuple[str, float, float]]:
    """Writes the clips one after another, and returns each one's class, start and end."""
    videos = [kinema.Video(clip) for clip in clips]
    edges = np.cumsum([0, *(video.duration for video in videos)]).tolist()

    def frames() -> Iterator[tuple[float, Pixels]]:
        for video, start in zip(videos, edges, strict=False):
            yield from zip(start + video.times, video.stream(range(len(video)), size), strict=True)

    write_video(target, frames(), 25)
    return [(clip.parent.name, edges[n], edges[n + 1]) for n, clip in enumerate(clips)]


def weizmann(run: str, folder: Path) -> None:
    clips = sorted((DATA / "weizmann/val").glob("*/*"))
    truth = join(
        [clips[n] for n in np.random.default_rng(0).permutation(len(clips))],
        folder / "actions.mp4",
        (144, 180),
    )
    recognizer = kinema.load(run)
    found = recognizer.timeline(folder / "actions.mp4")
    right = sum(
        max(0, min(end, s.end) - max(start, s.start))
        for label, start, end in truth
        for s in found
        if s.label == label
    )
    accuracy = recognizer.evaluate(DATA / "weizmann")["top1"]
    print(
        f"weizmann: {right / truth[-1][2]:.1%} of {truth[-1][2]:.0f} s labelled "
        f"right; clip accuracy {accuracy:.1%}"
    )


def fights(run: str, folder: Path) -> None:
    """Two recordings from different clips: thresholds are fitted on one and tried on the other."""
    rng, model = np.random.default_rng(0), shutil.copy(Path(run, "model.safetensors"), folder)
    events, idle = (
        rng.permutation(sorted((DATA / "fights/val" / name).iterdir())) for name in ("fight", IDLE)
    )
    for half, name in enumerate(("fit", "try")):
        own = list(idle[half::2]) * 2  # there are too few idle clips, so each comes twice
        clips = [
            c
            for n in range(len(own) // IDLE_CLIPS_AN_EVENT)
            for c in (events[2 * n + half], *own[5 * n : 5 * n + 5])
        ]
        truth = join(clips, folder / f"{name}.mp4", (240, 320))
        rows = [f"{name}.mp4,{label},{start:.3f},{end:.3f}\n" for label, start, end in truth if label != IDLE]
        (folder / f"{name}.csv").write_text("video,label,start,end\n" + "".join(rows))
        quiet = sum(end - start for label, start, end in truth if label == IDLE) / truth[-1][2]
        print(f"fights, {name}: {truth[-1][2]:.0f} s, {quiet:.0%} idle")
    for name, fit in ("try", False), ("fit", True), ("try", False):
        scores = kinema.evaluate_timeline(model, folder / f"{name}.csv", background=IDLE, fit_thresholds=fit)
        print(name, scores.get("thresholds") or scores["per_class"])


if __name__ == "__main__":
    weizmann(sys.argv[1], Path(sys.argv[3]))
    fights(sys.argv[2], Path(sys.argv[3]))
