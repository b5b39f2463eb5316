"""How often copy detection misses a copy or reports a false one, and how its cost grows.

python benchmarks/copies.py errors FOLDER... [--clips 20] [--seed 1]
python benchmarks/copies.py growth FOLDER... [--counts 25000 250000]
"""

import argparse
import resource
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image

from harness import Row, print_table
from kinema.video.fingerprint import CHANNELS, Fingerprint, fingerprint_of, from_signal, pack
from kinema.video.matching import Match, find_matches
from kinema.video.reader import Video

LONGEST_COPY = 8.0  # seconds
SUFFIXES = {".avi", ".mp4", ".webm"}


class Kind(NamedTuple):
    """One way of copying a video."""

    crf: int = 26
    scale: tuple[float, float] = (1, 1)
    speed: float = 1
    """The copy's frame rate, as a multiple of the original's."""
    mirrored: bool = False
    contrast: float = 1
    codec: str = "h264"
    cut: bool = False
    stride: int = 0
    """For a folder of frames: one frame in this many is kept."""
    renumbered: bool = False


KINDS = {
    "re-encoded": Kind(),
    "MPEG-4": Kind(codec="mpeg4"),
    "low quality": Kind(crf=36, scale=(0.6, 0.6)),
    "lower rate": Kind(speed=0.5),
    "higher rate": Kind(speed=1.2),
    "other aspect": Kind(scale=(0.75, 0.45)),
    "mirrored": Kind(mirrored=True),
    "third of the size": Kind(crf=23, scale=(1 / 3, 1 / 3)),
    "washed out": Kind(contrast=219 / 255),
    "1 to 2 s cut": Kind(cut=True),
    "frames": Kind(stride=1),
    "every fifth": Kind(stride=5),
    "fifth, renumbered": Kind(stride=5, renumbered=True),
    "combined": Kind(crf=30, scale=(0.75, 0.6), speed=0.8, mirrored=True, cut=True),
}


class Copy(NamedTuple):
    """A generated file or folder, and the seconds of the original that it shows."""

    kind: str
    path: Path
    original: str
    start: float
    end: float


