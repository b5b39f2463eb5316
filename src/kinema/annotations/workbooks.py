"""The sheets of Excel and OpenDocument workbooks, as rows of text cells."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kinema.annotations.cells import Grid, grid_of
from kinema.errors import KinemaError, first_line, unknown
from kinema.files import MAX_TEXT_BYTES, read_bytes

MAX_WORKBOOK_BYTES = 64 * 2**20
MAX_SHEET_CELLS = 20_000_000
_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_UNREAD_SUFFIXES = (".numbers", ".xlsb")
_XLSX_FILLED_CELL = re.compile(rb"""\sr=["']([A-Z]{1,3})(\d{1,9})["'][^<>]*(?<!/)>""")
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(\s[^<>]*|/)?>")
_ODS_REPEATS = re.compile(rb"""-repeated=["'](\d{1,18})""")


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES + _UNREAD_SUFFIXES


def read_sheets(path: Path, only: str | None = None) -> dict[str, Grid]:
    """Reads the workbook's visible sheets, or the one that is named."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    if path.suffix.lower() in _UNREAD_SUFFIXES:
        raise KinemaError(f"{path}: save the sheet as .xlsx or CSV and give that")
    stored = io.BytesIO(read_bytes(path, MAX_WORKBOOK_BYTES))
    try:
        if zipfile.is_zipfile(stored):
            _check_unpacked_size(path, stored)
        stored.seek(0)
        book = CalamineWorkbook.from_filelike(stored)
        if only is not None and only not in book.sheet_names:
            raise unknown("worksheet", only, book.sheet_names)
        shown = [
            sheet.name
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]
        return {
            name: grid_of(f"{path}, sheet {name!r}", _values(book, name))
            for name in (shown if only is None else [only])
        }
    except BaseException as error:
        # Some damage makes the library panic, and that exception has no class that could be imported.
        damage = CalamineError | zipfile.BadZipFile | zlib.error | RuntimeError | EOFError | UnicodeError
        if not isinstance(error, damage) and type(error).__name__ != "PanicException":
            raise
        raise KinemaError(f"{path}: cannot be read as a workbook ({first_line(error)})") from None


def _values(book: Any, name: str) -> list[list[object]]:
    """Returns a sheet's values. An error such as #N/A stays an error, and is not taken for an empty cell."""
    from python_calamine import CellError, MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # OpenDocument
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    rows = [
        [value.value if isinstance(value, CellError) else value for value in row]
        for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)
    ]
    # A cell that is merged down a column holds for each of its rows.
    for (top, column), (bottom, _) in merged:
        for row in rows[top + 1 : bottom + 1]:
            row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _check_unpacked_size(path: Path, stored: io.BytesIO) -> None:
    """The library holds every cell up to a sheet's furthest, so one stray value could take all memory."""
    with zipfile.ZipFile(stored) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_TEXT_BYTES:
            raise KinemaError(f"{path}: unpacks to more than the limit of {MAX_TEXT_BYTES >> 20} MiB")
        for name in archive.namelist():
            if name.endswith(".xml"):
                extents = (_ods_extents if name == "content.xml" else _xlsx_extents)(archive.read(name))
                for rows, columns in extents:
                    if rows * columns > MAX_SHEET_CELLS:
                        raise KinemaError(
                            f"{path}: a sheet reaches row {rows} and column {columns}, "
                            f"which is over the limit of {MAX_SHEET_CELLS:,} cells"
                        )


def _xlsx_extents(xml: bytes) -> Iterator[tuple[int, int]]:
    """Yields the last row and the last column that hold a value."""
    rows, letters = 0, set()
    for cell in _XLSX_FILLED_CELL.finditer(xml):
        rows = max(rows, int(cell[2]))
        letters.add(cell[1])
    columns = (sum((code - 64) * 26**place for place, code in enumerate(name[::-1])) for name in letters)
    yield rows, max(columns, default=0)


def _ods_extents(xml: bytes) -> Iterator[tuple[int, int]]:
    """Yields each sheet's extent so far, at every cell that holds a value."""
    row = column = widest = 0
    for tag in _ODS_TAG.finditer(xml):
        attributes = tag[2] or b""
        repeats = int(found[1]) if (found := _ODS_REPEATS.search(attributes)) else 1
        if tag[1] == b"table":
            row = widest = 0
        elif tag[1] == b"table-row":
            row, column = row + repeats, 0
        else:
            column += repeats
            if b"value" in attributes or b"formula" in attributes:
                widest = max(widest, column)
                yield row, widest
