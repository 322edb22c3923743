"""A manifest as its format's module sees it, and its JSON records."""

import functools
import json
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from hfspeech.errors import ManifestError, RowError
from hfspeech.limits import MAX_JSON_DEPTH
from hfspeech.manifests import lines

# `file:line`, and that line's fields or what is wrong with it. `fields.py` says which names mean what.
Record = tuple[str, dict[str, Any] | RowError]

_HEAD_LINES = 40
_SPREAD_LINES = 1024
_SAMPLED_CHARACTERS = 10_000


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    audio_root: Path | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    alignments: Path | None = None
    aligned: bool = False  # look for a TextGrid beside each audio file
    needs_text: bool = True  # False admits a table or a folder that has only audio
    has_flags: bool = True  # False under `segment`, which lacks --column, --format and --audio-root

    @property
    def expects_text(self) -> bool:
        """Whether the transcripts must come from the manifest itself."""
        return self.needs_text and not self.alignments and self.columns.get("text") != ""

    def advice(self, with_flags: str, without: str) -> str:
        """The remedy that the user can follow."""
        return with_flags if self.has_flags else without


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
        head: list[str] = []
        for number, line in enumerate(lines.all_lines(self.path) if self.path.is_file() else (), 1):
            if isinstance(line, lines.CutLine):
                line = line[:2] if line.startswith(("[", "{")) else line[:_SAMPLED_CHARACTERS]
                if not head and line.startswith("["):  # a JSON array, all on one line
                    return [line]
            if line.strip():
                if not head:
                    lines.check_encoding(self.path, number, line)
                head.append(line.strip())
            if len(head) == _HEAD_LINES:
                break
        return head

    @functools.cached_property
    def spread(self) -> list[str]:
        """Up to a thousand or so trimmed lines, evenly spaced from the first to the last."""
        remaining, kept, stride = lines.all_lines(self.path), [], 1
        for line in remaining:
            kept.append(line[:_SAMPLED_CHARACTERS])
            if len(kept) > _SPREAD_LINES:
                kept, stride = kept[::2], stride * 2
            deque(islice(remaining, stride - 1), maxlen=0)
        return [line.strip().encode(errors="replace").decode() for line in kept if line.strip()]

    @functools.cached_property
    def is_json_lines(self) -> bool:
        """One object on each line, as against one document that may be laid out over many."""
        if (self.head and self.head[0] in ("[", "{")) or "".join(self.head[:1]).startswith("[{"):
            return False
        objects = [parsed for line in self.head if isinstance(parsed := parse_object(line), dict)]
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
        for number, line in enumerate(lines.all_lines(self.path), 1):
            try:
                # Nearly every line takes this path; the slower parser allows NaN and explains the rest.
                record = decode(line) if len(line) < 2 * MAX_JSON_DEPTH else parse_object(line)
            except ValueError:
                if not line.strip():
                    continue
                record = parse_object(line)
            yield f"{name}:{number}", record

    @functools.cached_property
    def _document(self) -> list[Any]:
        try:
            document = _parse(text := lines.whole_text(self.path))
        except ValueError as error:
            line = getattr(error, "lineno", 1)
            raise ManifestError(f"{self.path}:{line}: {_explain(error)}. Correct the file.") from None
        if not isinstance(document, dict):
            return document if isinstance(document, list) else [document]
        if isinstance(document.get("utts"), dict) and _is_keyed_by_id(document["utts"]):  # ESPnet's data.json
            document = document["utts"]
        if _is_keyed_by_id(document):
            self._refuse_repeated_keys(text)
            return [{"@id": key, **entry} for key, entry in document.items()]
        return [document]

    def _refuse_repeated_keys(self, text: str) -> None:
        """JSON keeps only the last of two entries with one id."""

        def check(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            entries = Counter(key for key, value in pairs if isinstance(value, dict))
            if repeated := next((key for key, count in entries.items() if count > 1), None):
                raise ManifestError(f"{self.path} has two entries under {repeated!r}. Give each an id of its own.")
            return {}

        json.loads(text, object_pairs_hook=check)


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


def parse_object(line: str) -> dict[str, Any] | RowError:
    if isinstance(line, lines.CutLine):
        return lines.too_long()
    try:
        value = _parse(line) if line.lstrip().startswith("{") else None
    except ValueError as error:
        return RowError("bad_record", _explain(error))
    return value if isinstance(value, dict) else RowError("bad_record", _NOT_AN_OBJECT)
