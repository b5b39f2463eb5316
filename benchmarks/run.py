"""Times Kinema and its fastest peer alternately on the same work, and prints Markdown tables.

    python benchmarks/run.py [steps] [epochs] [predict] [export] [decode] [--rounds N]

It uses a GPU if there is one.
A ratio above 1 means that Kinema is faster; ± is half its range over the rounds.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import kinema  # but never torch: a child's peak memory counts from its parent's

HERE = Path(__file__).resolve().parent
PEER_MODELS = "tsn_r50", "tsm_r50", "tanet_r50", "slowonly_r50", "uniformer_s", "mvitv2_s"
ON_GPU = shutil.which("nvidia-smi") is not None
PRECISIONS = "bf16", "fp32"
Result = dict[str, Any]
Row = list[str]


def measure(*command: object, peer: Path | None = None, status: int = 0) -> Result:
    """The JSON object that a Python command prints, with its wall time and peak memory."""
    environment = os.environ | ({"PYTHONPATH": str(peer)} if peer else {})
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, command)], env=environment, stdout=out, stderr=err
        )
        _, ending, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - started
        out.seek(0), err.seek(0)
        if os.waitstatus_to_exitcode(ending) != status:
            sys.exit(f"{command} failed:\n{err.read()[-2000:]}")
        last = (out.read().splitlines() or [""])[-1]
    return (json.loads(last) if last.startswith("{") else {}) | {"wall": wall, "mb": usage.ru_maxrss // 1024}


probe = partial(measure, HERE / "probes.py")
command = partial(measure, "-m", "kinema")


def alternate(rounds: int, **sides: Callable[[], Result]) -> dict[str, list[Result]]:
    results: dict[str, list[Result]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            results[name].append(side())
    return results


def middle(results: list[Result], key: str) -> float:
    return statistics.median(result[key] for result in results)


def ratio(peer: list[Result], ours: list[Result], key: str) -> str:
    ratios = [theirs[key] / own[key] for theirs, own in zip(peer, ours, strict=True)]
    return f"{statistics.median(ratios):.2f}x" + (
        f" ±{(max(ratios) - min(ratios)) / 2:.2f}" if len(ratios) > 1 else ""
    )


def steps(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    rates, batch = probe("peak"), options.batch_size or (16 if ON_GPU else 2)
    gmacs = probe("gmacs")
    print(f"Peak: {rates['bf16']:.0f} GFLOP/s in bf16, {rates['fp32']:.0f} in fp32. Batch of {batch}.\n")
    yield [
        "Model",
        "Baseline trains, s a clip",
        "bf16",
        "fp32",
        "Infers, bf16",
        "fp32",
        "Share of peak, bf16 / fp32",
        "Peak MB, baseline / bf16 / fp32",
    ]
    for name in options.models or (*PEER_MODELS, "tea_r50", "tdn_r50", "geodeformer_s"):
        baseline = partial(probe, "step", name, "plain", batch, options.repeats)
        if name == "geodeformer_s":
            baseline = partial(probe, "step", "mvitv2_s", "bf16", batch, options.repeats)
        elif name == "mvitv2_s" and ON_GPU:
            baseline = partial(probe, "step", name, "torchvision", batch, options.repeats)
        elif name in PEER_MODELS:
            flags = "--batch-size", batch, "--repeats", 10 if ON_GPU else options.repeats
            baseline = partial(measure, options.driver, "step", name, *flags, peer=options.peer)
        found = alternate(
            options.rounds,
            peer=baseline,
            **{p: partial(probe, "step", name, p, batch, options.repeats) for p in PRECISIONS},
        )
        ratios = [
            ratio(found["peer"], found[p], f"{job}_s_per_clip")
            for job in ("train", "infer")
            for p in PRECISIONS
        ]
        shares = (6 * gmacs[name] / middle(found[p], "train_s_per_clip") / rates[p] for p in PRECISIONS)
        memory = " / ".join(f"{middle(results, 'mb'):.0f}" for results in found.values())
        yield [
            name,
            f"{middle(found['peer'], 'train_s_per_clip'):.3f}",
            *ratios,
            " / ".join(f"{s:.0%}" for s in shares),
            memory,
        ]


def epochs(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    """The peer's own work for two epochs: published input, nothing frozen, its crop and its optimiser."""

    def theirs(data: Path, depth: int, size: int) -> Result:
        flags = "--depth", depth, "--size", size, "--epochs", 2
        found = measure(options.driver, "train", data, *flags, peer=options.peer)
        return found | {"first": found["epochs"][0]["train_s"], "later": found["epochs"][1]["train_s"]}

    def ours(data: Path, depth: int, size: int, precision: str) -> Result:
        out = Path(tempfile.mkdtemp(dir=work))
        same_work = "--recipe", "tsm_r50-minikinetics", "--model", f"tsm_r{depth}", "--size", size
        flags = "--batch-size", 8, "--epochs", 2, "--lr", 0.001, "--precision", precision
        found = command("train", data, "--out", out, *same_work, *flags)
        first, later = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
        waited = later["data_wait_seconds"] / later["seconds"]
        return found | {"first": first["seconds"], "later": later["seconds"], "wait": waited}

    columns = "Peer, s an epoch", "Second epoch, bf16", "fp32", "First epoch, bf16", "fp32"
    yield [
        "Training",
        *columns,
        "Whole command, bf16",
        "fp32",
        "Waiting for data",
        "Peak MB, peer / bf16 / fp32",
    ]
    for name, depth in ("weizmann", 18), ("weizmann", 50), ("fights", 18):
        job = options.shared / "data" / name, depth, 224 if ON_GPU else 112
        found = alternate(
            options.rounds, peer=partial(theirs, *job), **{p: partial(ours, *job, p) for p in PRECISIONS}
        )
        ratios = [
            ratio(found["peer"], found[p], key) for key in ("later", "first", "wall") for p in PRECISIONS
        ]
        memory = " / ".join(f"{middle(results, 'mb'):.0f}" for results in found.values())
        peer, wait = f"{middle(found['peer'], 'later'):.1f}", f"{middle(found['bf16'], 'wait'):.0%}"
        yield [f"TSM-R{depth}, {job[2]} px, {name}", peer, *ratios, wait, memory]


