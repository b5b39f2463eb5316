"""From the runs of a comparison to a row for each arm, with the uncertainty of its difference."""

from collections import defaultdict
from typing import Any

import numpy as np

from kinema.errors import UsageError
from kinema.evaluation.metrics import paired_difference
from kinema.files import read_own_csv
from kinema.progress import log
from kinema.workflows.compare_jobs import Job

Runs = list[tuple[Job, dict[str, Any]]]
Hits = dict[int, dict[str, tuple[int, str]]]
"""By seed and clip: whether the prediction was right, and the clip's group."""


def arm_rows(results: dict[str, Runs], metric: str) -> list[dict[str, Any]]:
    """Returns a row for each arm. The first is the baseline."""
    by_clip = metric == "top1" and not any(
        job.run.read_config()["settings"]["multi_label"] for runs in results.values() for job, _ in runs[:1]
    )
    hits = {name: _hits(runs) for name, runs in results.items()} if by_clip else {}
    left_out = {
        frozenset(e["video"] for _, scores in runs for e in scores["left_out"]) for runs in results.values()
    }
    values = {name: _by_seed(runs, metric) for name, runs in results.items()}
    if len(left_out) > 1:  # some starting weights have seen clips that the others have not
        common = (
            set.intersection(*(set(clips) for own in hits.values() for clips in own.values()))
            if hits
            else set()
        )
        if not common:
            raise UsageError(
                "the arms had to leave out different clips, so only top-1 on the rest can be compared"
            )
        log.info(f"The arms are compared on the {len(common)} clips that none of them has seen")
        hits = {
            name: {seed: {c: clips[c] for c in common} for seed, clips in own.items()}
            for name, own in hits.items()
        }
        values = {
            name: [float(np.mean([hit for hit, _ in clips.values()])) for clips in own.values()]
            for name, own in hits.items()
        }

    baseline, rows = next(iter(results)), []
    for name, runs in results.items():
        own, base, ece = values[name], values[baseline], _by_seed(runs, "ece")
        if own is None or base is None:
            raise UsageError(f"the runs of {name!r} have no {metric}; choose another --measure")
        row = {
            "name": name,
            "mean": float(np.mean(own)),
            "spread": float(np.std(own, ddof=1)) if len(own) > 1 else None,
            "values": own,
            "ece": float(np.mean(ece)) if ece else None,
            "train_seconds": float(np.mean([scores["train_seconds"] for _, scores in runs])),
            "runs": [str(job.run.path) for job, _ in runs],
        }
        if name == baseline:
            rows.append(row | {"difference": None, "interval": None, "verdict": "baseline"})
            continue
        paired = _differences_by_group(hits[name], hits[baseline]) if hits else None
        rows.append(row | _verdict(np.subtract(own, base)[:, None] if paired is None else paired, metric))
    return rows


def _by_seed(runs: Runs, metric: str) -> list[float] | None:
    """Returns each seed's value. Over folds, each clip counts once."""
    folds = defaultdict(list)
    for job, scores in runs:
        if scores["videos"]:
            if scores[metric] is None:
                return None
            folds[job.seed].append((scores[metric], scores["videos"]))
    return [
        float(np.average(np.array(found)[:, 0], weights=np.array(found)[:, 1])) for found in folds.values()
    ] or None


def _hits(runs: Runs) -> Hits:
    hits: Hits = defaultdict(dict)
    for job, _ in runs:
        for row in read_own_csv(job.run.predictions):
            hits[job.seed][row["video"]] = int(row["right"]), row["group"]
    return hits


def _differences_by_group(own: Hits, baseline: Hits) -> np.ndarray | None:
    """Returns differences of shape (seeds, groups) whose mean is the difference in top-1."""
    clips = next(iter(baseline.values()))
    if any(found.keys() != clips.keys() for side in (own, baseline) for found in side.values()):
        return None  # the arms were scored on different clips
    groups, group_of = np.unique([group for _, group in clips.values()], return_inverse=True)
    per_clip = [[own[seed][clip][0] - baseline[seed][clip][0] for clip in clips] for seed in own]
    return np.array([np.bincount(group_of, row) for row in per_clip]) * len(groups) / len(clips)


def _verdict(differences: np.ndarray, metric: str) -> dict[str, Any]:
    difference, interval = paired_difference(differences)
    if interval is None:
        verdict = "cannot tell: one seed"
    elif interval[0] <= 0 <= interval[1]:
        verdict = "cannot tell apart"
    else:
        verdict = "better" if (difference > 0) != (metric == "ece") else "worse"
    return {"difference": difference, "interval": interval, "verdict": verdict}
