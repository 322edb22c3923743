"""From a table's lines to its cells, whether its writer quoted properly, not at all, or by accident."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import RowError
from hfspeech.manifests.lines import CutLine, too_long

TableLine = tuple[int, list[str] | RowError]  # its first line's number, and its cells or what is wrong with it

NAMES_AUDIO = re.compile(rf"(?:{'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.IGNORECASE)
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_MAX_LINES_IN_A_CELL = 50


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


def unquote(cell: str) -> str:
    """Where quotes are ordinary text, only doubled ones inside outer ones show a spreadsheet's quoting."""
    match = _QUOTED.fullmatch(cell) if '""' in cell else None
    return match[1].replace('""', '"') if match else cell
