"""A prepared data set: MP4 files, a table of them, and a marker with what a table cannot hold."""

from pathlib import Path

from kinema.datasets.sample import Dataset, Sample
from kinema.errors import KinemaError
from kinema.files import read_json, read_own_csv, write_json, write_text
from kinema.formats import FORMAT, current

MARKER, TABLE = "prepared.json", "videos.csv"


def write_prepared(folder: Path, source: Dataset, samples: list[Sample] | None) -> None:
    """Without `samples`, it only claims the folder."""
    if samples is not None:
        write_text(folder / TABLE, Dataset(str(folder), samples).table())
    facts = {"benchmark": source.benchmark, "classes": source.classes, "finished": samples is not None}
    write_json(folder / MARKER, {"format": FORMAT, **facts})


def read_prepared(folder: Path) -> Dataset:
    marker = current(read_json(folder / MARKER), folder / MARKER)
    if not marker["finished"]:
        raise KinemaError(f"{folder}: is not finished; run the same `kinema prepare` again")
    samples = []
    for row in read_own_csv(folder / TABLE):
        # A class name may itself hold the separator.
        labels = (
            [row["label"]] if row["label"] in marker["classes"] else filter(None, row["label"].split(";"))
        )
        start, end = (float(row[column]) if row[column] else None for column in ("start", "end"))
        samples.append(
            Sample(
                str(folder / row["video"]),
                tuple(labels),
                row["split"] or None,
                row["group"] or None,
                start,
                end,
            )
        )
    return Dataset(str(folder), samples, marker["classes"], marker["benchmark"])
