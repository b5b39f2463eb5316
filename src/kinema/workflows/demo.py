"""`kinema demo`: the whole way from videos to predictions, offline."""

import re
from pathlib import Path
from typing import Any

from kinema.errors import some
from kinema.outputs import OutputExists
from kinema.progress import log
from kinema.workflows.evaluate import evaluate
from kinema.workflows.recognizer import load
from kinema.workflows.synthetic import MOTIONS, write_motion_set
from kinema.workflows.train import run_training

_SETTINGS = {"init": "none", "size": 64, "epochs": 18}


def demo(folder: Path, overwrite: bool = False, **machine: Any) -> dict[str, Any]:
    """Returns scores on unseen clips, and a prediction for each class. Run again, it goes on or reports."""
    clips, run = folder / "clips", folder / "run"
    foreign = [path for path in clips.rglob("*") if path.is_file() and not _is_generated(path, clips)]
    if foreign:
        raise OutputExists(f"{clips}: holds files of yours ({some(foreign, 2)}); choose another --out")
    log.info(f"Writing clips of shapes that move in {len(MOTIONS)} ways to {clips}")
    write_motion_set(clips, {"train": 32, "val": 12})
    run_training(clips, run, _SETTINGS | machine, resume=not overwrite, overwrite=overwrite)
    scores = evaluate(run, clips, **machine)
    videos = [str(clips / "val" / motion / f"{motion}-00.mp4") for motion in MOTIONS]
    ranked = load(run, **machine).predict(videos, top=2)
    examples = [
        {"video": video, "predictions": [prediction._asdict() for prediction in best]}
        for video, best in zip(videos, ranked, strict=True)
    ]
    return dict(scores) | {"examples": examples, "run": str(run)}


def _is_generated(path: Path, clips: Path) -> bool:
    name = path.relative_to(clips).as_posix()
    return path.name.startswith(".") or bool(
        re.fullmatch(rf"(train|val)/({'|'.join(MOTIONS)})/\2-\d+\.mp4", name)
    )
