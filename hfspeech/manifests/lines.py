"""A manifest's text, line by line or whole, plain or gzipped, within our limits."""

import gzip
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from hfspeech.errors import ManifestError, RowError
from hfspeech.limits import MAX_DOCUMENT_BYTES, MAX_GZIP_EXPANSION, MAX_LINE_CHARACTERS

_BLOCK = 1 << 20
_TOO_LONG = f"the line is over {MAX_LINE_CHARACTERS >> 20} MB"


class CutLine(str):
    """The start of a line that is over the limit. It is still too long for a transcript or a path."""

    __slots__ = ()


def too_long() -> RowError:
    return RowError("bad_record", _TOO_LONG)


def _open(path: Path) -> IO[str]:
    # Bad bytes are let through here so that they can be reported with their line.
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        return opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise ManifestError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _read(path: Path, file: IO[str], characters: int) -> str:
    try:
        return file.read(characters)
    except (OSError, EOFError, zlib.error) as error:
        raise ManifestError(f"{path} is damaged or cut short ({error}). Fetch it again.") from None


def whole_text(path: Path) -> str:
    with _open(path) as file:
        blocks = list(islice(iter(lambda: _read(path, file, _BLOCK), ""), MAX_DOCUMENT_BYTES // _BLOCK + 1))
    if sum(map(len, blocks)) > MAX_DOCUMENT_BYTES:
        raise ManifestError(f"{path} is a JSON document over {MAX_DOCUMENT_BYTES >> 20} MB. Use JSON Lines.")
    return "".join(blocks)


def _blocks(path: Path) -> Iterator[str]:
    with _open(path) as file:
        allowance, size = MAX_GZIP_EXPANSION * path.stat().st_size + MAX_LINE_CHARACTERS, _BLOCK >> 4
        while block := _read(path, file, size):
            if (allowance := allowance - len(block)) < 0:
                raise ManifestError(f"{path} expands over {MAX_GZIP_EXPANSION} times. If it is a manifest, unzip it.")
            yield block
            size = _BLOCK


def mentions(path: Path, pattern: str) -> bool:
    """Whether a short match of this pattern is anywhere in the text, in any case. Far quicker than parsing it."""
    tail = ""
    for block in _blocks(path):
        text = pa.array([(tail + block).encode(errors="replace")])
        if pc.match_substring_regex(text, pattern, ignore_case=True)[0].as_py():
            return True
        tail = block[-256:]
    return False


def all_lines(path: Path) -> Iterator[str]:
    """Every line without its ending. One over the limit comes as a `CutLine`."""
    blocks, rest, count = _blocks(path), "", 0
    for block in blocks:
        *lines, rest = (rest + block).split("\n")
        yield from lines
        count += len(lines)
        if len(rest) > MAX_LINE_CHARACTERS:
            count += 1
            yield CutLine(rest[:_BLOCK])
            *lines, rest = _after_line(blocks, f"{path}:{count}").split("\n")
            yield from lines
            count += len(lines)
    if rest:
        yield rest


def _after_line(blocks: Iterator[str], place: str) -> str:
    """Skip to the line's end, and return the rest of the block in which that lies."""
    for number, block in enumerate(blocks):
        if "\n" in block:
            return block.partition("\n")[2]
        if number * _BLOCK > MAX_DOCUMENT_BYTES:
            raise ManifestError(
                f"{place}: {_TOO_LONG}, and has not ended after {MAX_DOCUMENT_BYTES >> 20} MB. Give one record a line."
            )
    return ""


def check_encoding(path: Path, number: int, line: str) -> None:
    try:
        if not line.isascii():
            line.encode()
        if "\0" not in line:  # as in UTF-16 without its mark
            return
        cause = "holds a NUL, so it is not UTF-8 text. Remove that, or save"
    except UnicodeError:
        cause = "is not UTF-8 text. Save"
    raise ManifestError(f"{path}:{number}: the file {cause} it as UTF-8 (in Excel, as 'CSV UTF-8').")


def numbered_lines(path: Path, *, keep_blank: bool = False) -> Iterator[tuple[int, str]]:
    """Lines of a file that people edit. One byte that is not UTF-8 means that the whole file was saved wrongly."""
    for number, line in enumerate(all_lines(path), 1):
        check_encoding(path, number, line)
        if keep_blank or line.strip():
            yield number, line[1:] if line[:1] == "\ufeff" else line  # files joined with cat keep their marks


def keyed_lines(path: Path) -> Iterator[tuple[int, str, str]]:
    """`key value` lines: the number, the key, and the rest of the line."""
    for number, line in numbered_lines(path):
        key, *value = line.split(maxsplit=1) or [""]
        yield number, key, value[0].strip() if value else ""
