"""A prepared data set: MP4 files, a table of them, and a marker with what a table cannot hold."""

import os
from collections.abc import Collection
from pathlib import Path

from kinema.datasets.sample import Dataset, Sample
from kinema.errors import KinemaError, first_line
from kinema.files import read_json, read_own_csv, write_json, write_text
from kinema.formats import FORMAT, current

MARKER, TABLE = "prepared.json", "videos.csv"


def write_prepared(folder: Path, source: Dataset, samples: list[Sample] | None) -> None:
    """Writes the table and the marker. Without `samples`, it only claims the folder."""
    if samples is not None:
        write_text(folder / TABLE, Dataset(str(folder), samples).table())
    about = {"benchmark": source.benchmark, "fold": source.fold, "classes": source.classes}
    write_json(folder / MARKER, {"format": FORMAT, **about, "finished": samples is not None})


def read_prepared(folder: Path) -> Dataset:
    marker = current(read_json(folder / MARKER), folder / MARKER)
    if not marker["finished"]:
        raise KinemaError(f"{folder}: is not finished; run the same `kinema prepare` again")
    samples = read_own_table(folder / TABLE, str(folder), marker["classes"])
    return Dataset(str(folder), samples, marker["classes"], marker["benchmark"], fold=marker["fold"])


def read_own_table(path: Path, root: str, classes: Collection[str]) -> list[Sample]:
    """Reads a table that `Dataset.table` wrote."""
    samples, known = [], set(classes)
    for row in read_own_csv(path):
        try:
            # A class name may itself hold the separator.
            labels = [row["label"]] if row["label"] in known else filter(None, row["label"].split(";"))
            start, end = (float(row[column]) if row[column] else None for column in ("start", "end"))
            video = os.path.join(root, row["video"].replace("/", os.sep))
            samples.append(
                Sample(video, tuple(labels), row["split"] or None, row["group"] or None, start, end)
            )
        except (KeyError, ValueError) as error:
            raise KinemaError(f"{path}: no longer as Kinema wrote it ({first_line(error)})") from None
    return samples
