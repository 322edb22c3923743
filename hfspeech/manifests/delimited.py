"""Tables with a header, as editors and spreadsheets save them."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from hfspeech.errors import ManifestError, RowError
from hfspeech.manifests import fields, mending, table_rows
from hfspeech.manifests.lines import numbered_lines
from hfspeech.manifests.manifest import Manifest, Record

_DECIMAL_COMMA = re.compile(r"\d+,\d+")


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
            columns = [name for name in names if name and not table_rows.NAMES_AUDIO.search(name)]
            if len(columns) < 2 or not fields.keys_for("audio_path", columns, manifest.options.columns):
                continue
            named = [fields.keys_for(column, columns, manifest.options.columns) for column in fields.USUAL_NAMES]
            # Further down, a lone "file" or "audio" is more likely a word in a transcript.
            if not position or sum(map(bool, named)) > 1:
                # Common Voice and fairseq leave quotes bare; a writer that quotes its header quotes properly.
                return TableHeader(position, delimiter, names, delimiter in ",;" or line.startswith('"'))
    return None


def read(manifest: Manifest) -> Iterator[Record]:
    header = find_header(manifest)
    if header is None:
        remedy = manifest.options.advice("Pass --column audio=NAME.", "Head that column `audio`.")
        raise ManifestError(f"{manifest.path} has no header that names its audio. {remedy}")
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
    shape = mending.TableShape(full_width, text, is_common_voice=header.has("client_id", "path", "sentence"))
    for number, cells in mending.mended(table_rows.split(lines, header.delimiter, header.quoting, len(names)), shape):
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
            yield source, record


def _names(line: str, delimiter: str) -> list[str]:
    return [name.strip() for name in table_rows.parse([line], delimiter) or line.split(delimiter)]
