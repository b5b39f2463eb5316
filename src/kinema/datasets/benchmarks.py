"""Benchmarks as their makers ship them, recognised by their annotation files."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from kinema.annotations.cells import read_lines, unquoted
from kinema.annotations.events import split_named
from kinema.annotations.tables import read_columns
from kinema.annotations.times import rough_seconds
from kinema.config.data import DataSettings
from kinema.datasets.class_files import read_class_list
from kinema.datasets.sample import Dataset, Sample
from kinema.errors import KinemaError, first_line, some
from kinema.files import read_json
from kinema.names import class_key
from kinema.suffixes import is_video_name, stem
from kinema.video.names import listing

_ANNOTATION_SUFFIXES = (".txt", ".csv", ".json")
_MOST_FOLDERS_SEARCHED = 12
_KINETICS_SPAN = re.compile(r"(?<=^.{11})_\d{6}_\d{6}$")


class Entry(NamedTuple):
    file: str
    """Where the makers put the video. It is found anywhere under the root by its name less the suffix."""
    labels: tuple[str, ...]
    split: str | None


class Listing(NamedTuple):
    benchmark: str
    entries: list[Entry]
    classes: list[str]


class AnnotationFiles:
    """The annotation files in a folder and a few levels of its smaller subfolders."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.files = folder, list(self._under(folder, 2))

    def _under(self, folder: Path, depth: int) -> Iterator[Path]:
        folders, files = listing(str(folder))
        yield from (folder / name for name in files if name.lower().endswith(_ANNOTATION_SUFFIXES))
        if (
            len(folders) > _MOST_FOLDERS_SEARCHED
        ):  # classes or frames, with perhaps the annotations among them
            folders = [name for name in folders if re.search("annot|label|list|split", name.lower())]
        for name in folders if depth else []:
            yield from self._under(folder / name, depth - 1)

    def matching(self, pattern: str) -> list[Path]:
        return [file for file in self.files if re.fullmatch(pattern, file.name, re.IGNORECASE)]

    def need(self, pattern: str, example: str) -> Path:
        if found := self.matching(pattern):
            return found[0]
        raise KinemaError(f"{self.folder}: {example} is missing")


def read_benchmark(folder: Path, settings: DataSettings) -> Dataset | None:
    annotations = AnnotationFiles(folder)
    listed = next(filter(None, (read(annotations, settings.fold) for read in _READERS)), None)
    if listed is None:
        return None
    root = os.path.normpath(settings.root or folder)
    found = _locate(root, {_identifier(entry.file) for entry in listed.entries})
    dataset = Dataset(root, [], listed.classes, listed.benchmark)
    classes = {class_key(name): name for name in listed.classes}
    used = {label for entry in listed.entries for label in entry.labels}
    if classes and used and classes.keys().isdisjoint(map(class_key, used)):
        raise KinemaError(
            f"{folder}: its class file has {some(listed.classes, 2)}, but no {some(sorted(used), 2)}"
        )
    for file, labels, split in listed.entries:
        path = found.get(_identifier(file)) or os.path.join(root, file)
        if not labels:  # a list of ids alone: the folder that the video lies in may tell its class
            parent = os.path.basename(os.path.dirname(path))
            name = classes.get(class_key(parent.replace("_", " ")), None if classes else parent)
            labels = (name,) if name and _identifier(file) in found else ()
        if labels:
            dataset.samples.append(Sample(path, labels, split))
        else:
            dataset.unlabelled.append(path)
    if not dataset.samples:
        raise KinemaError(
            f"{folder}: no listed video has a class; add Kinetics-400's csv files or class folders"
        )
    return dataset


def _identifier(file: str) -> str:
    name = stem(file.rpartition("/")[2])
    return _KINETICS_SPAN.sub("", name[2:] if len(name) == 13 and name.startswith("v_") else name)


