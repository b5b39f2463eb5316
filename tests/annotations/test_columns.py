"""Which column is which: read right, or refused with the cause."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kinema
from kinema.annotations.headings import meaning
from kinema.config.data import DataSettings
from kinema.datasets import read_dataset
from support import drifting, encode, refused, run

SPANS = [("a.mp4", ("wave",), 1.2, 2), ("a.mp4", ("sit",), 2, 3.6)]
WHOLE = [("a.mp4", ("wave",), None, None), ("b.mp4", ("sit",), None, None)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("columns")
    encode(folder / "a.mp4", drifting(100, 16, 16))
    return folder


def dataset(folder, text, **given):
    (folder / "table.csv").write_text(text, encoding="utf-8")
    return read_dataset(folder / "table.csv", DataSettings.parse(given))


def read(folder, text, **given):
    found = dataset(folder, text, **given)
    return [
        (found.relative(s.path), s.labels, *(t if t is None else round(t, 6) for t in (s.start, s.end)))
        for s in found.samples
    ]


def spans(header, first="1.2,2", second="2,3.6"):
    return f"video,label,{header}\na.mp4,wave,{first}\na.mp4,sit,{second}\n"


def clips(header, first, second):
    return f"video,label,{header}\na.mp4,wave,{first}\nb.mp4,sit,{second}\n"


@pytest.mark.parametrize(
    "table",
    [
        *map(spans, [
            "Start (s),Stop (s)", "Start time (s),End time (s)", "begin,end", "onset,offset", "from,to",
            "In,Out", "t_start,t_end", "tstart,tstop", "startTime,endTime", "STARTSEC,ENDSEC", "starts,ends",
            "Start time in seconds,Finish time in seconds", "Bout onset [sec],Bout offset [sec]", "Début,Fin",
            "start_timestamp,stop_timestamp", "grooming_start_s,grooming_end_s", "start_offset,end_offset",
            "Begin Time - ss.msec,End Time - ss.msec", "timestart,timeend", "Time in,Time out",
            "Start (s from start of video),End (s from start of video)",
        ]),
        spans("end,start", "2,1.2", "3.6,2"),
        *(spans(header, "1.2,0.8", "2,1.6") for header in ("start,duration", "Onset,Length", "offset,dur")),
        *(spans(header, "1200,2000", "2000,3600") for header in ("start_ms,end_ms", "Onset (msec),Offset")),
        spans("start (ms),duration (s)", "1200,0.8", "2000,1.6"),
        spans("start (min),end (min)", "0.02,0.0333333333", "0.0333333333,0.06"),
        spans("start,end", "1200 ms,2s", "0m 2s,3.6 sec"),
        spans("Start (mm:ss),End (mm:ss)", "0:01.2,0:02", "00:02,00:03.6"),
        spans("start,end", "12:00:01.2 AM,12:00:02 AM", "0:00:02,0:00:03.600"),
        *(
            spans(header, "30,50", "50,90")
            for header in ("start_frame,end_frame", "Frame start,Frame stop", "from frame,to frame")
        ),
        spans("first_frame,last_frame", "30,49", "50,89"),
        spans("start_frame,duration_frames", "30,20", "50,40"),
        spans("start,end", "00:00:01;05,00:00:02;00", "00:00:02:00,00:00:03:15"),
        spans("start,end,duration", "1.2,2,0.8", "2,3.6,1.6"),
        spans("start_frame,end_frame,start_time,end_time", "30,50,1.2,2", "50,90,2,3.6"),
        spans("start_s,end_s,start_ms,end_ms", "1.2,2,1200,2000", "2,3.6,2000,3600"),
        spans("start,end,probability,start date", "1.2,2,0.9,2024-05-01", "2,3.6,0.8,2024-05-01"),
        spans("start,end") + "Total,2,3.2,5.6\n",
        "a.mp4,wave,1.2,2\na.mp4,sit,2,3.6\n",
        "1,2;2;wave;a.mp4\n2;3,6;sit;a.mp4\n",
        "a.mp4\twave\t1.2\t2\na.mp4\tsit\t2\t3.6\n",
    ],
)  # fmt: skip
def test_spans_are_read_under_any_heading_and_unit(table, folder):
    assert read(folder, table) == SPANS


@pytest.mark.parametrize(
    "table",
    [
        *(
            f"{header}\na.mp4,wave\nb.mp4,sit\n"
            for header in (
                "Video File,Behavior", "video_id,activity", "FILENAME,Action label", "videopath,classname",
                "Name,Observed behaviour", "Path to the video,Class", "Recording,Gesture type",
            )
        ),
        "a.mp4,wave\nb.mp4,sit\n",
        "My clips\n\na.mp4;wave\nb.mp4;sit\n",
        "video_id,class_id,path,class_name\n7,1,a.mp4,wave\n8,0,b.mp4,sit\n",
        ",video,label\n0,a.mp4,wave\n1,b.mp4,sit\n",
        clips("notes", "test", ""),
        clips("id,subject,trial", "1,7,9", "2,8,11"),
        clips("date,created", "2024-05-01,2024-05-01 14:03:00", "05/02/2024,2024-05-02 09:00:00"),
        clips("confidence,label confidence", "0.5,0.9", "0.7,0.8"),
        clips("duration,fps,width,height,num_frames", "4,25,480,640,100", "2.5,30,480,640,75"),
        clips("from,to,start zone", "kitchen,hall,A", "hall,garden,B"),
        clips("age group,valid,vehicle", "18-25,1,train", "26-40,0,bus"),
        clips("timestamp", "1714567890", "1714567990"),
        clips("brightness", "0.4", "0.9"),
    ],
)  # fmt: skip
def test_videos_and_labels_are_found_and_other_columns_do_no_harm(table, folder):
    assert read(folder, table) == WHOLE


@pytest.mark.parametrize("heading", ["set", "Partition", "Data split", "subset", "train/test", "dataset"])
def test_the_split_is_read_under_other_headings(heading, folder):
    assert [s.split for s in dataset(folder, clips(heading, "Training", "test")).samples] == ["train", "test"]


def test_a_table_without_a_header_has_its_split_found(folder):
    found = dataset(folder, "a.mp4,3,train,0,2\nb.mp4,1,val,4,6\n")
    assert [s[1:6] for s in found.samples] == [(("3",), "train", None, 0, 2), (("1",), "val", None, 4, 6)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (spans("start", "1", "2"), "a start .'start'. but no end"),
        (spans("start,end", "1,", "2,"), "but no end"),
        (spans("start,end", "1,", "2,3"), "line 2: the span has a start but no end"),
        (spans("start,end", "1,2", ",5"), "line 3: the span has an end but no start"),
        ("video,label\na.mp4,1\nb.mp4,NaN\n", "line 3: the label 'NaN' is no number"),
        (spans("start_idx,end_idx", "1,2", "2,3"), "may hold times"),
        (spans("Start (%),End (%)"), "may hold times"),
        (spans("Start (frames at 25 fps),End (frames at 25 fps)", "1,2", "2,3"), "may hold times"),
        (clips("onset,offset", "about 1,about 2", "about 1,about 3"), "may hold times"),
        (spans("start,end", "0.0000463,0.0000694", "0.0001,0.0002"), "fractions of a day"),
        ("a.mp4,wave,3,1\nb.mp4,sit,5,2\n", "'column 3' and 'column 4' may hold times"),
        (spans("start,koniec"), "no end"),
        (spans("początek,end"), "'początek' may hold times"),
        (clips("a,b", "0,2", "1,3"), "'a' and 'b' may hold times"),
        (clips("t0,t1", "0,2", "1,3"), "'t0' and 't1' may hold times"),
        (clips("where,duration", "5,2", "1,3"), "'where' may hold times"),
        (spans("kdy,jak", "5,1", "9,2"), "may hold times"),
        (clips("when", "0:04", "1:10"), "'when' may hold times"),
        (clips("part", "0:04-0:06", "1.5 - 3"), "'part' may hold times"),
        (clips("Timestamp", "4", "1"), "'Timestamp' may hold times"),
        (clips("frame", "4", "1"), "'frame' may hold times"),
        (clips("offset", "4", "1"), "'offset' may hold times"),
        (spans("start (ticks),end (ticks)"), "may hold times"),
        (spans("start,end,start2,end2", "1,2,5,6", "2,3,7,8"), "'start2' and 'end2' may hold times"),
        (spans("start_min,start_sec,end_min,end_sec", "0,1,0,2", "1,2,1,3"), "may hold times"),
        (spans("start,end,unit", "1,2,ms", "2,3,ms"), "'unit' gives a unit"),
        (spans("start_ms,duration", "1,2", "2,3"), "only one of .* says its unit"),
        (spans("start (mm:ss),end (mm:ss)", "1.10,1.30", "2.00,2.10"), "not written as its heading says"),
        (spans("start_ms,end_ms", "800,1.200", "2.000,3.600"), "thousands or decimals"),
        (spans("start,end", "00:00:01;27,00:00:02;00"), "counts 27 frames, and the video has 25"),
        (spans("start_frame,end_frame"), "'3.6' is not a whole number"),
        (clips("usage", "train", "test"), "'usage' looks like a split"),
        (clips("q7", "", "holdout"), "'q7' looks like a split"),
        (clips("partition", "A", "B"), "'partition' looks like a split"),
        (clips("fold", "1", "2"), "'fold' looks like a split"),
        (clips("is_test", "0", "1"), "'is_test' looks like a split"),
        (clips("split,split2", "train,test", "test,train"), "'split2' looks like a split"),
        (clips("Label", "run", "run"), "two label columns"),
        ("a.mp4,wave,anna\nb.mp4,sit,ben\n", "two label columns.*--columns.label 2"),
        ("video,label\n#NAME?,wave\n", "line 2: .*error #NAME"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(table, message, folder):
    with pytest.raises(kinema.KinemaError, match=f"table.csv.*{message}"):
        dataset(folder, table)


def test_the_user_names_columns_by_heading_or_number(folder):
    table = "影片,行為,從,到,fold\na.mp4,wave,1200,2000,1\na.mp4,sit,2000,3600,2\n"
    columns = {"label": "行為", "start": 3, "end": "到", "unit": "ms"}
    assert read(folder, table, columns=columns | {"ignore": "Fold"}) == SPANS
    assert [s.group for s in dataset(folder, table, columns=columns | {"group": "fold"}).samples] == [
        "1",
        "2",
    ]
    assert read(folder, "wave;a\n", columns_video=2, columns_label=1)[0][:2] == ("a.mp4", ("wave",))
    assert read(folder, clips("start,end", "0,1", "0,1"), columns_ignore="start,end") == WHOLE


def test_the_command_says_which_columns_it_used(folder):
    found = dataset(folder, "Video File,Label,Start (s),Stop (s),Notes\na.mp4,wave,1,2,blurred\n")
    assert found.columns == {
        "Video File": "video", "Label": "label", "Start (s)": "start", "Stop (s)": "end", "Notes": None,
    }  # fmt: skip
    table = folder / "table.csv"
    said = run("check", table, "--quick", "--columns.label", "notes").err
    assert "'Stop (s)' as end, 'Notes' as label; not used: 'Label'" in said
    assert "no such column, only Video File" in refused("check", table, "--columns.end", "bis", code=2)
    assert "two purposes" in refused("check", table, "--columns.end", 3, "--columns.start", 3, code=2)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from([("start", "start"), ("begin", "start"), ("onset", "start"), ("stop", "end")]),
    st.sampled_from([("sec", "seconds"), ("ms", "ms"), ("minutes", "minutes"), ("frame", "frames")]),
    st.sets(st.sampled_from(["time", "event", "bout"])).map(sorted),
    st.sampled_from([" ", "_", "-", ".", " / ", ""]),
    st.sampled_from([str.lower, str.upper, str.title]),
    st.randoms(use_true_random=False),
)
def test_a_heading_means_the_same_in_any_order_case_and_punctuation(mark, unit, extra, joint, case, random):
    words = [mark[0], unit[0], *extra]
    random.shuffle(words)
    found = meaning(joint.join(map(case, words)))
    assert (found.role, found.unit, found.certain) == (mark[1], unit[1], True)
