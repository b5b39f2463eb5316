"""Settings that say how a data set is read and split."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from kinema.config.base import Group, Listed, PathText, about

MAX_CLASSES = 20_000


def _checked_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from None
    return pattern


Name = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int) else value)]
"""A heading or a sheet's name, which Python and TOML may give as a number."""
Unit = Literal["seconds", "ms", "minutes", "hours", "frames"]


class ColumnSettings(Group):
    """Which column of a table is which, by its heading or by its number from 1."""

    video: Name | None = about(None, "heading or number of a table's column of videos")
    label: Name | None = about(None, "heading or number of the column of labels")
    split: Name | None = about(None, "heading or number of the column that says train, val or test")
    group: Name | None = about(None, "heading or number of the column of groups, such as subjects")
    start: Name | None = about(None, "heading or number of the column in which spans start")
    end: Name | None = about(None, "heading or number of the column in which spans end")
    duration: Name | None = about(None, "heading or number of the column of spans' lengths")
    unit: Unit | None = about(None, "of a table's times, whatever the headings say")
    ignore: Annotated[tuple[Name, ...], Listed] = about((), "columns not to read, separated by commas")


class DataSettings(Group):
    """Data"""

    classes: PathText | None = about(None, "file of class names: names numbered labels, or picks a subset")
    first_label: int | None = about(None, "whether numbered labels start at 0 or 1", ge=0, le=1)
    root: PathText | None = about(None, "folder that holds the videos of a table, list or benchmark")
    columns: ColumnSettings = Field(default_factory=ColumnSettings)
    worksheet: Name | None = about(None, "the sheet to read, where a workbook has several tables")
    fps: float | None = about(None, "frame rate of folders of numbered frames and of TIFF stacks (30)", gt=0)
    fold: int = about(1, "which split of UCF101 or HMDB51", ge=1, le=3)
    group_by: Annotated[str, AfterValidator(_checked_pattern)] | None = about(
        None, "regular expression; videos whose paths give the same match stay on one side of the split"
    )
    multi_label: bool = about(False, "a clip may have several classes: train with a sigmoid")
    background: str | None = about(None, "the class that means that nothing happens")
    gaps: bool = about(False, "draw background clips from the gaps between a recording's spans")
    cv_folds: int = about(5, "parts that data without a split is cut into", ge=2, le=100)
    cv_fold: int | None = about(None, "hold out this part, from 1, in place of any given val split", ge=1)
