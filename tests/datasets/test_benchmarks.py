"""The makers' own annotation files, with small stand-in videos."""

import csv
import json
import shutil

import pytest
from PIL import Image

import kinema
from kinema.config.data import DataSettings
from kinema.datasets import read_dataset
from support import TINY, drifting, encode, refused, run, shared


def annotations(tmp_path, *names, into="."):
    for name in names:
        shutil.copytree(
            shared(f"data/annotations/{name}"),
            tmp_path / into,
            dirs_exist_ok=True,
            copy_function=shutil.copyfile,
        )
        (tmp_path / into).chmod(0o755)
    return tmp_path


def sizes(found):
    return {split: sum(counts.values()) for split, counts in found["splits"].items()}


@pytest.mark.parametrize(
    ("name", "fold", "classes", "expected"),
    [
        ("ucf101", 1, 101, {"train": 9537, "test": 3783}),
        ("ucf101", 3, 101, {"train": 9624, "test": 3696}),
        ("hmdb51", 1, 51, {"train": 3570, "test": 1530}),
        ("hmdb51", 2, 51, {"train": 3570, "test": 1530}),
        ("ssv1", 1, 174, {"train": 2000, "val": 2000}),
        ("ssv2", 1, 174, {"val": 2000}),
        ("kinetics400", 1, 400, {"val": 2000}),
    ],
)
def test_check_works_from_the_annotations_alone(name, fold, classes, expected):
    found = run("check", shared(f"data/annotations/{name}"), "--fold", fold, "--json", code=1).json
    assert (len(found["classes"]), sizes(found)) == (classes, expected)
    assert len(found["missing"]) == sum(expected.values())


def test_real_ucf101_clips_are_found_and_the_rest_counted(tmp_path):
    annotations(tmp_path, "ucf101", into="ucfTrainTestlist")
    (tmp_path / "UCF-101").symlink_to(shared("data/ucf101-sample"))
    outcome = run("train", tmp_path, "--out", tmp_path.parent / "ucf-run", *TINY, "--epochs", 1, "--json")
    assert (outcome.json["videos"], outcome.json["split"]) == (18, "test")
    assert "13270 listed videos are missing" in outcome.err


def test_hmdb51_finds_its_clips():
    found = kinema.check(shared("data/annotations/hmdb51"), root=shared("data/samples/hmdb51"), quick=True)
    listed = shared("data/annotations/hmdb51/wave_test_split1.txt").read_text()
    used = [path for path in shared("data/samples/hmdb51/wave").iterdir() if f"{path.name} 0" not in listed]
    assert used
    assert len(found["missing"]) == 5100 - len(used)


def test_something_something_reads_frame_folders_and_templates(tmp_path):
    folder = annotations(tmp_path, "ssv1") / "20bn-something-something-v1/85"
    folder.mkdir(parents=True)
    for number, frame in enumerate(drifting(3), 1):
        Image.fromarray(frame).save(folder / f"{number:05}.jpg")
    assert len(kinema.check(tmp_path)["missing"]) == 3999
    v2 = read_dataset(shared("data/annotations/ssv2"), DataSettings())
    assert v2.samples[0].labels == ("Spinning something that quickly stops spinning",)
    assert v2.classes[0] == "Approaching something with your camera"


@pytest.mark.parametrize("name", ["val/abseiling/0wR5jVB-WPk_000417_000427.mp4", "videos/0wR5jVB-WPk.mkv"])
def test_kinetics_videos_are_found_under_the_usual_names(name, tmp_path):
    encode(annotations(tmp_path, "kinetics400", into="annotations") / name, drifting(3))
    assert len(kinema.check(tmp_path)["missing"]) == 1999


@pytest.mark.parametrize(("name", "listed"), [("mini-kinetics-200", 5000), ("mini-kinetics-arnet", 9867)])
def test_mini_kinetics_takes_labels_from_the_csv_or_the_folders(name, listed, tmp_path):
    annotations(tmp_path, name)
    assert "no listed video has a class" in refused("check", tmp_path)
    shutil.copyfile(
        shared("data/annotations/kinetics400/kinetics-400_val.csv"), tmp_path / "kinetics-400_val.csv"
    )
    found = kinema.check(tmp_path)
    assert len(found["classes"]) == 200
    assert sizes(found)["val"] + len(found["unlabelled"]) == listed
    encode(tmp_path / "val/yoga" / found["unlabelled"][0].rpartition("/")[2], drifting(3))
    assert kinema.check(tmp_path)["splits"]["val"]["yoga"] == 1


