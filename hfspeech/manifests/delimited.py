"""Tables with a header, as editors and spreadsheets save them."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import ManifestError, RowError
from hfspeech.manifests import fields
from hfspeech.manifests.manifest import Manifest, Record, numbered_lines

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_NAMES_AUDIO = re.compile(rf"(?:{'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_MAX_LINES_IN_A_CELL = 50


class Header(NamedTuple):
    position: int  # among the lines that are not blank
    delimiter: str
    names: list[str]
    quoting: bool

    def has(self, *names: str) -> bool:
        return set(names) <= set(map(fields.canonical, self.names))


def find_header(manifest: Manifest) -> Header | None:
    """The first line that names an audio column among others. What stands above it is a title."""
    for position, line in enumerate(() if manifest.is_json else manifest.head):
        for delimiter in "\t,;|":
            names = [name.strip() for name in _parse([line], delimiter) or line.split(delimiter)]
            columns = [name for name in names if name and not _NAMES_AUDIO.search(name)]
            named = [fields.keys_for(column, columns, manifest.options.columns) for column in fields.USUAL_NAMES]
            has_audio = fields.keys_for("audio_path", columns, manifest.options.columns)
            # Further down, a lone "file" or "audio" is more likely a word in a transcript.
            if has_audio and len(columns) > 1 and (not position or sum(map(bool, named)) > 1):
                # Common Voice and fairseq leave quotes bare; a writer that quotes its header quotes properly.
                return Header(position, delimiter, names, delimiter in ",;" or line.startswith('"'))
    return None


def read(manifest: Manifest) -> Iterator[Record]:
    header = find_header(manifest)
    if header is None:
        raise ManifestError(f"{manifest.path} has no header that names its audio. Pass --column audio=NAME.")
    chosen = manifest.options.columns
    if not fields.keys_for("text", header.names, chosen) and not manifest.options.alignments:
        raise ManifestError(
            f"{manifest.path}: no column is known to hold the transcript. It has {', '.join(header.names)}. "
            "Name the right one with --column text=NAME."
        )
    lines = numbered_lines(manifest.path, keep_blank=True)
    _, header_line = next(islice((entry for entry in lines if entry[1].strip()), header.position, None))
    names = [name.strip() for name in _parse([header_line], header.delimiter) or header_line.split(header.delimiter)]
    while not names[-1]:
        names.pop()
    if repeated := [name for name in names if name and list(map(str.lower, names)).count(name.lower()) > 1]:
        raise ManifestError(f"{manifest.path}: the header has {repeated[0]!r} twice. Rename one of the columns.")
    numeric = [key for column in ("duration", "offset", "end") for key in fields.keys_for(column, names, chosen)]
    for number, cells in _rows(lines, header, len(names)):
        source = f"{manifest.path.name}:{number}"
        if any(cells[len(names) :]):
            detail = f"{len(cells)} fields under a header of {len(names)}. Quote any that holds {header.delimiter!r}"
            yield source, RowError("bad_record", detail)
        elif any(cells) and cells[: len(names)] != names:  # joined files repeat their header
            record: dict[str, Any] = {name: cell or None for name, cell in zip(names, cells, strict=False) if name}
            for key in numeric if header.delimiter != "," else ():
                if _DECIMAL_COMMA.fullmatch(record.get(key) or ""):
                    record[key] = record[key].replace(",", ".")
            yield source, record


def _parse(lines: list[str], delimiter: str) -> list[str] | None:
    try:
        return next(csv.reader(["\n".join(lines)], delimiter=delimiter, skipinitialspace=True, strict=True), [])
    except csv.Error:
        return None


def _rows(lines: Iterator[tuple[int, str]], header: Header, width: int) -> Iterator[tuple[int, list[str]]]:
    """Each row's line and cells. A stray quote never swallows the rows after it."""
    ahead: deque[tuple[int, str]] = deque()
    while entry := ahead.popleft() if ahead else next(lines, None):
        number, line = entry
        cells = line.split(header.delimiter)
        if '"' in line and (header.quoting or len(cells) != width):
            # A space before the closing delimiter is not CSV, but people type it.
            parsed = _parse([line], header.delimiter) or _parse([_close_up(line, header.delimiter)], header.delimiter)
            if parsed is None:
                ahead.extend(islice(lines, max(0, _MAX_LINES_IN_A_CELL - len(ahead))))
                parsed = _continued(line, ahead, header.delimiter, width)
            cells = parsed if parsed and (len(parsed) >= width or len(cells) != width) else cells
        elif '""' in line:
            cells = [unquote(cell) for cell in cells]
        yield number, [cell.strip() for cell in cells]


def _close_up(line: str, delimiter: str) -> str:
    return re.sub(rf'" +(?={re.escape(delimiter)}|$)', '"', line)


def _continued(line: str, ahead: deque[tuple[int, str]], delimiter: str, width: int) -> list[str] | None:
    """The row whose quoted cell runs on into the next lines, which are then used up."""
    joined = [line]
    for _, following in ahead:
        joined.append(following)
        if _NAMES_AUDIO.search(following.partition('"')[0]) or (
            _NAMES_AUDIO.search(line) and _NAMES_AUDIO.search(following)
        ):
            return None  # another row
        if (cells := _parse(joined, delimiter)) and len(cells) == width:
            for _ in joined[1:]:
                ahead.popleft()
            return cells
    return None


def unquote(cell: str) -> str:
    """Where quotes are ordinary text, only doubled ones inside outer ones show a spreadsheet's quoting."""
    match = _QUOTED.fullmatch(cell) if '""' in cell else None
    return match[1].replace('""', '"') if match else cell
