"""Tables with a header, as editors and spreadsheets save them: quoted properly, not at all, or by accident."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import ManifestError, RowError
from hfspeech.manifests import fields, spreadsheets
from hfspeech.manifests.manifest import CutLine, Manifest, Record, numbered_lines, too_long

_DECIMAL_COMMA = re.compile(r"\d+,\d+")

TableLine = tuple[int, list[str] | RowError]  # its first line's number, and its cells or what is wrong with it

NAMES_AUDIO = re.compile(rf"(?:{'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]++|"")*+)"')
_MAX_LINES_IN_A_CELL = 50

_ROWS_COMPARED = 100
_MOST_PIECES = 50

_Pieces = list[tuple[int, list[str]]]


class TableHeader(NamedTuple):
    position: int  # among the lines that are not blank
    delimiter: str
    names: list[str]
    quoting: bool

    def has(self, *names: str) -> bool:
        return set(names) <= set(map(fields.canonical, self.names))


def find_header(manifest: Manifest) -> TableHeader | None:
    """The first line that names an audio column among others. What stands above it is a title."""
    for position, line in enumerate(() if manifest.is_json else manifest.head):
        for delimiter in (delimiter for delimiter in "\t,;|" if delimiter in line):
            names = _names(line, delimiter)
            columns = [name for name in names if name and not NAMES_AUDIO.search(name)]
            if len(columns) < 2 or not fields.keys_for("audio_path", columns, manifest.options.columns):
                continue
            named = [fields.keys_for(column, columns, manifest.options.columns) for column in fields.USUAL_NAMES]
            # Further down, a lone "file" or "audio" is more likely a word in a transcript.
            if not position or sum(map(bool, named)) > 1:
                # Common Voice and fairseq leave quotes bare; a writer that quotes its header quotes properly.
                return TableHeader(
                    position, delimiter, names, delimiter in ",;" or unwrapped(line, delimiter)[:1] == '"'
                )
    return None


def unknown_header(manifest: Manifest) -> ManifestError | None:
    """For a table in which `find_header` finds none. Its header is the fullest line above the first audio file."""
    head = [] if manifest.is_json else manifest.head
    above = list(takewhile(lambda line: not NAMES_AUDIO.search(line), head))
    for delimiter in "\t,;|" if len(above) < len(head) else ():
        lines = [[name[:40] for name in _names(line, delimiter) if name] for line in above]
        if len(names := max(lines, key=len, default=[])) > 1:
            return ManifestError(
                f"{manifest.path}: no column is known to hold the audio. It has {', '.join(names[:40])}. "
                + manifest.options.advice(
                    "Name the right ones with --column audio=NAME --column text=NAME.",
                    "Rename the right ones `audio` and, if it has transcripts, `text`.",
                )
            )
    return None


def read(manifest: Manifest) -> Iterator[Record]:
    header = find_header(manifest)
    if header is None:
        remedy = manifest.options.advice("Pass --column audio=NAME.", "Head that column `audio`.")
        raise unknown_header(manifest) or ManifestError(f"{manifest.path} has no header that names its audio. {remedy}")
    chosen = manifest.options.columns
    if not fields.keys_for("text", header.names, chosen) and manifest.options.expects_text:
        raise ManifestError(
            f"{manifest.path}: no column is known to hold the transcript. It has {', '.join(header.names)}. "
            + manifest.options.advice("Name the right one with --column text=NAME.", "Rename the right one `text`.")
        )
    lines = numbered_lines(manifest.path, keep_blank=True)
    _, header_line = next(islice((entry for entry in lines if entry[1].strip()), header.position, None))
    names = _names(header_line, header.delimiter)
    full_width = len(names)
    while not names[-1]:
        names.pop()
    if repeated := [name for name in names if name and list(map(str.lower, names)).count(name.lower()) > 1]:
        raise ManifestError(f"{manifest.path}: the header has {repeated[0]!r} twice. Rename one of the columns.")
    numeric = [key for column in ("duration", "offset", "end") for key in fields.keys_for(column, names, chosen)]
    text = next((names.index(key) for key in fields.keys_for("text", names, chosen)), len(names))
    shape = TableShape(full_width, text, is_common_voice=header.has("client_id", "path", "sentence"))
    faults = {}
    if manifest.path.suffix.lower() in spreadsheets.SUFFIXES and header.delimiter == "," and text < len(names):
        audio = names.index(fields.keys_for("audio_path", names, chosen)[0])
        faults = spreadsheets.transcript_faults(manifest.path, text, audio)
    for number, cells in mended(split(lines, header.delimiter, header.quoting, len(names)), shape):
        source = f"{manifest.path.name}:{number}"
        if isinstance(cells, RowError):
            yield source, cells
        elif any(cells[len(names) :]):
            detail = f"{len(cells)} fields under a header of {len(names)}. Quote any that holds {header.delimiter!r}"
            yield source, RowError("bad_record", detail)
        elif any(cells) and cells[: len(names)] != names:  # joined files repeat their header
            record: dict[str, Any] = {name: cell or None for name, cell in zip(names, cells, strict=False) if name}
            for key in numeric if header.delimiter != "," else ():
                if _DECIMAL_COMMA.fullmatch(record.get(key) or ""):
                    record[key] = record[key].replace(",", ".")
            yield source, faults.get(number, record)


def _names(line: str, delimiter: str) -> list[str]:
    line = unwrapped(line, delimiter)
    return [name.strip() for name in parse([line], delimiter) or line.split(delimiter)]


def parse(lines: list[str], delimiter: str) -> list[str] | None:
    try:
        return next(csv.reader(["\n".join(lines)], delimiter=delimiter, skipinitialspace=True, strict=True), [])
    except csv.Error:
        return None


def split(lines: Iterator[tuple[int, str]], delimiter: str, quoting: bool, width: int) -> Iterator[TableLine]:
    """Each row's line and cells. A stray quote never swallows the rows after it."""
    ahead: deque[tuple[int, str]] = deque()
    while entry := ahead.popleft() if ahead else next(lines, None):
        number, line = entry
        if isinstance(line, CutLine):
            yield number, too_long()
            continue
        line = unwrapped(line, delimiter)
        cells = line.split(delimiter)
        if '"' in line and (quoting or len(cells) != width):
            # A space before the closing delimiter is not CSV, but people type it.
            parsed = parse([line], delimiter) or parse([_close_up(line, delimiter)], delimiter)
            if parsed is None:
                ahead.extend(islice(lines, max(0, _MAX_LINES_IN_A_CELL - len(ahead))))
                parsed = _continued(line, ahead, delimiter, width)
            cells = parsed if parsed and (len(parsed) >= width or len(cells) != width) else cells
        elif '""' in line:
            cells = [unquote(cell) for cell in cells]
        yield number, list(map(str.strip, cells))


