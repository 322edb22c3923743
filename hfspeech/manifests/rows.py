"""From any format's records to the same rows, a few thousand at a time and column by column."""

import contextlib
import gc
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.audio import locations
from hfspeech.errors import ManifestError, RowError
from hfspeech.limits import MAX_FIELDS, MAX_TEXT_CHARACTERS
from hfspeech.manifests import fields, paths
from hfspeech.manifests.manifest import Manifest, Record

Chunk = tuple[pa.Table, dict[int, RowError]]  # every record is a row; these positions hold the broken ones

# A manifest's own field of one of these names is carried along as `manifest_NAME`.
_RESERVED = {*fields.COLUMNS, "source", "row", "speed", "split", "input_features", "length", "labels", "phone_ids"}
_RESERVED |= {"tone_ids", "duration_labels"}
_CHUNK_ROWS, _EMBEDDED_CHUNK_ROWS = 8192, 32


class Ids:
    """The ids of one split. Those that we make up never repeat."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._copies: dict[str, int] = {}

    def admit_if_new(self, ids: list[str]) -> bool:
        fresh = set(ids)
        if is_new := len(fresh) == len(ids) and self._seen.isdisjoint(fresh):
            self._seen |= fresh
        return is_new

    def admit(self, ids: list[Any], made_up: Collection[int], skipped: Collection[int]) -> list[int]:
        """Record these ids, numbering made-up ones that were seen before. Returns where stated ones repeat."""
        repeats = []
        for row, name in enumerate(ids):
            if row in skipped:
                continue
            if name in self._seen and row not in made_up:
                repeats.append(row)
            while ids[row] in self._seen and row in made_up:
                self._copies[name] = self._copies.get(name, 1) + 1
                ids[row] = f"{name}#{self._copies[name]}"
            self._seen.add(ids[row])
        return repeats


class RowBuilder:
    """`carry` names the other fields to keep (None: all). With `unique`, a repeated id is a fault."""

    def __init__(self, manifest: Manifest, ids: Ids, carry: Collection[str] | None, unique: bool) -> None:
        self._manifest, self._ids, self._unique = manifest, ids, unique
        self._carry = None if carry is None else {fields.canonical(name): name for name in carry}
        self._resolver = paths.PathResolver(manifest)
        self._keys: dict[str, None] = {}

    def chunks(self, records: Iterable[Record]) -> Iterator[Chunk]:
        records = iter(records)
        for first in records:
            embedded = isinstance(first[1], dict) and "@audio" in first[1]
            with _collector_paused():
                chunk = self._build([first, *islice(records, (_EMBEDDED_CHUNK_ROWS if embedded else _CHUNK_ROWS) - 1)])
            yield chunk
        for column, name in self._manifest.options.columns.items():
            if self._keys and name and not fields.keys_for(column, self._keys, {column: name}):
                found = ", ".join(key for key in self._keys if key[:1] != "@")
                raise ManifestError(f"{self._manifest.path} has no field {name!r} for --column. It has: {found}.")

    def _build(self, batch: list[Record]) -> Chunk:
        sources = pa.array([source for source, _ in batch], pa.string())
        records: list[Any] = [record for _, record in batch]
        faults: dict[int, RowError] = {}
        if set(map(type, records)) != {dict}:
            faults = {row: record for row, record in enumerate(records) if isinstance(record, RowError)}
            records = [{} if row in faults else record for row, record in enumerate(records)]
        unused = dict.fromkeys(chain.from_iterable(records))
        self._keys |= unused
        if len(self._keys) > MAX_FIELDS:
            raise ManifestError(f"{self._manifest.path} has over {MAX_FIELDS} different fields. Is it a manifest?")

        columns: dict[str, pa.Array] = {}
        for column, kind in fields.COLUMNS.items():
            if keys := fields.keys_for(column, unused, self._manifest.options.columns):
                columns[column] = fields.to_column(column, keys[0], _take(records, keys, unused), faults)
            elif column in fields.COMMON:
                columns[column] = pa.nulls(len(batch), kind)
        columns["text"] = columns["text"].fill_null("")
        for row in _where(pc.greater(pc.utf8_length(columns["text"]), MAX_TEXT_CHARACTERS)):
            faults.setdefault(row, RowError("bad_record", f"the transcript is over {MAX_TEXT_CHARACTERS} characters"))
        for column in ("id", "speaker", "audio_path"):
            columns[column] = _null_if(pc.equal(columns[column], ""), columns[column])
        _fold_end(columns)
        for column in {"audio_path", "features_path"} & columns.keys():
            columns[column] = pc.replace_substring(columns[column], "\\", "/")
        columns["id"] = self._identify(columns, sources, faults)
        self._locate(columns)

        common = {column: columns.pop(column) for column in fields.COMMON} | {"source": sources}
        return pa.table(common | columns | self._carried(records, unused)), faults

    def _identify(self, columns: dict[str, pa.Array], sources: pa.Array, faults: dict[int, RowError]) -> pa.Array:
        stated = columns["id"]
        if pc.any(is_path := pc.match_substring_regex(stated, r"^(?:/|~/|[A-Za-z]:[/\\])")).as_py():
            stated = pc.if_else(is_path, paths.portable_names(pc.replace_substring(stated, "\\", "/")), stated)
        ids = pc.coalesce(stated, _ids_from_paths(columns), sources) if stated.null_count else stated
        names = ids.to_pylist()
        if not faults and self._ids.admit_if_new(names):
            return ids
        for row in faults:
            names[row] = None if names[row] == sources[row].as_py() else names[row]
        for row in self._ids.admit(names, set(_where(stated.is_null())), faults):
            if self._unique:
                faults[row] = RowError("duplicate_id", "an earlier row of this split has the same id")
        return pa.array(names, pa.string())

    def _locate(self, columns: dict[str, pa.Array]) -> None:
        """Resolve the paths, and move those that are not local audio out of `audio_path`."""
        written = columns["audio_path"]
        nulls = pa.nulls(len(written), pa.string())
        is_url = pc.match_substring_regex(written, r"^[A-Za-z][A-Za-z0-9+]+://")
        if pc.any(is_url).as_py():
            reason = "the audio is a URL; download it and give its path"
            columns["unsupported"] = pc.if_else(is_url.fill_null(False), reason, columns.get("unsupported", nulls))
        located = self._resolver.resolve(_null_if(is_url, written))
        if "features_path" in columns:
            columns["features_path"] = self._resolver.resolve(columns["features_path"])
        suspects = _where(pc.or_(pc.ends_with(written, ".npy"), pc.match_substring(written, ":")))
        if stored := {row for row in suspects if located[row].is_valid and _holds_features(located[row].as_py())}:
            mask = pa.array([row in stored for row in range(len(written))])
            columns["features_path"] = pc.if_else(mask, located, columns.get("features_path", nulls))
            located = _null_if(mask, located)
        columns["audio_path"] = located

    def _carried(self, records: list[dict[str, Any]], unused: Iterable[str]) -> dict[str, pa.Array]:
        carried = {}
        for key in unused:
            name = key if self._carry is None else self._carry.get(fields.canonical(key))
            if name and not key.startswith("@"):
                carried[carried_name(name)] = tables.infer_column([record.get(key) for record in records])
        return carried


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """A chunk's records hold no cycles, but so many new objects would set off passes over the whole heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def carried_name(name: str) -> str:
    return f"manifest_{name}" if name in _RESERVED else name.replace("\0", "\ufffd")  # Arrow ends a name at NUL


