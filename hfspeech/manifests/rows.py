"""From any format's records to the same rows, a few thousand at a time and column by column."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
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

    def admit(self, ids: list[Any], made_up: Collection[int], skipped: Collection[int]) -> list[int]:
        """Record these ids, numbering made-up ones that were seen before. Returns where stated ones repeat."""
        fresh = set(ids)
        if not skipped and len(fresh) == len(ids) and self._seen.isdisjoint(fresh):
            self._seen |= fresh
            return []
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
            yield self._build([first, *islice(records, (_EMBEDDED_CHUNK_ROWS if embedded else _CHUNK_ROWS) - 1)])
        for column, name in self._manifest.options.columns.items():
            if self._keys and name and not fields.keys_for(column, self._keys, {column: name}):
                found = ", ".join(key for key in self._keys if key[:1] != "@")
                raise ManifestError(f"{self._manifest.path} has no field {name!r} for --column. It has: {found}.")

    def _build(self, batch: list[Record]) -> Chunk:
        sources = [source for source, _ in batch]
        faults = {row: record for row, (_, record) in enumerate(batch) if isinstance(record, RowError)}
        records: list[Any] = [{} if row in faults else record for row, (_, record) in enumerate(batch)]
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

        common = {column: columns.pop(column) for column in fields.COMMON} | {"source": pa.array(sources, pa.string())}
        return pa.table(common | columns | self._carried(records, unused)), faults

    def _identify(self, columns: dict[str, pa.Array], sources: list[str], faults: dict[int, RowError]) -> pa.Array:
        ids = columns["id"].to_pylist()
        for row in _where(pc.match_substring_regex(columns["id"], r"^(?:/|~/|[A-Za-z]:[/\\])")):
            ids[row] = paths.portable_name(ids[row].replace("\\", "/"))
        made_up = _where(columns["id"].is_null())
        if made_up:
            written = pc.coalesce(columns["audio_path"], columns.get("features_path", columns["audio_path"]))
            names, offsets = written.to_pylist(), columns["offset"].to_pylist()
            for row in made_up:
                if name := names[row]:
                    name = paths.portable_name(name.rpartition(".")[0] if "." in name[-6:] else name)
                    ids[row] = name if offsets[row] is None else f"{name}@{offsets[row]:.3f}"
                elif row not in faults:
                    ids[row] = sources[row]
        everywhere = len(made_up) == len(ids)
        for row in self._ids.admit(ids, range(len(ids)) if everywhere else set(made_up), faults):
            if self._unique:
                faults[row] = RowError("duplicate_id", "an earlier row of this split has the same id")
        return pa.array(ids, pa.string())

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


def carried_name(name: str) -> str:
    return f"manifest_{name}" if name in _RESERVED else name


def _take(records: list[dict[str, Any]], keys: list[str], unused: dict[str, None]) -> list[Any]:
    """Each record's value for the first of the keys that it has. Keys with nothing else to give leave `unused`."""
    taken = [record.get(keys[0]) for record in records]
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