def _locate(root: str, wanted: set[str]) -> dict[str, str]:
    """Where each wanted video, or folder of frames, lies under the root."""
    found: dict[str, str] = {}
    waiting, visited = [root], set()
    while waiting:
        folder = waiting.pop()
        if (real := os.path.realpath(folder)) in visited:
            continue
        visited.add(real)
        folders, files = listing(folder)
        for name in folders:
            if _identifier(name) in wanted:
                found.setdefault(_identifier(name), os.path.join(folder, name))
            else:
                waiting.append(os.path.join(folder, name))
        found.update((_identifier(name), os.path.join(folder, name)) for name in files if is_video_name(name))
    return found


def _lines(path: Path, pattern: str, example: str) -> Iterator[re.Match[str]]:
    compiled, lines = re.compile(pattern), list(read_lines(path))
    if not lines:
        raise KinemaError(f"{path}: is empty; expected lines such as {example!r}")
    for number, line in lines:
        if not (match := compiled.fullmatch(line)):
            raise KinemaError(
                f"{path}, line {number}: expected a line such as {example!r}, not {line[:60]!r}"
            )
        yield match


def _ids_and_labels(path: Path) -> Iterator[tuple[str, str]]:
    """Yields the rows of Something-Something's tables, whichever separator a spreadsheet gave them."""
    for line in _lines(path, r'"?(\d+)(?:\.0)?"?\s*[;,\t|]\s*([^\d\s].*)', "85;Holding something"):
        yield line[1], unquoted(line[2])


