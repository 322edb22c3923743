"""A manifest as its format's module sees it, and the ways to read its lines."""

import functools
import gzip
import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import IO, Any

import msgspec

from hfspeech.errors import ManifestError, RowError
from hfspeech.limits import MAX_DOCUMENT_BYTES, MAX_GZIP_EXPANSION, MAX_JSON_DEPTH, MAX_LINE_CHARACTERS

# `file:line`, and that line's fields or what is wrong with it. `fields.py` says which names mean what.
Record = tuple[str, dict[str, Any] | RowError]

_HEAD_LINES = 40
_BLOCK = 1 << 20


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    audio_root: Path | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    alignments: Path | None = None
    aligned: bool = False  # look for a TextGrid beside each audio file


@dataclass(frozen=True)
class Manifest:
    path: Path  # absolute; a file or a folder
    options: ReadOptions

    @functools.cached_property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @functools.cached_property
    def head(self) -> list[str]:
        """The first lines that are not blank, trimmed: what formats are told apart by."""
        lines = all_lines(self.path, long_lines=True) if self.path.is_file() else ()
        head = list(islice(((number, line) for number, line in enumerate(lines, 1) if line.strip()), _HEAD_LINES))
        if head:
            _check_encoding(self.path, *head[0])
        return [line.strip() for _, line in head]

    @functools.cached_property
    def is_json_lines(self) -> bool:
        """One object on each line, as against one document that may be laid out over many."""
        if (self.head and self.head[0] in ("[", "{")) or "".join(self.head[:1]).startswith("[{"):
            return False
        objects = [parsed for line in self.head if isinstance(parsed := _parse_object(line), dict)]
        return bool(objects) and not (len(self.head) == 1 and _is_keyed_by_id(objects[0]))

    @functools.cached_property
    def is_json(self) -> bool:
        first = "".join(self.head[:1])
        return self.is_json_lines or first.startswith("{") or (first[:1] == "[" and first[1:].lstrip()[:1] in "{]")

    @functools.cached_property
    def first_keys(self) -> set[str]:
        """The field names of the first JSON records."""
        records = islice(self.json_records(), _HEAD_LINES) if self.is_json else ()
        return {key for _, record in records if isinstance(record, dict) for key in record}

    def json_records(self) -> Iterator[Record]:
        """From JSON Lines, a JSON array, or an object keyed by id. In the last two, `line` counts entries."""
        name = self.path.name
        if self.head and not self.is_json_lines:
            for number, entry in enumerate(self._document, 1):
                yield f"{name}:{number}", entry if isinstance(entry, dict) else RowError("bad_record", _NOT_AN_OBJECT)
            return
        decode = msgspec.json.Decoder(dict).decode
        for number, line in enumerate(all_lines(self.path), 1):
            try:
                # Nearly every line takes this path; the slower parser allows NaN and explains the rest.
                record = decode(line) if len(line) < 2 * MAX_JSON_DEPTH else _parse_object(line)
            except ValueError:
                if not line.strip():
                    continue
                record = _parse_object(line)
            yield f"{name}:{number}", record

    @functools.cached_property
    def _document(self) -> list[Any]:
        with _open(self.path) as file:
            blocks = list(islice(iter(lambda: _read(self.path, file, _BLOCK), ""), MAX_DOCUMENT_BYTES // _BLOCK + 1))
        if sum(map(len, blocks)) > MAX_DOCUMENT_BYTES:
            raise ManifestError(f"{self.path} is a JSON document over {MAX_DOCUMENT_BYTES >> 20} MB. Use JSON Lines.")
        try:
            document = _parse("".join(blocks))
        except ValueError as error:
            line = getattr(error, "lineno", 1)
            raise ManifestError(f"{self.path}:{line}: {_explain(error)}. Correct the file.") from None
        if isinstance(document, list):
            return document
        if _is_keyed_by_id(document):
            return [{"@id": key, **entry} for key, entry in document.items()]
        return [document]


_NOT_AN_OBJECT = 'expected a JSON object, such as {"audio_filepath": ..., "text": ...}'


def _is_keyed_by_id(document: dict[str, Any]) -> bool:
    return bool(document) and all(isinstance(entry, dict) for entry in document.values())


def _parse(text: str) -> Any:
    too_deep = ValueError(f"nested more than {MAX_JSON_DEPTH} deep")
    try:
        try:
            value = msgspec.json.decode(text)
        except ValueError:
            value = json.loads(text)
            json.dumps(value, ensure_ascii=False).encode()  # half a surrogate pair, or a byte that is not UTF-8
    except RecursionError:
        raise too_deep from None
    if text.count("[") + text.count("{") > MAX_JSON_DEPTH:
        level = [value]
        for _ in range(MAX_JSON_DEPTH):
            children = (item.values() if isinstance(item, dict) else item for item in level)
            level = [child for group in children for child in group if isinstance(child, dict | list)]
        if level:
            raise too_deep
    return value


def _explain(error: ValueError) -> str:
    if isinstance(error, UnicodeError):
        return "the text is not UTF-8; save it as UTF-8"
    return (
        f"not valid JSON: {error.msg} at column {error.colno}"
        if isinstance(error, json.JSONDecodeError)
        else str(error)
    )


def _parse_object(line: str) -> dict[str, Any] | RowError:
    try:
        value = _parse(line) if line.lstrip().startswith("{") else None
    except ValueError as error:
        return RowError("bad_record", _explain(error))
    return value if isinstance(value, dict) else RowError("bad_record", _NOT_AN_OBJECT)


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


def all_lines(path: Path, *, long_lines: bool = False) -> Iterator[str]:
    """Every line without its ending. With `long_lines`, one over the limit is cut and is the last."""
    with _open(path) as file:
        allowance = MAX_GZIP_EXPANSION * path.stat().st_size + MAX_LINE_CHARACTERS
        rest, count = "", 0
        while block := _read(path, file, _BLOCK if count else _BLOCK >> 4):
            if (allowance := allowance - len(block)) < 0:
                raise ManifestError(f"{path} expands over {MAX_GZIP_EXPANSION} times. If it is a manifest, unzip it.")
            *lines, rest = (rest + block).split("\n")
            yield from lines
            count += len(lines)
            if len(rest) > MAX_LINE_CHARACTERS:
                if long_lines and rest.startswith(("[", "{")):
                    yield rest[:2]
                    return
                raise ManifestError(
                    f"{path}:{count + 1}: the line is over {MAX_LINE_CHARACTERS >> 20} MB. Give one record a line."
                )
        if rest:
            yield rest


def _check_encoding(path: Path, number: int, line: str) -> None:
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
        _check_encoding(path, number, line)
        if keep_blank or line.strip():
            yield number, line.removeprefix("\ufeff")  # files joined with cat keep their marks


def keyed_lines(path: Path) -> Iterator[tuple[int, str, str]]:
    """`key value` lines: the number, the key, and the rest of the line."""
    for number, line in numbered_lines(path):
        key, *value = line.split(maxsplit=1) or [""]
        yield number, key, value[0].strip() if value else ""
