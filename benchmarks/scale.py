"""Time and memory at the usual size and at ten times that.

python benchmarks/scale.py [listing] [videos] [timeline] [--model RUN]
"""

import argparse
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from harness import HERE, Row, command, print_table
from kinema import Video
from kinema.video.writer import write_video


def listing(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    yield ["`check` on Kinetics annotations", "Seconds", "Peak MB"]
    for count in (25_000, 250_000):
        rows = (f"class {n % 400},{n:011},{n % 90},{n % 90 + 10},train\n" for n in range(count))
        (work / str(count)).mkdir()
        (work / f"{count}/train.csv").write_text(
            "label,youtube_id,time_start,time_end,split\n" + "".join(rows)
        )
        found = command("check", work / str(count), status=1)
        yield [f"{count:,} rows", f"{found['wall']:.1f}", str(found["mb"])]


def videos(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    yield ["`train`, small model", "Seconds", "Peak MB"]
    rng = np.random.default_rng(0)
    for count, epochs in (300, 1), (300, 10), (3000, 1):
        data = work / f"{count} videos"
        for number in range(0 if data.exists() else count):
            frames = rng.integers(256, size=(4, 4, 4, 3), dtype=np.uint8).repeat(8, 1).repeat(8, 2)
            write_video(data / f"{number % 5}/{number}.mp4", zip(np.arange(4) / 4, frames, strict=True), 4)
        small = "--model", "mvitv2_xs", "--size", 32, "--frames", 4, "--batch-size", 32
        found = command("train", data, "--out", work / f"run-{count}-{epochs}", *small, "--epochs", epochs)
        yield [f"{count:,} videos, {epochs} epochs", f"{found['wall']:.1f}", str(found["mb"])]


def looped(source: Path, target: Path, seconds: float) -> None:
    """The source's packets over and over, without encoding."""
    length = Video(source).duration
    with av.open(target, "w") as out:
        for turn in range(round(seconds / length)):
            with av.open(source) as container:
                stream = (
                    out.add_stream_from_template(container.streams.video[0]) if turn == 0 else out.streams[0]
                )
                for packet in container.demux(video=0):
                    if packet.size:
                        offset = round(turn * length / packet.time_base)
                        packet.pts, packet.dts, packet.stream = (
                            packet.pts + offset,
                            packet.dts + offset,
                            stream,
                        )
                        out.mux(packet)


def timeline(options: argparse.Namespace, work: Path) -> Iterator[Row]:
    yield ["`predict --timeline`, 30 frames a second", "Seconds", "Times real time", "Peak MB"]
    source = Video(options.shared / "data/samples/kinetics/R6llTwEh07w.mp4")
    sparse = "--stride", 4  # these two are about memory
    for size, minutes, flags in ((720, 1280), 2, ()), ((144, 256), 6, sparse), ((144, 256), 60, sparse):
        frames = zip(np.arange(300) / 30, source.stream(range(300), size), strict=True)
        write_video(work / "once.mp4", frames, 30)
        looped(work / "once.mp4", work / "long.mp4", 60 * minutes)
        found = command(
            "predict", options.model, work / "long.mp4", "--timeline", *flags, "--out", work / "found.json"
        )
        assert not json.loads((work / "found.json").read_text())[0]["damaged"]
        speed = 60 * minutes / found["wall"]
        yield [
            f"{size[0]}p, {minutes} minutes" + ", stride 4 s" * bool(flags),
            f"{found['wall']:.0f}",
            f"{speed:.1f}",
            str(found["mb"]),
        ]


if __name__ == "__main__":
    tables = {table.__name__: table for table in (listing, videos, timeline)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(tables))
    parser.add_argument("--model", help="a run of tsm_r18, for the timeline")
    parser.add_argument("--shared", type=Path, default=HERE.parent.parent / "shared")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.tables:
            print_table(tables[name](arguments, Path(folder)))
