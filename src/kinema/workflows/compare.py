"""`kinema compare`: runs over arms, seeds and folds, then one table with its uncertainty."""

from contextlib import ExitStack
from typing import Any

from kinema.config.keywords import takes_settings
from kinema.config.settings import Settings
from kinema.datasets import read_dataset
from kinema.errors import UsageError
from kinema.files import PathLike
from kinema.outputs import Output, output_path
from kinema.preprocess.frame_cache import FrameCache
from kinema.progress import clock, log
from kinema.report.comparison import COMPARISON_FILES, write_comparison
from kinema.report.results import Comparison
from kinema.runs.folder import RunFolder
from kinema.workflows.arms import read_arms
from kinema.workflows.compare_jobs import Job, plan_jobs
from kinema.workflows.compare_table import arm_rows
from kinema.workflows.configure import run_settings
from kinema.workflows.estimate import estimate_seconds
from kinema.workflows.stages import frame_cache
from kinema.workflows.train import run_training
from kinema.workflows.training_data import DataChanged

METRICS = ("top1", "top5", "map", "ece", "frame_accuracy")


@takes_settings(Settings)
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
    overwrite: bool = False,
    **settings: Any,
) -> Comparison:
    """Trains each arm over several seeds, and compares it with the first.

    Finished runs in `out` are used again, and unfinished ones resumed.
    `settings` are `train`'s, for all arms. With `estimate`, nothing is trained.
    """
    plan = read_arms(None if arms is None else str(arms), vary or {})
    common = plan.common | Settings.dotted(settings)
    measure = measure or plan.measure or ("map" if Settings.parse(common).multi_label else "top1")
    if measure not in METRICS or seeds < 1:
        raise UsageError(f"give at least one seed, and a measure out of {', '.join(METRICS)}")
    folder = output_path(out, data)
    RunFolder(folder).refuse_to_share()
    files = [Output(folder / name, "compare", [data], overwrite or estimate) for name in COMPARISON_FILES]
    jobs = plan_jobs(folder, {name: common | own for name, own in plan.settings.items()}, seeds, folds)
    waiting = [job for job in jobs if not job.run.scores.exists()]
    seconds = _estimate(data, waiting)
    log.info(
        f"{len(jobs)} runs, {len(jobs) - len(waiting)} of them finished; the rest "
        f"should take about {clock(seconds)}"
    )
    if estimate:
        return Comparison(runs=len(jobs), finished=len(jobs) - len(waiting), estimated_seconds=seconds)

    cache = frame_cache()
    results: dict[str, list[tuple[Job, dict[str, Any]]]] = {name: [] for name in plan.settings}
    for number, job in enumerate(jobs, 1):
        log.info(f"Run {number} of {len(jobs)}: {job.variant}, in {job.run.path}")
        results[job.variant].append((job, _run(data, job, cache, overwrite)))
    paper = (
        {} if common.get("recipe") != plan.common.get("recipe") else plan.paper
    )  # else of another data set
    rows = [row | {"paper": paper.get(row["name"])} for row in arm_rows(results, measure)]
    document = {"data": str(data), "measure": measure, "seeds": seeds, "folds": folds, "arms": rows}
    with ExitStack() as stack:
        for file in files:
            stack.enter_context(file.writing())
        write_comparison(folder, document)
    return Comparison(document)


def _run(data: PathLike, job: Job, cache: FrameCache, overwrite: bool) -> dict[str, Any]:
    try:
        return run_training(data, job.run.path, job.given, resume=True, cache=cache)
    except DataChanged as changed:
        if not overwrite:
            raise DataChanged(f"{changed}; choose another --out, or train it anew with --overwrite") from None
        return run_training(data, job.run.path, job.given, overwrite=True, cache=cache)


def _estimate(data: PathLike, jobs: list[Job]) -> float:
    by_variant: dict[str, float] = {}
    for job in jobs:
        if job.variant not in by_variant:
            settings = run_settings(job.given)
            by_variant[job.variant] = estimate_seconds(settings, read_dataset(data, settings))
    return sum(by_variant[job.variant] for job in jobs)
