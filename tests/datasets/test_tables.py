"""Tables and lists as people and their programs write them."""

import numpy as np
import pytest
from PIL import Image

import kinema
from kinema.config.data import DataSettings
from kinema.datasets import read_dataset
from support import TINY, drifting, encode, refused, run, shared

CLEAN = (
    "video,label,split,start,end\nmy clips/a.mp4,wave,train,1.5,75\nb.mp4,sit "
    "down,val,0,2\nc.mp4,wave,val,,\n"
)


def read(folder, text, name="table.csv", **settings):
    (folder / name).write_bytes(text.encode())
    dataset = read_dataset(folder / name, DataSettings.parse(settings))
    return [(dataset.relative(s.path), s.labels, s.split, s.start, s.end) for s in dataset.samples]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("1.5", "1,5"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";"),
        'My "best" clips,,,,\n,,,,\n' + CLEAN.replace("\nb", "\n,,,,\n\nb") + ",,,,\n",
        CLEAN.replace("video,label,split,start,end", "File name,CLASS,Split,Start (s),End (s)"),
        CLEAN.replace("val,", "Validation,").replace("c.mp4,wave", "c.mp4,Wave."),
        CLEAN.replace("1.5,75", "0:01.5,00:01:15").replace("my clips/", ".\\my clips\\"),
        "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text, tmp_path):
    assert read(tmp_path, text) == [
        ("my clips/a.mp4", ("wave",), "train", 1.5, 75),
        ("b.mp4", ("sit down",), "val", 0, 2),
        ("c.mp4", ("wave",), "val", None, None),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sit down", "", "line 3: b.mp4 has no label"),
        ("0,2", "2,1", "line 3: the span ends at 1 s"),
        ("1.5", "soon", "line 2: the time 'soon'"),
        ("1.5", "-1", "line 2: the time '-1'"),
        ("1.5,75", '"1,500",7500', "line 2: .*thousands or decimals"),
        ("1.5", "1,5", "line 2: more cells"),
        ("train", "spare", "line 2: the split 'spare'"),
        ("sit down,val", "sit down,", "line 3: some rows have a split"),
        ("label", "thing", "line 1: expected a header with the columns video and label"),
        ("sit down", '"sit down', "line 4: unexpected end"),
    ],
)
def test_a_faulty_table_names_file_line_and_cause(old, new, message, tmp_path):
    with pytest.raises(kinema.KinemaError, match=f"table.csv, {message}"):
        read(tmp_path, CLEAN.replace(old, new))


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("names", ["sit\nwave\n", "1 sit\r\n2 wave\r\n\r\n", "id,name\n1,wave\n0,sit\n"])
def test_labels_from_0_or_1_give_the_same_classes(first, names, tmp_path):
    (tmp_path / "classes.txt").write_text(names)
    expected = [("sit/a b.mp4", ("sit",), None, None, None), ("wave/c 2.mp4", ("wave",), None, None, None)]
    text = f"sit/a b.mp4 {first}\nwave/c 2.mp4 {first + 1}\n"
    assert read(tmp_path, text, "list.txt", classes=tmp_path / "classes.txt") == expected
    assert read(tmp_path, text, "list.txt") == expected


def test_labels_that_could_count_from_either_are_not_guessed(tmp_path):
    (tmp_path / "classes.txt").write_text("sit\nwave\nrun\n")
    with pytest.raises(kinema.KinemaError, match="--first-label"):
        read(tmp_path, "a.mp4 1\nb.mp4 2\n", classes=tmp_path / "classes.txt")
    assert read(tmp_path, "a.mp4 1\n", classes=tmp_path / "classes.txt", first_label=1)[0][1] == ("sit",)