def predict(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    run, data = work / "tsm_r50", options.shared / "data"
    probe("save_tsm", work / "tsm.pth")
    facts = "--trained-on", "kinetics400", "--classes", data / "annotations/kinetics400/classes.txt"
    command("import", work / "tsm.pth", "--model", "tsm_r50", *facts, "--out", run)
    yield ["TSM-R50 over", "Peer, s", "Command, bf16", "fp32", "API, bf16", "Peak MB, peer / bf16"]
    for folder in data / "samples/kinetics", data / "ucf101-sample":
        found = alternate(
            options.rounds,
            peer=partial(probe, "peer_predict", options.driver.parent, folder, peer=options.peer),
            **{p: partial(command, "predict", run, folder, "--precision", p) for p in PRECISIONS},
            api=partial(probe, "api_predict", run, folder, "bf16"),
        )
        ratios = [ratio(found["peer"], found[side], "wall") for side in (*PRECISIONS, "api")]
        memory = f"{middle(found['peer'], 'mb'):.0f} / {middle(found['bf16'], 'mb'):.0f}"
        yield [
            f"{found['peer'][0]['videos']} videos",
            f"{middle(found['peer'], 'wall'):.1f}",
            *ratios,
            memory,
        ]


def export(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    """The model alone. Only its classifier is trained, since weights do not change the time."""
    data, run = options.shared / "data/weizmann/val", work / "to-export"
    command(
        "train",
        data,
        "--out",
        run,
        "--model",
        "tsm_r50",
        "--size",
        224,
        "--input",
        "rgb",
        "--freeze",
        5,
        "--epochs",
        1,
        "--views",
        "1x1",
    )
    command("export", run, "--out", work / "float.onnx")
    command("export", run, "--out", work / "int8.onnx", "--int8", "--calibrate", data)
    found = alternate(
        options.rounds,
        peer=partial(measure, options.driver, "step", "tsm_r50", "--repeats", 2, peer=options.peer),
        **{name: partial(probe, "engine", work / f"{name}.onnx") for name in ("float", "int8")},
    )
    yield ["TSM-R50 in ONNX Runtime", "Seconds a clip", "Against the peer's float32 model"]
    for name in ("float", "int8"):
        yield [
            name,
            f"{middle(found[name], 'infer_s_per_clip'):.3f}",
            ratio(found["peer"], found[name], "infer_s_per_clip"),
        ]


def decode(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    yield [
        "8 frames from",
        "Kinema, ms",
        "Against Decord",
        "TorchCodec",
        "Prepared, ms",
        "Against TorchCodec on the originals",
        "Size",
    ]
    for name, pattern, every in [
        ("Kinetics", "samples/kinetics/*", 1),
        ("fights", "fights/val/*/*", 9),
        ("UCF101", "ucf101-sample/*/*", 5),
    ]:
        paths = sorted((options.shared / "data").resolve().glob(pattern))[::every]
        (work / f"{name}.csv").write_text("video,label\n" + "".join(f"{path},a\n" for path in paths))
        made = kinema.prepare(work / f"{name}.csv", work / name, root=options.shared.resolve() / "data")
        readers = {
            reader: partial(probe, "decode", reader, *paths, peer=options.peer)
            for reader in ("decord", "torchcodec")
        }
        found = alternate(
            options.rounds,
            **readers,
            ours=partial(probe, "decode", "kinema", *paths),
            prepared=partial(probe, "decode", "kinema", *sorted((work / name).rglob("*.mp4"))),
        )
        ours, prepared = (f"{1000 * middle(found[side], 'seconds'):.1f}" for side in ("ours", "prepared"))
        size = made["bytes"] / sum(path.stat().st_size for path in paths)
        against = [ratio(found[reader], found["ours"], "seconds") for reader in readers]
        yield [
            name,
            ours,
            *against,
            prepared,
            ratio(found["torchcodec"], found["prepared"], "seconds"),
            f"{size:.1f}x",
        ]


def print_table(rows: Iterator[Row]) -> None:
    for number, row in enumerate(rows):
        print("| " + " | ".join(row) + " |" + ("" if number else "\n" + "|---" * len(row) + "|"), flush=True)
    print()


def main() -> None:
    tables = {table.__name__: table for table in (steps, epochs, predict, export, decode)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3, help="timed steps in a round, on a CPU")
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument(
        "--shared", type=Path, default=HERE.parent.parent / "shared", help="holds data/ and peers/"
    )
    parser.add_argument(
        "--peer", type=Path, default=HERE.parent / ".peer", help="where the peers are installed"
    )
    options = parser.parse_args()
    options.driver = options.shared / "peers/run_mmaction2.py"
    with tempfile.TemporaryDirectory() as work:
        for name in options.tables:
            print_table(tables[name](options, Path(work)))


if __name__ == "__main__":
    main()
