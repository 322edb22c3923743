"""Which workbooks in a folder are its manifests, which are too large to lay out, and what their cells say."""

import datetime

import openpyxl
import pytest
from reading import pick, read_rows, read_splits, write_files

from hfspeech import HfspeechError
from hfspeech.errors import HfspeechWarning

TABLE = "audio,text\na.wav,from the table\n"


def write_book(path, *rows, stray=None):
    book = openpyxl.Workbook()
    for row in rows or (["audio", "text"], ["b.wav", "from the book"]):
        book.active.append(row)
    if stray:
        book.active[stray] = "x"
    book.save(path)
    return path


def texts(folder):
    return {split: [text for text, _ in pick(rows, "text", "id")] for split, rows in read_splits(folder).items()}


def test_a_workbook_is_read_for_a_split_that_no_other_list_has(tmp_path):
    write_files(tmp_path, {"train.csv": TABLE, "~$test.xlsx": "x"})
    write_book(tmp_path / "train.xlsx")
    write_book(tmp_path / "test.xlsx")
    assert texts(tmp_path) == {"train": ["from the table"], "test": ["from the book"]}


def test_a_workbook_that_is_passed_over_is_named(tmp_path):
    write_files(tmp_path, {"metadata.csv": TABLE})
    write_book(tmp_path / "more.xlsx")
    with pytest.warns(HfspeechWarning, match="Not reading more.xlsx"):
        assert texts(tmp_path) == {"train": ["from the table"]}


def test_a_workbook_without_text_is_no_manifest(tmp_path):
    write_files(tmp_path, {"a.wav": "x", "a.txt": "from beside it"})
    write_book(tmp_path / "speakers.xlsx", ["file", "speaker", "age"], ["a.wav", "ann", 30])
    assert texts(tmp_path) == {"train": ["from beside it"]}


def test_a_stray_cell_is_refused_before_its_sheet_is_laid_out(tmp_path, monkeypatch):
    monkeypatch.setattr("python_calamine.CalamineWorkbook", None)
    with pytest.raises(HfspeechError, match="1,048,576 rows and 90 columns"):
        read_rows(write_book(tmp_path / "notes.xlsx", stray="CL1048576"))
    write_files(tmp_path, {"metadata.csv": TABLE})
    assert texts(tmp_path) == {"train": ["from the table"]}


@pytest.mark.parametrize(
    ("value", "style", "text"),
    [
        (4122684142, "General", "4122684142"),
        (0.15, "General", "0.15"),
        ("15%", "0%", "15%"),
        (0.15, "0%", None),
        (15213, "$#,##0", None),
        (226, "0000", None),
        (4.111111111111111e18, "General", None),
        (datetime.datetime(2024, 3, 5), "mmmm d", None),
        (datetime.time(3, 30), "h:mm", None),
        (True, "General", None),
    ],
)
def test_a_transcript_is_what_the_sheet_shows_or_is_rejected(value, style, text, tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Clips")
    sheet["B2"], sheet["C2"], sheet["B3"], sheet["C3"] = "audio", "text", "a.wav", value
    sheet["C3"].number_format = style
    book.save(tmp_path / "m.xlsx")
    assert pick(read_rows(tmp_path / "m.xlsx"), "text", "fault") == [(text, None) if text else ("", "bad_record")]


def test_a_merged_cell_serves_each_of_its_rows_but_a_transcript_is_not_said_twice(tmp_path):
    book = openpyxl.Workbook()
    rows = [["Calls"], ["audio", "text", "start", "end"], ["a.wav", "one", 0, 1], [], [None, "two", 1, 2]]
    rows += [["b.wav", "a prompt", 0, 1], ["c.wav", None, 0, 1], ["d.wav", "a long turn", 0, 1], [None, None, 1, 2]]
    for row in rows:
        book.active.append(row)
    for cells in ("A1:D1", "A3:A5", "B6:B7", "A8:A9", "B8:B9"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "m.xlsx")
    found = read_rows(tmp_path / "m.xlsx")
    expected = [("a.wav", "one"), ("a.wav", "two"), ("b.wav", "a prompt"), ("c.wav", "a prompt")]
    assert pick(found[:4], "@written_path", "text") == expected
    assert pick(found, "fault") == [None] * 4 + ["bad_record"] * 2
