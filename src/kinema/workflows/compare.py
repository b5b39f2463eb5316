"""`kinema compare`: runs over arms, seeds and folds, then one table with its uncertainty."""

from contextlib import ExitStack
from typing import Any

from kinema.config import recipes
from kinema.config.keywords import takes_settings
from kinema.config.recipes import Values
from kinema.config.settings import Settings
from kinema.datasets import read_dataset
from kinema.datasets.sample import held_out_split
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
    variants = _comparable({name: common | own for name, own in plan.settings.items()}, data, folds)
    jobs = plan_jobs(folder, variants, seeds, folds)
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


def _comparable(variants: dict[str, Values], data: PathLike, folds: int | None) -> dict[str, Values]:
    """Keeps an arm that sets nothing from being a probe where the others differ by training settings."""
    resolved = {name: run_settings(own) for name, own in variants.items()}
    descending = {variants[name].get("model") for name, one in resolved.items() if not one.probe}
    matched = {}
    for name, own in variants.items():
        settings = resolved[name]
        is_by_default = (
            settings.probe and settings.recipe == "default" and not recipes.stated(own).get("probe")
        )
        if is_by_default and own.get("model") in descending:
            # Naming the model leaves the settings, and so the run's folder, as a lone `train` has them.
            own = own | ({"probe": False} if "model" in own else {"model": Settings().model})
        elif settings.probe and descending and not (folds or settings.cv_fold):
            has_split = held_out_split(read_dataset(data, settings).samples)
            own = own if has_split else own | {"cv_fold": 1}  # the clips that the other arms hold out
        matched[name] = own
    return matched


def _run(data: PathLike, job: Job, cache: FrameCache, overwrite: bool) -> dict[str, Any]:
    try:
        return run_training(data, job.run.path, job.given, resume=True, cache=cache)
    except DataChanged as changed:
        if not overwrite:
            raise DataChanged(f"{changed}; choose another --out, or train it anew with --overwrite") from None
        return run_training(data, job.run.path, job.given, overwrite=True, cache=cache)


def _estimate(data: PathLike, jobs: list[Job]) -> float:
    total = 0.0
    for own in ([job for job in jobs if job.variant == name] for name in {job.variant for job in jobs}):
        settings = run_settings(own[0].given)
        runs = 1 if settings.probe else len(own)  # a probe's features are computed once
        total += runs * estimate_seconds(settings, read_dataset(data, settings))
    return total
