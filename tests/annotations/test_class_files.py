"""Class files give each number its own name."""

import openpyxl
import pytest

import kinema
from kinema.config.data import DataSettings
from kinema.datasets import read_dataset
from kinema.datasets.labels import read_class_file
from support import shared


def labels(folder, name, classes, numbers, **given):
    (folder / name).write_text(classes, encoding="utf-8")
    (folder / "list.txt").write_text("".join(f"{number}.mp4 {number}\n" for number in numbers))
    found = read_dataset(folder / "list.txt", DataSettings.parse({"classes": folder / name, **given}))
    return [sample.labels[0] for sample in found.samples]


@pytest.mark.parametrize(
    "text",
    [
        *(
            f"{heading}\nright\nblink\nsit\n"
            for heading in ("class_name", "Class Name", "Labels", "Behavior")
        ),
        "index,name\n0,right\n1,blink\n2,sit\n",
        "Our classes\nlabel_id;label;description\n2;sit;on a chair\n0;right;\n1;blink;one eye, or both\n",
        "name\tid\nsit\t2\nright\t0\nblink\t1\n",
        ",class\n0,right\n1,blink\n2,sit\n",
        "#,Action\n0,right\n1,blink\n2,sit\n",
        "class,count\nright,5\nblink,1\nsit,2\n",
        "id name\n0 right\n1 blink\n2 sit\n",
        "action\n0 right\n1 blink\n2 sit\n",
        "id,verb,notes\n0,right,\n1,blink,x\n2,sit,\n",
        "Nummer Wort\n0 right\n1 blink\n2 sit\n",
        'Study 3\n""\nclass_name\nright\nblink\nsit\n',
        "```csv\nclass\nright\nblink\nsit\n```\n",
        "1. right\n2. blink\n3. sit\n",
        '"0","right"\n"1","blink"\n"2","sit"\n',
        "blink,1\nright,0\nsit,2\n",
        "right 0\nblink 1\nsit 2\n",
        'sep=;\n# made in May\n"right";;\nblink;;\n;;\nsit;;\n',
    ],
)
def test_a_heading_or_numbers_never_shift_the_names(text, tmp_path):
    assert labels(tmp_path, "classes.csv", text, [0, 1, 2]) == ["right", "blink", "sit"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c.json", '{"right": 0, "blink": 2, "sit": 3}'),
        ("c.json", '{"3": "sit", "0": "right", "2": "blink"}'),
        ("c.json", '{"id2label": {"0": "right", "2": "blink", "3": "sit"}}'),
        ("c.json", '[{"id": 0, "name": "right"}, {"id": 2, "name": "blink"}, {"id": 3, "name": "sit"}]'),
        ("c.txt", "0 right\n2 blink\n3 sit\n"),
        ("c.csv", "id,name\n0,right\n2,blink\n3,sit\n"),
    ],
)
def test_numbers_with_gaps_are_kept(name, text, tmp_path):
    assert labels(tmp_path, name, text, [0, 2]) == ["right", "blink"]
    with pytest.raises(kinema.KinemaError, match="label 1 is not among"):
        labels(tmp_path, name, text, [0, 1])


@pytest.mark.parametrize(
    "names",
    [
        ["action", "idle", "sit"],
        ["no_action", "wave"],
        ["Activity", "Rest"],
        ["180 turn", "360 flip", "540 spin"],
        ["level 1", "level 2"],
        ["Rolling up, so it rolls back", "Holding something"],
    ],
)
def test_names_that_look_like_headings_or_numbers_are_kept(names, tmp_path):
    assert labels(tmp_path, "classes.txt", "\n".join(names), range(len(names))) == names


@pytest.mark.parametrize("first", ["activity\n", "List of my classes\n", "Study 3\n\n"])
def test_a_first_line_that_may_be_a_heading_is_not_guessed(first, tmp_path):
    with pytest.raises(kinema.KinemaError, match=f"'{first.strip()}', may be a class or a heading"):
        labels(tmp_path, "classes.txt", first + "walk\nrun\n", [0, 1])


def test_activitynets_heading_is_no_class():
    assert len(read_class_file(shared("data/annotations/activitynet/action_name.csv"))) == 200


def test_a_class_file_may_be_a_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in (["No.", "Behaviour"], [2, "sit"], [1, "wave"]):
        book.active.append(row)
    book.save(tmp_path / "classes.xlsx")
    assert read_class_file(tmp_path / "classes.xlsx") == ["wave", "sit"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.json", '{"a": 0, "b": 0}', "number 0 to two classes"),
        ("c.json", '["a", null]', "expected a list of class names"),
        ("c.txt", "0 a\n1 b\nc\n3 d\n", "numbered, but not all"),
        ("c.csv", "id,name\n0,a\n,b\n2,c\n", "'b' has no number"),
        ("c.txt", "a\nA\n", "'A' twice"),
    ],
)
def test_a_faulty_class_file_is_refused(name, text, message, tmp_path):
    with pytest.raises(kinema.KinemaError, match=message):
        labels(tmp_path, name, text, [0, 1])