@contextmanager
def _as_published(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise KinemaError(f"{path}: not laid out as its makers publish it ({first_line(error)})") from None


def _classes_in(path: Path) -> list[str]:
    """Reads a class file. No benchmark's first class could be taken for a heading or a title."""
    classes = read_class_list(path)
    return classes.names[classes.may_start_with_heading :]


def _label(stored: object) -> str:
    if isinstance(stored, str) and stored.strip():
        return stored.strip()
    raise ValueError(f"a label is {stored!r}")


def _subset(stored: str) -> str:
    if split := split_named(stored):
        return split
    raise ValueError(f"a subset is {stored!r}")


def _split_in(path: Path) -> str | None:
    return next(filter(None, map(split_named, re.findall("[a-z]+", path.stem.lower()))), None)


def _ucf101(annotations: AnnotationFiles, fold: int) -> Listing | None:
    if not annotations.matching(r"(train|test)list0\d\.txt"):
        return None
    entries = []
    for split in ("train", "test"):
        path = annotations.need(rf"{split}list0{fold}\.txt", f"{split}list0{fold}.txt")
        lines = _lines(path, r"(([^/]+)/\S+)(\s+\d+)?", "Archery/v_Archery_g01_c01.avi 3")
        entries += [Entry(line[1], (line[2],), split) for line in lines]
    names = annotations.matching(r"classInd\.txt")
    return Listing("UCF101", entries, _classes_in(names[0]) if names else [])


def _hmdb51(annotations: AnnotationFiles, fold: int) -> Listing | None:
    if not annotations.matching(r".+_test_split\d\.txt"):
        return None
    annotations.need(rf".+_test_split{fold}\.txt", f"every CLASS_test_split{fold}.txt")
    entries = []
    for path in annotations.matching(rf".+_test_split{fold}\.txt"):
        label = path.name[: -len("_test_split1.txt")]
        for line in _lines(path, r"(.+?)\s+([012])", "a.avi 1"):
            if line[2] != "0":
                entries.append(Entry(f"{label}/{line[1]}", (label,), "train" if line[2] == "1" else "test"))
    return Listing("HMDB51", entries, [])


def _something_v1(annotations: AnnotationFiles, fold: int) -> Listing | None:
    lists = annotations.matching(r"something-something-v1-(train|validation)\.csv")
    entries = [
        Entry(f"20bn-something-something-v1/{name}", (label,), _split_in(path))
        for path in lists
        for name, label in _ids_and_labels(path)
    ]
    names = annotations.matching(r"something-something-v1-labels\.csv")
    classes = sorted(_classes_in(names[0])) if names else []  # sorted, as in TSM's label numbers
    return Listing("Something-Something V1", entries, classes) if lists else None


def _something_v2(annotations: AnnotationFiles, fold: int) -> Listing | None:
    prefix = "(something-something-v2-)?"
    lists, names = (
        annotations.matching(rf"{prefix}{part}\.json") for part in ("(train|validation)", "labels")
    )
    if not lists or not (names or lists[0].name.startswith("something")):
        return None
    entries = []
    for path in lists:
        split = _split_in(path)
        with _as_published(path):
            for row in read_json(path):
                label = _label(row["template"]).replace("[", "").replace("]", "")
                entries.append(Entry(f"20bn-something-something-v2/{row['id']}.webm", (label,), split))
    for path in annotations.matching(r"test-answers\.csv"):
        entries += [
            Entry(f"20bn-something-something-v2/{name}.webm", (label,), "test")
            for name, label in _ids_and_labels(path)
        ]
    return Listing("Something-Something V2", entries, _classes_in(names[0]) if names else [])


def _kinetics_table(path: Path) -> Iterator[tuple[str, Entry]]:
    """Yields each video's id and entry, and nothing for another kind of table or one without labels."""
    if table := read_columns(path, ("youtube_id", "label", "time_start", "time_end")):
        (body, columns), split = table, _split_in(path)
        for row, (name, label, *times) in enumerate(zip(*columns, strict=True)):
            whole = [int(time) for time in map(rough_seconds, times) if time is not None and not time % 1]
            if not (name and label and len(whole) == 2):
                raise body.error(row, "expected an id, a label, and whole seconds as times")
            yield name, Entry(f"{split}/{name}_{whole[0]:06}_{whole[1]:06}.mp4", (label,), split)


def _kinetics(annotations: AnnotationFiles, fold: int) -> Listing | None:
    entries: dict[str, Entry] = {}
    for path in annotations.matching(r".*(train|val|test).*\.csv"):
        entries |= _kinetics_table(path)
    names = annotations.matching(r"classes\.txt")
    subsets = annotations.matching(r"(train|val|test)_ytid_list\.txt")
    if not (subsets or entries):
        return None
    classes = _classes_in(names[0]) if names else []
    if not subsets:
        return Listing("Kinetics", list(entries.values()), classes)
    chosen = [
        entries.get(line[0], Entry(f"{line[0]}.mp4", (), None))._replace(split=split)
        for path, split in ((path, _split_in(path)) for path in subsets)
        for line in _lines(path, r"[\w-]{11}", "zkyy5cC7SL4")
    ]
    return Listing("Mini-Kinetics", chosen, classes)


def _activitynet(annotations: AnnotationFiles, fold: int) -> Listing | None:
    official = sorted(annotations.matching(r"activity_net\.v1-\d.*\.json"), key=lambda path: path.name)
    bmn = annotations.matching(r"anet_anno_action\.json")
    if not (official or bmn):
        return None
    path = bmn[0] if bmn and not (official and "v1-3" in official[-1].name) else official[-1]
    with _as_published(path):
        if path in official:
            videos = {f"v_{name}": video for name, video in read_json(path)["database"].items()}
        else:
            info = annotations.need(r"video_info_new\.csv", "video_info_new.csv")
            if (table := read_columns(info, ("video", "subset"))) is None:
                raise KinemaError(f"{info}: expected a header with the columns video and subset")
            subsets = dict(zip(*table[1], strict=True))
            videos = {name: video | {"subset": subsets[name]} for name, video in read_json(path).items()}
        entries = [
            Entry(
                f"{name}.mp4",
                tuple(dict.fromkeys(_label(part["label"]) for part in parts)),
                _subset(video["subset"]),
            )
            for name, video in videos.items()
            if (parts := video["annotations"])
        ]
    names = annotations.matching(r"action_name\.csv")
    classes = _classes_in(names[0]) if names and path in bmn else []
    return Listing("ActivityNet", entries, [name for name in classes if class_key(name) != "action"])


_READERS: list[Callable[[AnnotationFiles, int], Listing | None]] = [
    _ucf101, _hmdb51, _something_v1, _something_v2, _kinetics, _activitynet,
]  # fmt: skip
