"""Files as Excel and LibreOffice save them."""

import datetime
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kinema
from kinema.annotations.times import Notation, parse_time
from kinema.config.data import DataSettings
from kinema.datasets import read_dataset
from kinema.files import read_text
from support import refused

HEADER = ["Video", "Behavior", "Start", "End"]
EXPECTED = [("été.mp4", ("grüßen",), 1.5, 64), ("b.mp4", ("7",), 0, 2)]


def read(path, **given):
    found = read_dataset(path, DataSettings.parse(given))
    return [(found.relative(s.path), s.labels, s.start, s.end) for s in found.samples]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def open_document(path, rows):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="A">'
            f"{rows}</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return path


def ods_row(*cells):
    kinds = {
        str: 'office:value-type="string"><text:p>{}</text:p>',
        int: 'office:value-type="float" office:value="{}">',
        float: 'office:value-type="time" office:time-value="PT00H00M{:05.2f}S">',
    }
    filled = "".join(f"<table:table-cell {kinds[type(c)].format(c)}</table:table-cell>" for c in cells)
    return f"<table:table-row>{filled}</table:table-row>"


@pytest.mark.parametrize(("encoding", "separator"), [("cp1252", ";"), ("utf-16", "\t"), ("utf-8-sig", ";")])
def test_excels_text_files(encoding, separator, tmp_path):
    text = "Video;Behavior;Start;End\r\nété.mp4;grüßen;1,5;01:04\r\nb.mp4;7;0;2\r\n;;;\r\n"
    (tmp_path / "table.txt").write_bytes(text.replace(";", separator).encode(encoding))
    assert read(tmp_path / "table.txt") == EXPECTED


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\ufeff")))
def test_unicode_text_is_never_taken_for_another_encoding(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        path.write_bytes(f"a.mp4,€5 {text}".encode(encoding))
        assert read_text(path) == f"a.mp4,€5 {text}"


def test_a_workbook_with_time_cells_a_title_and_other_sheets(tmp_path):
    rows = [
        ["Study 3"],
        [],
        [None, *HEADER, "Date"],
        [None, "été.mp4", "grüßen", datetime.time(0, 0, 1, 500000), datetime.timedelta(seconds=64)],
        [None, "b.mp4", 7, 0, 2.0, datetime.date(2024, 5, 1)],
    ]
    workbook(tmp_path / "a.xlsx", notes=[["Coded by", "Anna"]], events=rows)
    assert read(tmp_path / "a.xlsx") == EXPECTED


def test_an_open_document_sheet(tmp_path):
    rows = ods_row(*HEADER) + ods_row("été.mp4", "grüßen", 1.5, 64) + ods_row("b.mp4", 7, 0, 2)
    padding = (
        '<table:table-row table:number-rows-repeated="1048000">'
        '<table:table-cell table:number-columns-repeated="1024"/></table:table-row>'
    )
    assert read(open_document(tmp_path / "a.ods", rows + padding)) == EXPECTED
    far = open_document(tmp_path / "far.ods", rows + padding + ods_row(*range(30)))
    assert "limit of 20,000,000 cells" in refused("check", far)


def test_several_tables_in_a_workbook_need_choosing(tmp_path):
    workbook(tmp_path / "a.xlsx", one=[HEADER, ["a.mp4", "sit", 0, 1]], two=[HEADER, ["b.mp4", 7, 0, 2]])
    assert "several sheets hold tables (one, two)" in refused("check", tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx", worksheet="two") == EXPECTED[1:]


def test_merged_cells_hold_for_their_rows_and_errors_are_not_blanks(tmp_path):
    book = workbook(tmp_path / "a.xlsx", A=[HEADER, ["a.mp4", "sit", 0, 1], [None, "run", 1, 2]])
    book["A"].merge_cells("A2:A3")
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx")[1] == ("a.mp4", ("run",), 1, 2)
    book["A"]["C3"] = "#REF!"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(kinema.KinemaError, match="sheet 'A', line 3: the time '#REF!'"):
        read(tmp_path / "a.xlsx")


def test_workbooks_that_are_too_large_or_damaged_are_refused(tmp_path):
    book = workbook(tmp_path / "a.xlsx", A=[HEADER, ["a.mp4", "sit", 0, 1]])
    (tmp_path / "cut.xlsx").write_bytes((tmp_path / "a.xlsx").read_bytes()[:900])
    assert "cannot be read as a workbook" in refused("check", tmp_path / "cut.xlsx")
    assert "not text" in refused("check", (tmp_path / "a.xlsx").rename(tmp_path / "a.csv"))
    book["A"]["XFD5000"] = "stray"
    book.save(tmp_path / "far.xlsx")
    assert "row 5000 and column 16384" in refused("check", tmp_path / "far.xlsx")
    with (tmp_path / "big.xls").open("wb") as file:
        file.truncate(65 * 2**20)
    assert "limit of 64 MiB" in refused("check", tmp_path / "big.xls")
    archive = zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("xl/sharedStrings.xml", "w") as member:
        member.writelines([bytes(2**20)] * 257)
    assert "limit of 256 MiB" in refused("check", tmp_path / "packed.xlsx")


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.integers(0, 36_000_000))
def test_every_notation_of_a_time_gives_the_same_seconds(ms):
    minutes, rest = divmod(ms / 1000, 60)
    notations = [
        (str(ms), Notation("ms")),
        (f"{ms} ms", Notation("frames")),
        (f"{ms / 1000:,.3f}", Notation(decimal_mark=".")),
        (f"{ms / 1000:.3f}".replace(".", ","), Notation(decimal_mark=",")),
        (f"{minutes:.0f}:{rest:06.3f}", Notation()),
        (f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{rest:06.3f}", Notation("ms")),
        (f"{minutes:.0f}m {rest:.3f}s", Notation()),
    ]
    assert [parse_time(*each) for each in notations] == pytest.approx([ms / 1000] * len(notations))
