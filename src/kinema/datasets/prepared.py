"""A prepared data set: MP4 files, a table of them, and a marker with what a table cannot hold."""

from pathlib import Path

from kinema.datasets.sample import Dataset, Sample
from kinema.datasets.tables import read_own_table
from kinema.errors import KinemaError
from kinema.files import read_json, write_json, write_text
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
