"""Folders of frames, and what is found and passed over in a data folder."""

import hashlib
import os
from datetime import datetime, timedelta

import numpy as np
import pytest
import tifffile
from PIL import Image

import kinema
from kinema.datasets.folders import read_folders
from kinema.video.names import find_videos
from kinema.video.scan import claimed_seconds, scan
from support import drifting, encode, run


def write_frames(folder, names, brightest=0):
    """Each frame is as bright as its place among the names."""
    folder.mkdir(parents=True, exist_ok=True)
    for place, name in enumerate(names):
        Image.new("L", (16, 16), brightest + place).save(folder / name)
    return folder


def clock(pattern, cut=0, step=0.125):
    start = datetime(2024, 12, 31, 22, 59, 59)
    return lambda n: (start + timedelta(seconds=n * step)).strftime(pattern)[: -cut or None]


NAMINGS = {
    "consecutive": (lambda n: f"frame{n + 1}", 1 / 30),
    "every fifth": (lambda n: f"cam2_img_{5 * n + 100:05}", 5 / 30),
    "after a point": (lambda n: f"shot01.{n:04}", 1 / 30),
    "after the starting time": (lambda n: f"20240506_070000_{2 * n:03}", 2 / 30),
    "after other numbers": (lambda n: f"01_02_{n:02}", 1 / 30),
    "two counters": (lambda n: f"{n // 10}_{n % 10}", 1 / 30),
    "with a score": (lambda n: f"{n}_p0.{n * 37 % 89 + 10}", 1 / 30),
    "ids": (lambda n: f"{n * 70_001}", 1 / 30),
    "seconds": (lambda n: f"{n * 0.25:g}", 0.25),
    "under a second": (lambda n: f"t{n * 0.04:.2f}", 0.04),
    "with a unit": (lambda n: f"t_{n * 40}ms", 0.04),
    "Unix seconds": (lambda n: f"{1714978800 + n * 0.125}", 0.125),
    "Unix ms": (lambda n: f"{n:03}_{1714978800000 + 40 * n}", 0.04),
    "Unix ns": (lambda n: f"{1714978800 * 10**9 + n * 50_000_000}", 0.05),
    "date and ms": (clock("cam1_%Y%m%d_%H%M%S_%f", 3), 0.125),
    "all digits": (clock("%Y%m%d%H%M%S%f", 3), 0.125),
    "ISO": (clock("%Y-%m-%dT%H-%M-%S.%f"), 0.125),
    "time-lapse": (clock("%Y-%m-%d %H.%M.%S", step=600), 600),
    "time of day": (clock("%H-%M-%S.%f", 3), 0.125),
    "count within the second": (lambda n: clock("%Y%m%d%H%M%S")(n) + f"-{n % 8:02}", 0.125),
}


@pytest.mark.parametrize(("name", "interval"), NAMINGS.values(), ids=NAMINGS)
def test_order_and_times_follow_the_names(name, interval, tmp_path):
    video = kinema.Video(write_frames(tmp_path, [name(n) + ".png" for n in range(24)]))
    assert video.pixels(range(24))[:, 0, 0, 0].tolist() == list(range(24))
    assert video.times == pytest.approx(np.arange(24) * interval)
    assert video.duration == pytest.approx(24 * interval)


def test_fps_sets_the_rate_of_numbered_frames_but_not_of_timed_ones(tmp_path):
    folder = str(write_frames(tmp_path / "a", [f"{5 * n}.png" for n in range(6)]))
    assert kinema.Video(folder, 25).times == pytest.approx(np.arange(6) / 5)
    assert [frame.time for frame in scan(folder, lambda size: size, 25)] == pytest.approx(np.arange(6) / 5)
    assert claimed_seconds(folder, 25) == pytest.approx(1.2)
    assert kinema.Video(write_frames(tmp_path / "b", ["0.5s.png", "1s.png"]), 25).duration == 1
    with pytest.raises(kinema.KinemaError, match="fps = 0: must be above 0"):
        kinema.Video(folder, 0)


def test_an_ordinary_folder_has_the_times_and_digest_that_stored_models_know(tmp_path):
    files = [tmp_path / f"{n}.png" for n in range(1, 13)]
    video = kinema.Video(write_frames(tmp_path, [file.name for file in files]))
    sizes = repr([file.stat().st_size for file in files]).encode()
    assert (
        video.index.digest
        == hashlib.sha1(sizes + b"".join(f.read_bytes() for f in files[::3])).hexdigest()[:16]
    )
    assert (video.times.tolist(), video.duration) == ([n / 30 for n in range(12)], 12 / 30)


def test_frames_extracted_again_are_the_new_ones_also_when_prepared(tmp_path):
    names = [f"{n}.bmp" for n in range(70)]
    folder = write_frames(tmp_path / "data/a/clip", names)
    write_frames(tmp_path / "data/b/clip", names[:5], 50)
    for brightest in 0, 100:
        changed = folder.stat().st_mtime_ns
        write_frames(folder, names, brightest)
        assert folder.stat().st_mtime_ns == changed
        run("prepare", tmp_path / "data", tmp_path / "prepared")
        first = kinema.Video(tmp_path / "prepared/a/clip.mp4").pixels([0])
        assert first.mean() == pytest.approx(brightest, abs=3)


def test_opening_a_known_folder_looks_at_few_of_its_files(tmp_path, monkeypatch):
    kinema.Video(write_frames(tmp_path, [f"{n}.bmp" for n in range(200)]))
    asked, stat = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **options: asked.append(path) or stat(path, **options))
    assert len(kinema.Video(tmp_path)) == 200
    assert len(asked) < 40


def test_all_in_a_data_folder_is_read_or_named(tmp_path):
    videos = [encode(tmp_path / "train/a/1.mjpg", drifting(3), "mjpeg", "yuvj420p")]
    videos += [write_frames(tmp_path / "train/a/frames", ["1.tif", "2.tif", "cover.png"])]
    (tmp_path / "train/b").mkdir()
    for number in range(3):
        videos.append(tmp_path / f"train/b/trial_{number}.tif")
        tifffile.imwrite(videos[-1], np.full((30, 16, 16), number, np.uint8))
    write_frames(tmp_path / "train/b", ["background.tif"])
    for name in "train/c", "val/a", "val/.hidden":
        (tmp_path / name).mkdir(parents=True)
    for name in "train/c/clip.xyz", "notes.txt", "train/a/.DS_Store":
        (tmp_path / name).write_text("x")
    dataset = read_folders(tmp_path)
    assert [sample.path for sample in dataset.samples] == list(map(str, videos))
    assert [len(kinema.Video(path)) for path in videos] == [3, 2, 30, 30, 30]
    others = ["notes.txt", "train/a/frames/cover.png", "train/b/background.tif", "train/c/clip.xyz"]
    assert list(map(dataset.relative, dataset.passed_over)) == others
    assert dataset.empty_classes == ["train/c", "val/a"]
    assert read_folders(tmp_path / "train").empty_classes == ["c"]

    passed_over = []
    assert len(list(find_videos(str(tmp_path / "train/b"), passed_over=passed_over))) == 3
    assert passed_over == [str(tmp_path / "train/b/background.tif")]
    with pytest.raises(kinema.KinemaError, match="holds TIFF stacks"):
        kinema.Video(tmp_path / "train/b")