def test_the_toolboxes_own_lists():
    def samples(name, **settings):
        return read_dataset(shared(f"data/annotations/{name}"), DataSettings.parse(settings)).samples

    spaced = samples("tsm/mini_val_videofolder.txt")
    assert (len(spaced), spaced[0].labels, spaced[0].end) == (200, ("air drumming",), 2)
    assert samples("tsm/train_videofolder.txt")[0].labels == ("105",)
    assert samples("mmaction2/ucf101_train_split_1_videos.txt")[0][1:4] == (
        ("ApplyEyeMakeup",),
        None,
        "v_ApplyEyeMakeup_g08",
    )
    root = shared("data/awkward")
    (offset,) = samples("mmaction2/rawframe_test_list_with_offset.txt", root=root)
    assert (kinema.Video(offset.path).between(offset.start, offset.end), offset.labels) == (
        range(2, 7),
        ("127",),
    )
    assert samples("mmaction2/rawframe_test_list_multi_label.txt", root=root, multi_label=True)[0].labels == (
        "1",
        "3",
        "5",
    )
    assert samples("mmaction2/video_test_list_multi_label.txt", root=root)[0].labels == ("0", "3", "2", "4")


def test_a_folder_of_lists_gives_splits_and_frames_come_in_natural_order(tmp_path):
    (tmp_path / "take 2").mkdir()
    for number in range(1, 12):
        Image.new("L", (8, 8), 20 * number).save(tmp_path / f"take 2/Frame{number}.PNG")
    (tmp_path / "train_videofolder.txt").write_text("take 2 11 0\n")
    (tmp_path / "val_videofolder.txt").write_text("other 5 1\n")
    found = kinema.check(tmp_path)
    assert (found["splits"], found["missing"]) == (
        {"train": {"0": 1}, "val": {"1": 1}},
        [str(tmp_path / "other")],
    )
    assert kinema.Video(tmp_path / "take 2").pixels(range(11))[:, 0, 0, 0].tolist() == list(
        range(20, 240, 20)
    )


def test_spans_and_the_gaps_between_them_are_learnt_from_uncut_recordings(tmp_path):
    colours = {"red": (200, 0, 0), "blue": (0, 0, 200), None: (0, 90, 0)}
    rows = ["video,label,start,end"]
    for take in range(5):
        script = (
            [None, "red", None, None, "blue", "red", None, "blue"][take:] + [None] * take + ["red", "blue"]
        )
        frames = [
            np.uint8(colours[label]) + noise // 8 for label in script for noise in drifting(5, seed=take)
        ]
        encode(tmp_path / f"{take}.mp4", frames, rate=5)
        rows += [f"{take}.mp4,{label},{second},{second + 1}" for second, label in enumerate(script) if label]
    (tmp_path / "spans.csv").write_text("\n".join(rows))
    options = ["--background", "idle", "--gaps", "--input", "rgb", "--epochs", 8, "--json"]
    scores = run("train", tmp_path / "spans.csv", "--out", tmp_path / "run", *TINY, *options).json
    assert scores["per_class"] == {"blue": 1, "idle": 1, "red": 1}
    sides = {
        (row.split(",")[0], row.split(",")[2])
        for row in (tmp_path / "run/split.csv").read_text().splitlines()[1:]
    }
    assert len(sides) == 5  # each recording is on one side


def test_several_labels_need_asking_for_and_get_a_sigmoid(tmp_path):
    rows = ["video,labels,split"]
    for number in range(20):
        has = {"red": number % 2, "blue": number // 2 % 2}
        tint = np.uint8([200 * has["red"], 0, 200 * has["blue"]])
        encode(tmp_path / f"{number}.mp4", [tint + frame // 8 for frame in drifting(4, seed=number)])
        rows.append(
            f"{number}.mp4,{';'.join(name for name in has if has[name])},{'train' if number < 16 else 'val'}"
        )
    (tmp_path / "table.csv").write_text("\n".join(row for row in rows if ",," not in row))
    assert "--multi-label" in refused(
        "train", tmp_path / "table.csv", "--out", tmp_path / "run", *TINY, code=2
    )
    (tmp_path / "table.csv").write_text("\n".join(rows))
    options = ["--multi-label", "--input", "rgb", "--epochs", 15, "--ghost.probability", 0, "--json"]
    scores = run("train", tmp_path / "table.csv", "--out", tmp_path / "run", *TINY, *options).json
    assert (scores["map"], scores["ece"]) == (1, None)
    both, neither = kinema.load(tmp_path / "run").predict([tmp_path / "19.mp4", tmp_path / "16.mp4"])
    assert min(p for _, p in both) > 0.5 > max(p for _, p in neither)
