"""`kinema compare`: runs over arms, seeds and folds, then one table with its uncertainty."""

import hashlib
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kinema.config.settings import Settings
from kinema.datasets import read_dataset
from kinema.errors import UsageError
from kinema.evaluation.metrics import paired_difference
from kinema.files import PathLike, read_own_csv, write_json
from kinema.progress import clock, log
from kinema.report.comparison import write_comparison
from kinema.runs.folder import RunFolder
from kinema.workflows.arms import read_arms
from kinema.workflows.configure import MAY_CHANGE_ON_RESUME, run_settings
from kinema.workflows.estimate import estimate_seconds
from kinema.workflows.train import frame_cache, run_training

MEASURES = ("top1", "top5", "map", "ece", "frame_accuracy")


class Job(NamedTuple):
    arm: str
    seed: int
    given: dict[str, Any]
    run: RunFolder


def compare(
    data: PathLike,
    out: PathLike = "kinema-compare",
    *,
    vary: dict[str, list[Any]] | None = None,
    arms: PathLike | None = None,
    seeds: int = 3,
    folds: int | None = None,
    measure: str | None = None,
    estimate: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """The first arm is the baseline. Finished runs in `out` are used again, unfinished ones resumed.

    `settings` are `train`'s, for all arms. With `estimate`, nothing is trained.
    """
    plan = read_arms(None if arms is None else str(arms), vary or {})
    common = plan.common | Settings.dotted(settings)
    measure = measure or plan.measure or ("map" if Settings.parse(common).multi_label else "top1")
    if measure not in MEASURES or seeds < 1:
        raise UsageError(f"give at least one seed, and a measure out of {', '.join(MEASURES)}")
    jobs = _jobs(Path(out), {name: common | own for name, own in plan.settings.items()}, seeds, folds)
    waiting = [job for job in jobs if not job.run.scores.exists()]
    seconds = _estimate(data, waiting)
    log.info(
        f"{len(jobs)} runs, {len(jobs) - len(waiting)} of them finished; the rest "
        f"should take about {clock(seconds)}"
    )
    if estimate:
        return {"runs": len(jobs), "finished": len(jobs) - len(waiting), "estimated_seconds": seconds}

    cache = frame_cache()
    results: dict[str, list[tuple[Job, dict[str, Any]]]] = {name: [] for name in plan.settings}
    for number, job in enumerate(jobs, 1):
        log.info(f"Run {number} of {len(jobs)}: {job.arm}, in {job.run.path}")
        results[job.arm].append((job, run_training(data, job.run.path, job.given, resume=True, cache=cache)))
    baseline = next(iter(results.values()))
    paper = (
        {} if common.get("recipe") != plan.common.get("recipe") else plan.paper
    )  # else of another data set
    rows = [
        _row(name, runs, baseline, measure) | {"paper": paper.get(name)} for name, runs in results.items()
    ]
    document = {"data": str(data), "measure": measure, "seeds": seeds, "folds": folds, "arms": rows}
    write_json(Path(out, "comparison.json"), document)
    write_comparison(Path(out), document)
    return document


def _jobs(out: Path, arms: dict[str, dict[str, Any]], seeds: int, folds: int | None) -> list[Job]:
    """Seed by seed, so that a comparison that is cut short has paired runs."""
    if len({own.get("seed") for own in arms.values()}) > 1:
        raise UsageError("arms are paired by seed, so it cannot be varied; use --seeds N")
    jobs = []
    for name, own in arms.items():
        own = own | ({"cv_folds": folds} if folds else {})
        settings = run_settings(own)
        # The settings name the folder: changed ones never meet an old run, whatever the arm is called.
        deciding = {
            key: value for key, value in settings.flat().items() if key not in {*MAY_CHANGE_ON_RESUME, "seed"}
        }
        key = hashlib.sha1(ascii(deciding).encode()).hexdigest()[:8]
        slug = re.sub(r"[^\w.=]+", "-", name).strip("-.")[:60]
        folder = next(out.glob(f"runs/*-{key}"), out / "runs" / f"{slug}-{key}")
        for seed in range(settings.seed, settings.seed + seeds):
            for fold in range(1, folds + 1) if folds else [None]:
                run = RunFolder(folder / (f"seed-{seed}-fold-{fold}" if fold else f"seed-{seed}"))
                jobs.append(Job(name, seed, own | {"seed": seed} | ({"cv_fold": fold} if fold else {}), run))
    return sorted(jobs, key=lambda job: job.seed)


def _estimate(data: PathLike, jobs: list[Job]) -> float:
    by_arm: dict[str, float] = {}
    for job in jobs:
        if job.arm not in by_arm:
            settings = run_settings(job.given)
            by_arm[job.arm] = estimate_seconds(settings, read_dataset(data, settings))
    return sum(by_arm[job.arm] for job in jobs)


Runs = list[tuple[Job, dict[str, Any]]]


def _by_seed(runs: Runs, measure: str) -> list[float] | None:
    """Over folds, each video counts once."""
    folds = defaultdict(list)
    for job, scores in runs:
        if scores["videos"]:
            if scores[measure] is None:
                return None
            folds[job.seed].append((scores[measure], scores["videos"]))
    return [
        float(np.average(np.array(found)[:, 0], weights=np.array(found)[:, 1])) for found in folds.values()
    ] or None


def _row(name: str, runs: Runs, baseline: Runs, measure: str) -> dict[str, Any]:
    values, base, ece = _by_seed(runs, measure), _by_seed(baseline, measure), _by_seed(runs, "ece")
    if values is None or base is None:
        raise UsageError(f"the runs of {name!r} have no {measure}; choose another --measure")
    row = {
        "name": name,
        "mean": float(np.mean(values)),
        "spread": float(np.std(values, ddof=1)) if len(values) > 1 else None,
        "values": values,
        "ece": float(np.mean(ece)) if ece else None,
        "train_seconds": float(np.mean([scores["train_seconds"] for _, scores in runs])),
        "runs": [str(job.run.path) for job, _ in runs],
    }
    if runs is baseline:
        return row | {"difference": None, "interval": None, "verdict": "baseline"}
    by_video = _differences_by_video(runs, baseline) if measure == "top1" else None
    difference, interval = paired_difference(
        np.subtract(values, base)[:, None] if by_video is None else by_video
    )
    if interval is None:
        verdict = "cannot tell: one seed"
    elif interval[0] <= 0 <= interval[1]:
        verdict = "cannot tell apart"
    else:
        verdict = "better" if (difference > 0) != (measure == "ece") else "worse"
    return row | {"difference": difference, "interval": interval, "verdict": verdict}


def _differences_by_video(runs: Runs, baseline: Runs) -> np.ndarray | None:
    """(seeds, units), with the mean difference in top-1 as its mean. Clips of one group are one unit."""
    groups: dict[str, str] = {}
    hits: list[dict[int, dict[str, int]]] = [defaultdict(dict), defaultdict(dict)]
    for found, side in zip(hits, (runs, baseline), strict=True):
        for job, _ in side:
            for row in read_own_csv(job.run.predictions):
                found[job.seed][row["video"]], groups[row["video"]] = int(row["right"]), row["group"]
    if any(found.keys() != groups.keys() for side_hits in hits for found in side_hits.values()):
        return None  # the arms were scored on different videos
    units, unit_of = np.unique(list(groups.values()), return_inverse=True)
    per_video = [[hits[0][seed][video] - hits[1][seed][video] for video in groups] for seed in hits[0]]
    return np.array([np.bincount(unit_of, row) for row in per_video]) * len(units) / len(groups)
