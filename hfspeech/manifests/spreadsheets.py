"""A workbook's table as CSV, so that all which holds for a CSV file holds for it."""

import contextlib
import csv
import datetime
import functools
import io
import re
import zipfile
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from xml.etree import ElementTree

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import ManifestError, RowError, first_line
from hfspeech.limits import MAX_DOCUMENT_BYTES, MAX_FIELDS
from hfspeech.manifests import fields

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_TITLE_ROWS = 40
_MOST_CELLS = 10_000_000  # of a sheet, with the empty ones before its last, which take as much memory as any
_CELL_NAME = re.compile(rb' r="([A-Z]{1,3})([0-9]{1,10})"')
_PLAIN_FORMATS = ("0", "49")  # General and Text
_PLAIN_NUMBER = re.compile(r"-?(?:\d{1,15}|(?=.{3,11}$)\d+\.\d+)")  # a sheet rounds longer ones
_NOT_AS_SHOWN = RowError(
    "bad_record",
    "the sheet holds this transcript as a number, a date or the like, and not as the text that it shows. "
    "Format the cell as Text and type it again, or save the table as CSV",
)
_SHARED_TEXT = RowError(
    "bad_record", "its transcript is merged over several rows of one file. Give each row its own, or make them one row"
)


class _Table(NamedTuple):
    sheet: str
    rows: list[list[Any]]
    merged: list[tuple[int, list[int]]]  # a column, and the rows that share one cell of it


def as_csv(path: Path) -> str:
    """Line N is the sheet's row N."""
    return _as_csv(path, path.stat().st_mtime_ns, path.stat().st_size)


@functools.lru_cache(maxsize=4)
def _as_csv(path: Path, *_stamp: int) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row[: MAX_FIELDS + 1]) for row in _table(path).rows)
    return text.getvalue()


def transcript_faults(path: Path, text: int, audio: int) -> dict[int, RowError]:
    """By line, the transcripts that the CSV does not give rightly. `text` and `audio` are the columns' positions."""
    return _transcript_faults(path, text, audio, path.stat().st_mtime_ns, path.stat().st_size)


@functools.lru_cache(maxsize=4)
def _transcript_faults(path: Path, text: int, audio: int, *_stamp: int) -> dict[int, RowError]:
    table = _table(path)
    typed = {line: row[text] for line, row in enumerate(table.rows, 1) if not isinstance(row[text], str)}
    plain = _unformatted_lines(path, table.sheet, text) if typed else set()
    faults = {
        line: _NOT_AS_SHOWN
        for line, value in typed.items()
        if line not in plain or not _PLAIN_NUMBER.fullmatch(_cell(value))
    }
    for rows in (rows for column, rows in table.merged if column == text):
        if len({table.rows[row][audio] for row in rows}) < len(rows):  # several readers may share a prompt
            faults |= {row + 1: _SHARED_TEXT for row in rows}
    return faults


def _unformatted_lines(path: Path, sheet: str, column: int) -> set[int]:
    """Those whose cell in the column shows a number as it is. Calamine tells no formats, so only .xlsx has any."""
    lines = set()
    with (
        contextlib.suppress(zipfile.BadZipFile, KeyError, ElementTree.ParseError),
        zipfile.ZipFile(path) as archive,
    ):
        book, links, styles = (
            ElementTree.fromstring(archive.read(f"xl/{name}"))
            for name in ("workbook.xml", "_rels/workbook.xml.rels", "styles.xml")
        )
        own = {each.get("name"): each.attrib for each in book.iterfind(".//{*}sheet")}[sheet]
        link = {key.rpartition("}")[2]: value for key, value in own.items()}["id"]
        target = {each.get("Id"): each.attrib["Target"] for each in links}[link]
        codes = {each.get("numFmtId"): each.get("formatCode", "") for each in styles.iterfind("{*}numFmts/*")}
        formats = [each.get("numFmtId", "0") for each in styles.iterfind("{*}cellXfs/*")]
        plain = {
            str(style)
            for style, number in enumerate(formats)
            if number in _PLAIN_FORMATS or codes.get(number, "").lower() in ("general", "@")
        }
        with archive.open(target[1:] if target.startswith("/") else f"xl/{target}") as member:
            for _, element in ElementTree.iterparse(member):
                name = re.fullmatch(r"([A-Z]{1,3})([0-9]{1,10})", element.get("r", ""))
                if name and _column_number(name[1].encode()) == column + 1 and element.get("s", "0") in plain:
                    lines.add(int(name[2]))
                element.clear()
    return lines


def _table(path: Path) -> _Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            _check_archive(path)
        with CalamineWorkbook.from_path(path) as book:
            sheets = [_read_sheet(path, book, name) for name in book.sheet_names]
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise ManifestError(f"Cannot read the workbook {path} ({first_line(error)}). Save its table as CSV.") from None
    filled = [table for table in sheets if table.rows]
    tables = [table for table in filled if _names_audio(table.rows)] or filled[:1]
    if len(tables) > 1:
        names = ", ".join(table.sheet for table in tables)
        raise ManifestError(f"{path} lists audio in several sheets: {names}. Save each as a file, and pass those.")
    return tables[0] if tables else _Table("", [], [])


def _check_archive(path: Path) -> None:
    """Calamine lays a sheet out whole as it loads it, and ends the process if it lacks the memory."""
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_DOCUMENT_BYTES:
            raise ManifestError(f"{path} holds over {MAX_DOCUMENT_BYTES >> 20} MB. Save its table as CSV.")
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            rows, columns = 0, {b""}
            for cell in _CELL_NAME.finditer(archive.read(name)):
                rows = max(rows, int(cell[2]))
                columns.add(cell[1])
            _check_extent(path, rows, max(map(_column_number, columns)))


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _check_extent(path: Path, rows: int, columns: int) -> None:
    if rows * columns > _MOST_CELLS:
        raise ManifestError(
            f"A sheet of {path} spans {rows:,} rows and {columns:,} columns; the limit is {_MOST_CELLS:,} cells. "
            "Delete any stray cell far from the others, or save its table as CSV."
        )


def _read_sheet(path: Path, book: "CalamineWorkbook", name: str) -> _Table:
    """A merged cell is filled down, but not across, where it is a title or a note."""
    from python_calamine import CalamineError

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except (TypeError, CalamineError):  # an older release loads them unasked, and none can for .ods
        sheet = book.get_sheet_by_name(name)
    last_row, last_column = sheet.end or (0, 0)
    _check_extent(path, last_row + 1, last_column + 1)
    rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
    is_filled, merged = [any(cell != "" for cell in row) for row in rows], []
    with contextlib.suppress(CalamineError):
        for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
            below = [row for row in range(top + 1, min(bottom + 1, len(rows))) if is_filled[row]]
            if below and column <= last_column:
                merged.append((column, [top, *below]))
                for row in below:
                    rows[row][column] = rows[top][column]
    return _Table(sheet.name, rows, merged)


def _names_audio(rows: list[list[Any]]) -> bool:
    cells = [cell for row in rows[:_TITLE_ROWS] for cell in row if isinstance(cell, str)]
    is_headed = fields.keys_for("audio_path", cells, {}) and fields.keys_for("text", cells, {})
    return bool(is_headed) or any(cell.lower().endswith(AUDIO_SUFFIXES) for cell in cells)


def _cell(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # a sheet has no other kind of number
        return str(int(value))
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(value.total_seconds(), 60)
        return f"{minutes:.0f}:{seconds:09.6f}"
    return " ".join(str(value).splitlines())