def write_copy(path: Path, frames: np.ndarray, fps: float, kind: Kind) -> None:
    frames = frames[:, :, ::-1] if kind.mirrored else frames
    if kind.contrast != 1:  # as when the limited range of video levels is taken for the full range
        frames = (frames * np.float32(kind.contrast) + 16).astype(np.uint8)
    if kind.stride:
        path.mkdir()
        for count, number in enumerate(range(0, len(frames), kind.stride)):
            Image.fromarray(frames[number]).save(path / f"{count if kind.renumbered else number:05}.jpg")
        return
    rate = round(fps * kind.speed)
    options = {"crf": str(kind.crf), "preset": "veryfast"} if kind.codec == "h264" else {}
    with av.open(f"file:{path}", "w", "mp4") as container:
        stream = container.add_stream(kind.codec, rate, options)
        encoder = stream.codec_context
        encoder.height, encoder.width = (np.multiply(frames.shape[1:3], kind.scale) // 2 * 2).astype(int)
        encoder.thread_count = 1
        for number in np.minimum(np.arange(0.5, len(frames), fps / rate), len(frames) - 1).astype(int):
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(frames[number]), "rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode(None))


def copies_of(path: str, folder: Path, rng: np.random.Generator) -> Iterator[Copy]:
    """Writes one copy of each kind, two cuts that overlap, and two cuts that meet."""
    video = Video(path)
    count = min(len(video), round(LONGEST_COPY * video.fps))
    first = int(rng.integers(len(video) - count + 1))
    shrink = min(1, 360 / video.size[0])
    frames = video.pixels(range(first, first + count), tuple(round(side * shrink) for side in video.size))
    edges = np.append(video.times, video.duration)[first:]
    parts = {}
    for name, kind in KINDS.items():
        length = min(count, round(rng.uniform(1, 2) * video.fps)) if kind.cut else count
        start = int(rng.integers(count - length + 1))
        parts[name] = kind, start, start + length
    shared = min(count - 2, round(rng.uniform(1, 2) * video.fps))
    before = (count - shared) // 2
    parts["first of two"] = Kind(), 0, before + shared
    parts["overlapping"] = Kind(), before, count
    parts["first half"] = Kind(), 0, count // 2
    parts["second half"] = Kind(), count // 2, count
    folder.mkdir(parents=True)
    for name, (kind, start, stop) in parts.items():
        target = folder / (name if kind.stride else f"{name}.mp4")
        write_copy(target, frames[start:stop], video.fps, kind)
        yield Copy(name, target, path, edges[start], edges[stop])


def videos_in(folder: Path) -> list[str]:
    return sorted(str(path) for path in folder.rglob("*") if path.suffix in SUFFIXES)


def seconds_off(match: Match, copy: Copy) -> float:
    return max(abs(match.reference_start - copy.start), abs(match.reference_end - copy.end))


def measure_set(folder: Path, options: argparse.Namespace, work: Path) -> dict[str, object]:
    """Returns one column of the table. Pairs among the set's own videos are printed, to be looked at."""
    paths, rng = videos_in(folder), np.random.default_rng(options.seed)
    originals = [fingerprint_of(Video(path)) for path in paths]
    pairs = set()
    for match in find_matches(originals):
        pairs.add(frozenset(match[:2]))
        print(paths[match.query], paths[match.reference], *np.round(match[2:], 2), file=sys.stderr)
    chosen = rng.permutation(len(paths))[: options.clips]
    found, wrong, frames_off = Counter(), 0, []
    copies, fingerprints = [], []
    for number in chosen:
        made = {copy.kind: copy for copy in copies_of(paths[number], work / "copies", rng)}
        prints = {kind: fingerprint_of(Video(copy.path)) for kind, copy in made.items()}
        shutil.rmtree(work / "copies")
        found["overlapping cuts"] += any(find_matches([prints["first of two"], prints["overlapping"]]))
        wrong += any(find_matches([prints["first half"], prints["second half"]]))
        copies += [made[kind] for kind in KINDS]
        fingerprints += [prints[kind] for kind in KINDS]
    placed = set()
    for match in find_matches(fingerprints, originals):
        copy = copies[match.query]
        own = paths.index(copy.original)
        if own != match.reference:
            wrong += frozenset((own, match.reference)) not in pairs
        elif seconds_off(match, copy) < 0.5:
            placed.add(copy)
            if KINDS[copy.kind].stride <= 1:
                frames_off.append(seconds_off(match, copy) / originals[own].interval)
    found.update(copy.kind for copy in placed)
    return {
        "Videos": len(paths),
        "Pairs found among them": len(pairs),
        "Bytes a second": round(len(pack(originals)) / sum(one.duration for one in originals)),
        "Videos copied": len(chosen),
        **{f"Missed: {kind}": len(chosen) - found[kind] for kind in [*KINDS, "overlapping cuts"]},
        "False matches of copies": wrong,
        "Ends within 2 frames": f"{np.mean(np.less(frames_off, 2.01)):.0%}",
    }


def errors(options: argparse.Namespace) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as work:
        columns = [measure_set(folder, options, Path(work)) for folder in options.folders]
    yield ["", *(f"`{folder.name}`" for folder in options.folders)]
    for name in columns[0]:
        yield [name, *(str(column[name]) for column in columns)]


def shuffled(real: Fingerprint, digest: str, rng: np.random.Generator) -> Fingerprint:
    """Makes up another take of the same scene, by shuffling and negating the channels of every change."""
    rows = np.frombuffer(real.code, np.uint8).reshape(real.samples, -1).copy()
    levels = np.hstack([rows[1:, 1:] >> 4, rows[1:, 1:] & 15])[:, rng.permutation(CHANNELS)]
    high, low = np.hsplit(np.where(rng.random(CHANNELS) < 0.5, levels, 16 - levels), 2)
    rows[1:, 1:] = high << 4 | low
    return replace(real, digest=digest, code=rows.tobytes())


def noisy_cut(one: Fingerprint, digest: str, rng: np.random.Generator) -> Fingerprint:
    """Makes up a copy of 1 to 2 s, with about the noise that re-encoding adds."""
    count = min(one.samples, round(rng.uniform(1, 2) / one.step))
    start = rng.integers(one.samples - count + 1)
    signal = one.signal()[start : start + count] + rng.normal(0, 1.5, (count, CHANNELS))
    return from_signal(signal, one.step * np.arange(count), one.step * count, digest, timed=True)


def growth(options: argparse.Namespace) -> Iterator[Row]:
    real = [fingerprint_of(Video(path)) for folder in options.folders for path in videos_in(folder)]
    yield ["Videos", "Hours", "Packed MB", "CPU seconds", "Peak MB", "Planted cuts found, of 1,000"]
    for count in options.counts:
        rng = np.random.default_rng(options.seed)
        made = [shuffled(real[n % len(real)], f"{n:016x}", rng) for n in range(count - 1000)]
        made += [noisy_cut(made[n], f"cut {n}", rng) for n in range(1000)]
        started = time.process_time()
        planted = {m.query for m in find_matches(made) if m.reference - m.query == count - 1000}
        seconds = time.process_time() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        figures = count, sum(one.duration for one in made) / 3600, len(pack(made)) / 1e6, seconds, peak
        yield [f"{figure:,.0f}" for figure in (*figures, len(planted))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["errors", "growth"])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--clips", type=int, default=20, help="how many videos of each folder to copy")
    parser.add_argument("--counts", nargs="+", type=int, default=[25_000, 250_000])
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    print_table({"errors": errors, "growth": growth}[arguments.what](arguments))