def _close_up(line: str, delimiter: str) -> str:
    return re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', line)


def _continued(line: str, ahead: deque[tuple[int, str]], delimiter: str, width: int) -> list[str] | None:
    """The row whose quoted cell runs on into the next lines, which are then used up."""
    joined = [line]
    for _, following in ahead:
        joined.append(following)
        if NAMES_AUDIO.search(following.partition('"')[0]) or (
            NAMES_AUDIO.search(line) and NAMES_AUDIO.search(following)
        ):
            return None  # another row
        if (cells := parse(joined, delimiter)) and len(cells) == width:
            for _ in joined[1:]:
                ahead.popleft()
            return cells
    return None


def unwrapped(line: str, delimiter: str) -> str:
    """A CSV writer that was handed a whole line as one cell quotes it, if it holds a comma or a quote."""
    whole = _QUOTED.fullmatch(line.rstrip(", ")) if line[:1] == '"' and delimiter != "," else None
    return whole[1].replace('""', '"') if whole and delimiter in whole[1] else line


def unquote(cell: str) -> str:
    """Where quotes are ordinary text, only doubled ones inside outer ones show a spreadsheet's quoting."""
    match = _QUOTED.fullmatch(cell) if '""' in cell else None
    return match[1].replace('""', '"') if match else cell


class TableShape(NamedTuple):
    width: int  # of the header
    text: int  # the transcript's position
    is_common_voice: bool  # whose rows are all of full width, with no notes between them


def mended(rows: Iterator[TableLine], shape: TableShape) -> Iterator[TableLine]:
    first_rows = list(islice(rows, _ROWS_COMPARED))
    may_be_pushed = _overflow_can_hide(first_rows, shape)
    # Even a row of full width may have been cut, if its transcript comes last.
    surely_whole = shape.width + 1 if shape.is_common_voice and shape.text == shape.width - 1 else shape.width
    pieces: _Pieces = []
    for number, cells in chain(first_rows, rows):
        if pieces:
            has_room = len(pieces) < _MOST_PIECES
            if has_room and isinstance(cells, list) and len(cells) < shape.width and not _names_audio(cells):
                pieces.append((number, cells))
                continue
            yield from _joined(pieces, shape)
            pieces = []
        if isinstance(cells, RowError) or len(cells) == shape.width == surely_whole:
            yield number, cells
        elif len(cells) < surely_whole and _names_audio(cells):
            pieces = [(number, cells)]
        elif may_be_pushed and _overflows_unseen(cells, shape):
            detail = f"{len(cells)} fields under a header of {shape.width}. Does the transcript hold the delimiter?"
            yield number, RowError("bad_record", detail)
        else:
            yield number, cells
    yield from _joined(pieces, shape) if pieces else ()


def _names_audio(cells: list[str]) -> bool:
    return bool(NAMES_AUDIO.search("\t".join(cells)))


def _overflows_unseen(cells: list[str], shape: TableShape) -> bool:
    return len(cells) > shape.width and any(cells[shape.text + 1 :]) and not any(cells[shape.width :])


def _overflow_can_hide(rows: list[TableLine], shape: TableShape) -> bool:
    """Whether a delimiter inside a cell could push the later cells along, and only an empty one off the end."""
    sound = [cells for _, cells in rows if isinstance(cells, list) and any(cells)]
    regular = [cells for cells in sound if len(cells) == shape.width]
    if shape.is_common_voice:
        return bool(regular) or len(sound) == 1
    return any(not cells[-1] for cells in regular)


def _joined(pieces: _Pieces, shape: TableShape) -> Iterator[TableLine]:
    """`pieces` are a line that names audio, and the short lines under it that name none."""
    number, cells = pieces[0]
    rest = [piece for _, piece in pieces[1:] if piece != [""]]
    ends_in_text = len(cells) == shape.text + 1
    runs_on = rest and (shape.is_common_voice or (ends_in_text and rest[0][0] and len(rest[-1]) > 1))
    for first, *others in rest if runs_on else ():
        cells = [*cells[:-1], f"{cells[-1]} {first}".strip(), *others]
    if runs_on and len(cells) == shape.width:
        yield number, cells
    elif runs_on:
        yield number, RowError("bad_record", "the transcript runs over several lines, which do not add up to one row")
    else:
        yield from pieces
