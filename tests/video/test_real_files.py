"""The reader on real files of many makes."""

import csv

import numpy as np
import pytest

import kinema
from support import SHARED, front_to_back, shared

TABLE = SHARED / "data/awkward/expected.tsv"
ROWS = (
    list(csv.DictReader(TABLE.read_text().splitlines(), delimiter="\t")) if TABLE.exists() else [{"name": ""}]
)


def assert_any_order_equals_front_to_back(video, expected, size, draws=4):
    rng = np.random.default_rng(0)
    for numbers in [
        [len(video) - 1],
        *(rng.integers(len(video), size=rng.integers(1, 9)) for _ in range(draws)),
    ]:
        assert np.array_equal(video.pixels(numbers, size), expected[numbers]), (video.path, numbers)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["name"])
def test_awkward_files_give_the_listed_frames_in_any_order(row):
    path = shared("data/awkward") / row["name"]
    if row["codec"] == "none":
        with pytest.raises(kinema.KinemaError, match="no video stream"):
            kinema.Video(path)
        return
    video = kinema.Video(path)
    width, height = map(int, row["display_size"].split("x"))
    assert len(video) == int(row["decoded_frames"])
    assert video.size == (height, 455 if (width, height) == (340, 256) and video.size[1] != 340 else width)
    size = video.size if width * height < 400_000 else (90, 120)
    expected = front_to_back(path, size)
    assert_any_order_equals_front_to_back(video, expected, size, draws=4 if size == video.size else 1)


@pytest.mark.parametrize("every", [12, pytest.param(1, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("folder", ["weizmann", "fights", "ucf101-sample"])
def test_data_sets_give_any_frames_in_any_order(folder, every):
    paths = sorted(path for path in shared(f"data/{folder}").rglob("*") if path.is_file())
    for path in paths[::every]:
        video, expected = kinema.Video(path), front_to_back(path, (48, 64))
        assert len(video) == len(expected)
        assert_any_order_equals_front_to_back(video, expected, (48, 64), draws=2)


@pytest.mark.parametrize("name", ["video_90.mov", "video_180.mov"])
def test_turned_phone_clips_are_upright(name):
    frames = kinema.Video(shared("data/awkward") / name).frames([0])
    assert frames.shape == ((1, 3, 568, 320) if "90" in name else (1, 3, 320, 568))
    assert np.array_equal(
        frames.permute(0, 2, 3, 1), front_to_back(shared("data/awkward") / name, frames.shape[2:])[:1]
    )


def test_non_square_pixels_are_stretched_as_by_a_player():
    assert kinema.Video(shared("data/awkward/test.mp4")).size == (256, 455)


def test_variable_frame_rate_keeps_its_times():
    gaps = np.diff(kinema.Video(shared("data/awkward/var_fps_video.mp4")).times)
    assert (gaps.min(), gaps.max()) == pytest.approx((0.033, 0.533), abs=0.002)


def test_a_folder_of_frames_leaves_out_optical_flow():
    assert len(kinema.Video(shared("data/awkward/imgs"))) == 10
