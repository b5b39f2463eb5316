"""Times Kinema and its fastest peer alternately on the same work, and prints Markdown tables.

    python benchmarks/run.py [TABLE ...] [--rounds N]

It uses a GPU if there is one.
A ratio above 1 means that Kinema is faster; ± is half its range over the rounds.
"""

import argparse
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import kinema  # but never torch: a child's peak memory counts from its parent's
from harness import (
    HERE,
    Result,
    Row,
    alternate,
    command,
    measure,
    middle,
    peak_memory,
    print_table,
    probe,
    ratio,
)
from kinema.allocator import NO_THREAD_CACHE

PEER_MODELS = "tsn_r50", "tsm_r50", "tanet_r50", "slowonly_r50", "uniformer_s", "mvitv2_s"
MODELS = *PEER_MODELS, "tea_r50", "tdn_r50"
ON_GPU = shutil.which("nvidia-smi") is not None
PRECISIONS = "bf16", "fp32"
BATCH = 16 if ON_GPU else 2
EPOCH_JOBS = ("weizmann", 18, 112), ("weizmann", 18, 224), ("weizmann", 50, 112), ("fights", 18, 112)
STEP_TIMES = "train_s_per_clip", "infer_s_per_clip"


def large_batch(model: str) -> int:
    return BATCH * (2 if model.endswith("_s") else 4)  # the transformers' clips have twice the frames


def steps(options: argparse.Namespace, work: Path, large: bool = False) -> Iterator[Row]:
    rates, gmacs = probe("peak"), probe("gmacs")
    print(f"Peak: {rates['bf16']:.0f} GFLOP/s in bf16, {rates['fp32']:.0f} in fp32.\n")
    times = "Baseline trains, s a clip", "bf16", "fp32", "Infers, bf16", "fp32"
    yield ["Model", "Batch", *times, "Share of peak, bf16 / fp32", "Peak MB, baseline / bf16 / fp32"]
    for name in options.models or MODELS:
        batch = large_batch(name) if large else BATCH
        own = partial(probe, "step", name, batch, options.repeats)
        baseline = partial(own, "plain")
        if name == "mvitv2_s" and ON_GPU:
            baseline = partial(own, "torchvision")
        elif name in PEER_MODELS:
            flags = "--batch-size", batch, "--repeats", options.repeats
            baseline = partial(measure, options.driver, "step", name, *flags, peer=options.peer)
        found = alternate(options.rounds, peer=baseline, **{p: partial(own, p) for p in PRECISIONS})
        ratios = [ratio(found["peer"], found[p], key) for key in STEP_TIMES for p in PRECISIONS]
        shares = (6 * gmacs[name] / middle(found[p], "train_s_per_clip") / rates[p] for p in PRECISIONS)
        seconds = f"{middle(found['peer'], 'train_s_per_clip'):.3f}"
        yield [name, str(batch), seconds, *ratios, " / ".join(f"{s:.0%}" for s in shares), peak_memory(found)]


def large_steps(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    return steps(options, work, large=True)


def memory(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    """The same steps with the allocator as the command sets it up."""
    yield ["Peak MB under the command", "Small batch, bf16 / fp32", "Large batch, bf16 / fp32"]
    for name in options.models or MODELS:
        own = partial(probe, "step", name, variables={"GLIBC_TUNABLES": NO_THREAD_CACHE})
        found = (
            {p: [own(batch, options.repeats, p)] for p in PRECISIONS} for batch in (BATCH, large_batch(name))
        )
        yield [name, *map(peak_memory, found)]


def deformer(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    yield ["GeoDeformer's time over MViTv2's", "Trains", "Infers", "Peak MB, MViTv2 / GeoDeformer"]
    for precision in PRECISIONS:
        sides = {
            name: partial(probe, "step", name, BATCH, options.repeats, precision)
            for name in ("mvitv2_s", "geodeformer_s")
        }
        found = alternate(options.rounds, **sides)
        ratios = [ratio(found["geodeformer_s"], found["mvitv2_s"], key) for key in STEP_TIMES]
        yield [precision, *ratios, peak_memory(found)]


def compiled(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    yield ["torch.compile against eager, bf16", "Trains", "Start-up, s"]
    for name in options.models or ("tsm_r50", "mvitv2_s"):
        own = partial(probe, "step", name, BATCH, options.repeats)
        found = alternate(options.rounds, **{way: partial(own, way) for way in ("eager", "compiled")})
        start_up = f"{found['compiled'][0]['first_step_s']:.0f}"  # later rounds find it cached
        yield [name, ratio(found["eager"], found["compiled"], "train_s_per_clip"), start_up]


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
    for name, depth, size in EPOCH_JOBS:
        job = options.shared / "data" / name, depth, size
        found = alternate(
            options.rounds, peer=partial(theirs, *job), **{p: partial(ours, *job, p) for p in PRECISIONS}
        )
        ratios = [
            ratio(found["peer"], found[p], key) for key in ("later", "first", "wall") for p in PRECISIONS
        ]
        peer, wait = f"{middle(found['peer'], 'later'):.1f}", f"{middle(found['bf16'], 'wait'):.0%}"
        yield [f"TSM-R{depth}, {size} px, {name}", peer, *ratios, wait, peak_memory(found)]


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
        yield [
            f"{found['peer'][0]['videos']} videos",
            f"{middle(found['peer'], 'wall'):.1f}",
            *ratios,
            peak_memory({side: found[side] for side in ("peer", "bf16")}),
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
        ("fights", "fights/*/*/*", 3),
        ("UCF101", "ucf101-sample/*/*", 1),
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


def main() -> None:
    tables = {
        table.__name__: table
        for table in (steps, large_steps, memory, deformer, compiled, epochs, predict, export, decode)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables), help=", ".join(tables))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=10 if ON_GPU else 5, help="timed steps in a round")
    parser.add_argument("--models", nargs="+")
    parser.add_argument(
        "--shared", type=Path, default=HERE.parent.parent / "shared", help="holds data/ and peers/"
    )
    parser.add_argument(
        "--peer", type=Path, default=HERE.parent / ".peer", help="where the peers are installed"
    )
    options = parser.parse_args()
    options.driver = options.shared / "peers/run_mmaction2.py"
    with tempfile.TemporaryDirectory() as work:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{work}/inductor"
        for name in options.tables:
            print_table(tables[name](options, Path(work)))


if __name__ == "__main__":
    main()