def test_activitynet_in_both_layouts(tmp_path):
    bmn = read_dataset(shared("data/annotations/activitynet"), DataSettings())
    assert (len(bmn.of("train")), len(bmn.of("val")), len(bmn.classes)) == (148, 74, 200)
    official = next(shared("data/annotations/activitynet").glob("*v1-2*"))
    stored = json.loads(official.read_text())
    shutil.copyfile(official, tmp_path / "activity_net.v1-3.min.json")
    listed = read_dataset(tmp_path, DataSettings())
    assert (len(listed.of("train")), len(listed.of("val"))) == (133, 79)

    present = [*listed.of("train")[:4], *listed.of("val")[:2]]
    for seed, sample in enumerate(present):
        encode(sample.path, drifting(6, seed=seed))
        stored["database"][sample.path[-15:-4]]["annotations"].append({"label": "Tango", "segment": [0, 1]})
    (tmp_path / "activity_net.v1-3.min.json").write_text(json.dumps(stored))
    scores = run("train", tmp_path, "--out", tmp_path / "run", *TINY, "--epochs", 1, "--json").json
    assert (scores["videos"], scores["per_class_videos"]["Tango"]) == (2, 2)
    assert 0 < scores["map"] <= 1


def test_a_benchmarks_duplicates_are_reported_but_scored(tmp_path):
    names = {
        "train": ["A/v_A_g08_c01.avi", "B/v_B_g08_c01.avi"],
        "test": ["A/v_A_g01_c01.avi", "B/v_B_g01_c01.avi"],
    }
    for split, listed in names.items():
        (tmp_path / f"{split}list01.txt").write_text("\r\n".join(listed))
        for seed, name in enumerate(listed):
            encode(tmp_path / name, drifting(5, seed=seed), "mpeg4")
    outcome = run("train", tmp_path, "--out", tmp_path / "run", *TINY, "--epochs", 1, "--json")
    assert outcome.json["videos"] == run("evaluate", tmp_path / "run", tmp_path, "--json").json["videos"] == 2
    assert "the same footage" in outcome.err
    assert "trainlist02.txt is missing" in refused("check", tmp_path, "--fold", 2)


def test_the_makers_files_read_the_same_after_a_spreadsheet_has_saved_them(tmp_path):
    def saved_again(path, separator):
        rows = csv.reader(path.read_text().splitlines(), delimiter=separator)
        with path.open("w", encoding="utf-16", newline="") as file:
            file.write("My copy\r\n\r\n" if path.stem.endswith(("labels", "name", "val")) else "")
            csv.writer(file, delimiter="\t", quoting=csv.QUOTE_ALL).writerows([*rows, ["", ""]])

    for name, separator in {"ssv1": ";", "kinetics400": ",", "activitynet": ","}.items():
        folder = annotations(tmp_path / name, name)
        before = read_dataset(folder, DataSettings())
        for path in folder.glob("*.csv"):
            saved_again(path, separator)
        assert read_dataset(folder, DataSettings()) == before


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "message"),
    [
        ("kinetics400", "kinetics-400_val.csv", "0wR5jVB-WPk", "#NAME?", "line 2: .*error #NAME"),
        ("ssv1", "something-something-v1-train.csv", "100218", "100,218", "line 1: expected a line"),
        ("activitynet", "anet_anno_action.json", '"Drinking beer"', "null", "a label is None"),
        ("activitynet", "video_info_new.csv", "training", "trian", "a subset is 'trian'"),
    ],
)
def test_a_spoilt_file_of_the_makers_is_refused(name, file, old, new, message, tmp_path):
    path = annotations(tmp_path, name) / file
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(kinema.KinemaError, match=message):
        read_dataset(tmp_path, DataSettings())
