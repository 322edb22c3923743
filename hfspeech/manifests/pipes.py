"""Lists with `|` between their fields and no header: LJSpeech's, VITS's and their look-alikes."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import ManifestError, RowError
from hfspeech.manifests import lines, pipe_layout
from hfspeech.manifests.manifest import Manifest, Record
from hfspeech.manifests.paths import PathResolver, exists
from hfspeech.manifests.pipe_layout import PipeLayout, SampledLines
from hfspeech.manifests.table_rows import unquote

_VITS_LINK = re.compile(r"DUMMY\d")  # VITS has its users link this name to their audio folder
_EXCEL_HINT = "sep=|"
_NAMES_TRIED = 16


def _cells(line: str) -> list[str]:
    cells = [cell.strip() for cell in line.split("|")]
    if '"' not in line:
        return cells
    # Quotes around a transcript may be its own, unless the id has them too.
    if all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in cells if cell):
        return [cell[1:-1].replace('""', '"') for cell in cells]
    return list(map(unquote, cells))


def sample_rows(manifest: Manifest) -> SampledLines:
    """Rows from all over the file that have the usual number of fields, if most of its first lines have fields."""
    piped = [line for line in manifest.head if "|" in line and line != _EXCEL_HINT]
    if not piped or 2 * len(piped) < len(manifest.head) - 3:  # a title may take a few lines
        return []
    rows = [_cells(line) for line in manifest.spread if "|" in line and line != _EXCEL_HINT] or [_cells(piped[0])]
    width = Counter(map(len, rows)).most_common(1)[0][0]
    rows = [row for row in rows if len(row) == width]
    while width > 2 and not any(row[width - 1] for row in rows):  # every line ends in a separator
        width -= 1
    return [row[:width] for row in rows]


def find_layout(manifest: Manifest) -> PipeLayout:
    """What each field holds, by its content."""
    rows = sample_rows(manifest) or [["", ""]]
    try:
        return pipe_layout.infer(rows, lambda names: bool(_audio_suffix(manifest, names)))
    except pipe_layout.AmbiguousError as doubt:
        raise ManifestError(
            f"{manifest.path}: in lines such as {'|'.join(rows[0])[:80]!r}, {doubt}. To say which is which, give it a "
            "header line with a name for each field, among them `audio` and `text`."
            + manifest.options.advice(
                " Or pass --format vits for audio|speaker|text, or --format ljspeech for "
                "audio|raw text|normalised text.",
                "",
            )
        ) from None


def _audio_suffix(manifest: Manifest, names: list[str]) -> str | None:
    """That of the files which these bare ids name, if there are any."""
    names = [name.replace("\\", "/") for name in names[:: 1 + len(names) // _NAMES_TRIED] if name]
    for ending in (".wav", ""):  # without one, the resolver tries the others
        found = PathResolver(manifest).resolve(pa.array([name + ending for name in names], pa.string()))
        for path in found.to_pylist():
            if path.lower().endswith(AUDIO_SUFFIXES) and exists(path):
                return Path(path).suffix
    return None


def read(manifest: Manifest, layout: PipeLayout) -> Iterator[Record]:
    names = [row[layout.audio] for row in sample_rows(manifest)]
    suffix = _audio_suffix(manifest, [name for name in names if not name.lower().endswith(AUDIO_SUFFIXES)]) or ".wav"
    in_title = True
    for number, line in lines.numbered_lines(manifest.path):
        source = f"{manifest.path.name}:{number}"
        cells = _cells(line)
        while len(cells) > layout.width and not cells[-1]:
            cells.pop()
        in_title = in_title and _is_title(cells)
        if in_title or line.strip() == _EXCEL_HINT or not any(cells):
            continue
        if isinstance(line, lines.CutLine):
            yield source, lines.too_long()
        elif (described := layout.describe(cells)) is None:
            detail = f"{len(cells)} fields between `|` where other lines have {layout.width}"
            yield source, RowError("bad_record", detail)
        else:
            yield source, _audio_fields(manifest, cells[layout.audio], suffix) | described


def _is_title(cells: list[str]) -> bool:
    first, *rest = cells
    return not any(rest) and not first.lower().endswith(AUDIO_SUFFIXES) and (" " in first or not rest)


def _audio_fields(manifest: Manifest, name: str, suffix: str) -> dict[str, Any]:
    path = name.replace("\\", "/")
    link, _, below = path.partition("/")
    if _VITS_LINK.fullmatch(link) and below and not ((manifest.folder / link).exists() or Path(link).exists()):
        path = below
    if path.lower().endswith(AUDIO_SUFFIXES):
        return {"@audio_path": path}
    return {"@audio_path": path + suffix, "@id": path}  # a bare id is a stated one, so a repeat is a fault
