"""From events to samples: videos are found, frames become seconds, and overlaps share their labels."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import kinema
from kinema.config.data import DataSettings
from kinema.datasets import Dataset, Sample, read_dataset
from kinema.datasets.simultaneous import whole_events
from kinema.datasets.tables import dataset_from_rows, read_own_table
from support import drifting, encode, run


def read(folder, text, **given):
    (folder / "table.txt").write_text(text, encoding="utf-8")
    return read_dataset(folder / "table.txt", DataSettings.parse(given)).samples


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_moved_videos_are_found_by_name_if_one_file_has_it(tmp_path):
    for seed, name in enumerate(["May/a.mp4", "b.MP4", "May/c.mp4", "June/c.mp4", "d.mp4", "June/17.avi"]):
        encode(tmp_path / "rec" / name, drifting(3, seed=seed), "mpeg4")
    names = ["T:/Study/Videos/a.mp4", r"T:\Study\b.mp4", "/gone/c.mp4", "x/d.mp4", "y/d.mp4", "17"]
    samples = read(tmp_path, "video,label\n" + "".join(f"{n},wave\n" for n in names), root=tmp_path / "rec")
    found = [Path(s.path).relative_to(tmp_path / "rec").as_posix() for s in samples if Path(s.path).exists()]
    assert found == ["May/a.mp4", "b.MP4", "June/17.avi"]
    outcome = run("check", tmp_path / "table.txt", "--root", tmp_path / "rec", "--json", code=1)
    assert [Path(path).name for path in outcome.json["missing"]] == ["c.mp4", "d.mp4", "d.mp4"]
    assert "several files have their name" in outcome.err


def test_a_missing_video_does_not_take_a_listed_one_of_its_name(tmp_path):
    touch(tmp_path, "sit/1.mp4", "moved/2.tif")
    samples = read(tmp_path, "wave/1.mp4 0\nsit/1.mp4 1\nsit/2.tif 1\n", root=tmp_path)
    assert [Path(s.path).parent.name for s in samples] == ["wave", "sit", "moved"]


def test_ids_find_their_videos_beside_the_table(tmp_path):
    touch(tmp_path, "take.1.mp4", "b.mp4", "b.avi")
    samples = read(tmp_path, "video_id,label\ntake.1,wave\nb,sit\n")
    assert [Path(s.path).name for s in samples] == ["take.1.mp4", "b"]


def test_frame_numbers_follow_an_uneven_clock(tmp_path):
    path = encode(tmp_path / "a.mp4", drifting(8), stamps=[0, 1, 2, 4, 6, 8, 9, 10])
    first, last = read(tmp_path, "video,label,start_frame,end_frame\na.mp4,x,3,6\na.mp4,y,7,7\n")
    assert (first.start, first.end) == pytest.approx((0.16, 0.36))
    assert kinema.Video(path).between(last.start, last.end) == range(7, 8)


def test_drop_frame_timecode_skips_its_numbers(tmp_path):
    frames = [np.zeros((16, 16, 3), np.uint8)] * 1830
    path = encode(tmp_path / "a.mp4", frames, "mpeg4", rate=Fraction(30000, 1001))
    table = "video,label,start,end\na.mp4,x,00:00:04;12,00:01:00;02\na.mp4,y,00:00:04:12,00:01:00:02\n"
    found = [kinema.Video(path).between(s.start, s.end) for s in read(tmp_path, table)]
    assert found == [range(132, 1800), range(132, 1802)]


def test_a_missing_video_with_frame_numbers_is_reported_as_missing(tmp_path):
    read(tmp_path, "video,label,start_frame,end_frame\na.mp4,x,3,6\n")
    assert kinema.check(tmp_path / "table.txt")["missing"] == [str(tmp_path / "a.mp4")]


@pytest.mark.parametrize("fps", [None, 10])
@pytest.mark.parametrize("numbers", [range(1, 9), range(0, 40, 5), [1, 2, 3, 7, 8, 20, 21, 22]])
def test_a_lists_frame_counts_count_the_pictures_that_are_there(numbers, fps, tmp_path):
    (tmp_path / "take").mkdir()
    for number in numbers:
        Image.new("L", (8, 8)).save(tmp_path / f"take/img_{number:05}.png")
    video = kinema.Video(tmp_path / "take", fps)
    samples = read(tmp_path, "take 9 0\ntake 2 4 1\n", fps=fps)
    assert [video.between(s.start, s.end) for s in samples] == [range(8), range(2, 6)]
    assert samples[0].end == video.duration


def test_a_tables_frame_numbers_are_those_in_the_pictures_names(tmp_path):
    (tmp_path / "take").mkdir()
    for number in range(0, 40, 5):
        Image.new("L", (8, 8)).save(tmp_path / f"take/img_{number:05}.png")
    (sample,) = read(tmp_path, "video,label,start_frame,end_frame\ntake,x,5,20\n", fps=10)
    assert (sample.start, sample.end) == (0.5, 2)
    assert kinema.Video(sample.path, 10).between(sample.start, sample.end) == range(1, 4)


def test_overlapping_spans_have_both_labels_on_the_overlap(tmp_path):
    table = "video,label,start,end\na.mp4,walk,0,4\na.mp4,wave,2,6\na.mp4,sit,6,7\nb.mp4,sit,3,5\n"
    assert [(s.labels, s.start, s.end) for s in read(tmp_path, table, multi_label=True)] == [
        (("walk",), 0, 2), (("walk", "wave"), 2, 4), (("wave",), 4, 6), (("sit",), 6, 7), (("sit",), 3, 5),
    ]  # fmt: skip


def test_a_label_of_the_whole_video_holds_in_its_spans(tmp_path):
    encode(tmp_path / "a.mp4", drifting(50, 16, 16))
    samples = read(tmp_path, "video,label,start,end\na.mp4,rain,,\na.mp4,run,1,2\n", multi_label=True)
    assert [(s.labels, s.start, s.end) for s in samples] == [(("rain",), 0, 1), (("rain", "run"), 1, 2)]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("xyz"), st.integers(0, 12), st.integers(1, 6)), min_size=1))
def test_each_moment_has_the_labels_of_all_spans_that_cover_it(spans):
    rows = [
        {"video": "a.mp4", "label": label, "start": at, "duration": length} for label, at, length in spans
    ]
    samples = dataset_from_rows(rows, DataSettings(multi_label=True)).samples
    for moment in np.arange(0.5, 18):
        expected = {label for label, at, length in spans if at < moment < at + length}
        covering = [s for s in samples if s.start < moment < s.end]
        assert {label for s in covering for label in s.labels} == expected
        assert len({(s.start, s.end) for s in covering}) == 1 or all(
            {*s.labels} == expected for s in covering
        )


def test_the_pieces_of_overlapping_spans_join_into_their_events_again():
    spans = [("walk", 0, 9), ("wave", 2, 3), ("wave", 5, 11), ("sit", 11, 12), ("sit", 12, 13)]
    samples = dataset_from_rows([("a.mp4", *span) for span in spans], DataSettings(multi_label=True)).samples
    assert [(*s.labels, s.start, s.end) for s in whole_events(samples)] == spans


class Frame:
    """What is used of a pandas DataFrame."""

    def __init__(self, columns, rows):
        self.columns, self.rows = columns, rows

    def itertuples(self, index, name):
        return iter(self.rows)


def test_pairs_and_data_frames_are_read_as_tables(tmp_path):
    given = DataSettings.parse({"root": tmp_path})
    pairs = dataset_from_rows([(Path("a.mp4"), "wave"), (tmp_path / "b.mp4", ["sit", np.int64(2)])], given)
    assert [(pairs.relative(s.path), s.labels) for s in pairs.samples] == [
        ("a.mp4", ("wave",)), ("b.mp4", ("sit", "2")),
    ]  # fmt: skip
    rows = [("a.mp4", 1.0, "test", 500.0, np.float32(1500)), ("b.mp4", 0.0, "train", np.nan, None)]
    frame = dataset_from_rows(Frame(["File", "Activity", "set", "onset_ms", "offset_ms"], rows), given)
    assert [s[1:6] for s in frame.samples] == [
        (("1",), "test", None, 0.5, 1.5), (("0",), "train", None, None, None),
    ]  # fmt: skip
    with pytest.raises(kinema.KinemaError, match="'use' looks like a split"):
        dataset_from_rows(Frame(["File", "Activity", "use", "onset_ms", "offset_ms"], rows), given)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "are empty"),
        (["a.mp4"], r"line 1: expected a \(path, label\) pair"),
        ([("a.mp4", "x"), ("b.mp4", None)], "line 2: b.mp4 has no label"),
        ([("a.mp4", "x"), (np.zeros((2, 8, 8, 3)), "y")], "line 2: .*not ndarray"),
        (3, "not int"),
    ],
)
def test_faulty_rows_are_named(rows, message):
    with pytest.raises(kinema.KinemaError, match=message):
        dataset_from_rows(rows, DataSettings())


def test_kinemas_own_table_reads_back_also_after_excel(tmp_path):
    samples = [
        Sample(str(tmp_path / "=a.mp4"), ("up, then down; é",), "train", "-x", 0.5, 2.0),
        Sample(str(tmp_path / "=a.mp4"), ("left, fast", "sit"), "train", "-x", 1.0, 3.0),
        Sample(str(tmp_path / "b.mp4"), (), "val"),
    ]
    text = Dataset(str(tmp_path), samples).table()
    (tmp_path / "videos.csv").write_bytes(text.replace("\n", "\r\n").encode("cp1252"))
    classes = ["up, then down; é", "left, fast", "sit"]
    assert read_own_table(tmp_path / "videos.csv", str(tmp_path), classes) == samples
