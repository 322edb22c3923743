"""Each row's id: stated by the manifest, or made from its audio's name."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hfspeech.errors import RowError
from hfspeech.manifests import fields, paths

_FEWEST_REPEATS = 2
_REPEATS_OF_NO_KEY, _REPEATS_OF_A_SENTENCE = 0.1, 0.02  # shares of the rows


class Ids:
    """The ids of one split. Those that we make up never repeat. With `unique`, a stated repeat is a fault."""

    def __init__(self, unique: bool) -> None:
        self._unique = unique
        self._seen: set[str] = set()
        self._copies: dict[str, int] = {}

    def identify(
        self, stated: pa.Array, files: pa.Array, offsets: pa.Array, sources: pa.Array, faults: dict[int, RowError]
    ) -> pa.Array:
        """The `id` column: what is stated, or else the file as it was written, or else the source. Adds to `faults`."""
        if pc.any(is_path := pc.match_substring_regex(stated, r"^(?:/|~/|[A-Za-z]:[/\\])")).as_py():
            stated = pc.if_else(is_path, paths.portable_names(pc.replace_substring(stated, "\\", "/")), stated)
        ids = pc.coalesce(stated, _from_paths(files, offsets), sources) if stated.null_count else stated
        names = ids.to_pylist()
        if not faults and self._admit_if_new(names):
            return ids
        for row in faults:
            names[row] = None if names[row] == sources[row].as_py() else names[row]
        for row in self._admit(names, set(pc.indices_nonzero(stated.is_null()).to_pylist()), faults):
            if self._unique:
                faults[row] = RowError("duplicate_id", "an earlier row of this split has the same id")
        return pa.array(names, pa.string())

    def _admit_if_new(self, ids: list[str]) -> bool:
        fresh = set(ids)
        if is_new := len(fresh) == len(ids) and self._seen.isdisjoint(fresh):
            self._seen |= fresh
        return is_new

    def _admit(self, ids: list[Any], made_up: Collection[int], skipped: Collection[int]) -> list[int]:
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


def _from_paths(files: pa.Array, offsets: pa.Array) -> pa.Array:
    """The path without its extension, and a segment's offset."""
    names = paths.portable_names(pc.replace_substring_regex(files, r"\.[^./]{0,5}$", "", max_replacements=1))
    if offsets.null_count == len(names):
        return names
    endings = ["" if offset is None else f"@{offset:.3f}" for offset in offsets.to_pylist()]
    return pc.binary_join_element_wise(names, pa.array(endings, pa.string()), "")


def evidence_fields(names: Collection[str], chosen: Mapping[str, str]) -> list[str]:
    """Those of a manifest's fields that `is_no_key` looks at."""
    return [key for column in ("id", "text", "audio_path", "offset") for key in fields.keys_for(column, names, chosen)]


def is_no_key(field: str, records: Iterable[dict[str, Any]], chosen: Mapping[str, str]) -> bool:
    """Whether a field that is only called `id` gives one value to different clips too often for a slip."""
    records = [record for record in records if record.get(field) not in (None, "")]
    names = {key for record in records for key in record}
    text_keys = fields.keys_for("text", names, chosen)[:1]
    clip_keys = [key for column in ("audio_path", "offset") for key in fields.keys_for(column, names, chosen)]
    clips, sentences = set(), set()
    for row, record in enumerate(records):
        clip = [record.get(key) for key in (*clip_keys, "@name")]
        clips.add((str(record[field]), str(clip) if any(clip) else row))
        sentences.add((str(record[field]), str([record.get(key) for key in text_keys])))
    values = {value for value, _ in clips}
    share = _REPEATS_OF_A_SENTENCE if text_keys and len(sentences) == len(values) else _REPEATS_OF_NO_KEY
    return len(clips) - len(values) >= max(_FEWEST_REPEATS, share * len(records))
