"""LJSpeech's metadata.csv and its look-alikes: `id|text` or `id|raw text|normalised text`, with no header."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import RowError
from hfspeech.manifests.delimited import unquote
from hfspeech.manifests.manifest import Manifest, Record, numbered_lines

_VITS_LINK = re.compile(r"DUMMY\d")  # VITS has its users link this name to their audio folder
_EXCEL_HINT = "sep=|"


def _cells(line: str) -> list[str]:
    cells = [cell.strip() for cell in line.split("|")]
    # Quotes around a transcript may be its own, unless the id has them too.
    if all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells if cell):
        return [cell[1:-1].replace('""', '"') for cell in cells]
    return list(map(unquote, cells))


def sample_rows(manifest: Manifest) -> list[list[str]]:
    """The first rows that have the usual number of fields, if most lines do."""
    rows = [_cells(line) for line in manifest.head if "|" in line and line != _EXCEL_HINT]
    if not rows or 2 * len(rows) < len(manifest.head) - 3:  # a title may take a few lines
        return []
    width = Counter(map(len, rows)).most_common(1)[0][0]
    rows = [row for row in rows if len(row) == width]
    while width > 2 and not any(row[width - 1] for row in rows):  # every line ends in a separator
        width -= 1
    return [row[:width] for row in rows]


def matches(manifest: Manifest) -> bool:
    return any(len(row) <= 3 for row in sample_rows(manifest))


def read(manifest: Manifest) -> Iterator[Record]:
    def describe(cells: list[str]) -> dict[str, Any]:
        return {"@text": cells[-1] or cells[0]} | ({"raw_text": cells[0]} if len(cells) > 1 else {})

    return read_pipes(manifest, describe)


def read_pipes(manifest: Manifest, describe: Callable[[list[str]], dict[str, Any]]) -> Iterator[Record]:
    """`describe` gives the fields for the cells after the first, which is an id or a path."""
    width = max(map(len, sample_rows(manifest)), default=2)
    in_title = True
    for number, line in numbered_lines(manifest.path):
        source = f"{manifest.path.name}:{number}"
        name, *cells = _cells(line)
        while len(cells) >= width and not cells[-1]:
            cells.pop()
        in_title = (
            in_title and not any(cells) and not name.lower().endswith(AUDIO_SUFFIXES) and (" " in name or not cells)
        )
        if in_title or line.strip() == _EXCEL_HINT or not (name or any(cells)):
            continue
        if not name or not 0 < len(cells) < max(width, 3):
            yield source, RowError("bad_record", f"{len(cells) + 1} fields between `|` where other lines have {width}")
            continue
        path = name.replace("\\", "/")
        link, _, below = path.partition("/")
        if _VITS_LINK.fullmatch(link) and below and not ((manifest.folder / link).exists() or Path(link).exists()):
            path = below
        has_suffix = path.lower().endswith(AUDIO_SUFFIXES)
        # A bare id is a stated one, so a repeat is a fault.
        named = {"@audio_path": path} if has_suffix else {"@audio_path": f"{path}.wav", "@id": path}
        yield source, named | describe(cells)