def _ids_from_paths(columns: dict[str, pa.Array]) -> pa.Array:
    """The path without its extension, and a segment's offset."""
    written = pc.coalesce(columns["audio_path"], columns.get("features_path", columns["audio_path"]))
    names = paths.portable_names(pc.replace_substring_regex(written, r"\.[^./]{0,5}$", "", max_replacements=1))
    if columns["offset"].null_count == len(names):
        return names
    offsets = ["" if offset is None else f"@{offset:.3f}" for offset in columns["offset"].to_pylist()]
    return pc.binary_join_element_wise(names, pa.array(offsets, pa.string()), "")


def _take(records: list[dict[str, Any]], keys: list[str], unused: dict[str, None]) -> list[Any]:
    """Each record's value for the first of the keys that it has. Keys with nothing else to give leave `unused`."""
    taken = list(map(dict.get, records, repeat(keys[0])))
    del unused[keys[0]]
    for key in keys[1:] if None in taken else ():
        pairs = [(value, record.get(key)) for value, record in zip(taken, records, strict=True)]
        if all(None in pair for pair in pairs):
            del unused[key]
        taken = [other if value is None else value for value, other in pairs]
    return taken


def _where(mask: pa.Array) -> list[int]:
    return pc.indices_nonzero(mask).to_pylist()


def _null_if(mask: pa.Array, array: pa.Array) -> pa.Array:
    return pc.if_else(mask, None, array) if pc.any(mask).as_py() else array


def _fold_end(columns: dict[str, pa.Array]) -> None:
    if "end" in columns:
        end = columns.pop("end")
        columns["offset"] = pc.if_else(end.is_valid(), columns["offset"].fill_null(0.0), columns["offset"])
        columns["duration"] = pc.coalesce(pc.round(pc.subtract(end, columns["offset"]), 9), columns["duration"])


def _holds_features(location: str) -> bool:
    if locations.member_size(location) is None:
        return locations.file_of(location).endswith((".npy", ".ark"))
    if not locations.file_of(location).endswith(".zip") or locations.stamp(location) == (0, 0):
        return False
    with locations.open_binary(location) as member:  # fairseq packs either kind
        return member.read(6) == b"\x93NUMPY"
