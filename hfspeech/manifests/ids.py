"""Each row's id: stated by the manifest, or made from its audio's name."""

import copy
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hfspeech.errors import RowError
from hfspeech.manifests import fields, former_ids, portable

_FEWEST_REPEATS = 2
_REPEATS_OF_NO_KEY, _REPEATS_OF_A_SENTENCE = 0.1, 0.02  # shares of the rows
_EXTENSION = r"\.[^./]{0,5}$"
# Names that any other dataset might give its clips too.
_SAYS_NOTHING = re.compile(
    r"(?:(?:audio|chunk|clip|data|dev|file|out(?:put)?|rec(?:ording)?|sample|seg(?:ment)?|sound|speech|te?mp|test"
    r"|train|utt(?:erance)?|wav)[\W_]*){0,2}\d{0,8}",
    re.IGNORECASE,
)


class Clues(NamedTuple):
    """What a chunk's rows can be named after, best first."""

    stated: pa.Array
    files: pa.Array  # the audio's or the features' path
    embedded: Mapping[int, tuple[str | None, bytes]]  # the name and content of each clip that needs them, by its row
    sources: pa.Array
    offsets: pa.Array
    former_files: pa.Array  # what version 0.1 took for the path
    folder: Path | None  # the manifest's


class Ids:
    """The ids of one split. Those that we make up never repeat. With `unique`, a stated repeat is a fault."""

    def __init__(self, unique: bool) -> None:
        self._unique = unique
        self._given = _Register()
        self._former: _Register | None = None  # until some row's id differs, it would be a copy of `_given`
        self._paths = portable.PortableNames()
        self._clip_names: set[str] = set()
        self.speakers = portable.PortableNames()

    def identify(self, clues: Clues, faults: dict[int, RowError]) -> tuple[pa.Array, pa.Array | None]:
        """The `id` column, and the former ids of the rows whose id has changed, if any has. Adds to `faults`."""
        ids, former = self._paths.of_values(clues.stated, clues.folder), former_ids.of_stated(clues.stated)
        if clues.stated.null_count:
            files, former_files = (
                pc.replace_substring_regex(pc.if_else(ids.is_null(), paths, None), _EXTENSION, "", max_replacements=1)
                for paths in (clues.files, clues.former_files)
            )
            names = self._paths.of_paths(files, clues.folder)
            if clues.embedded:
                names = pc.coalesce(names, self._of_clips(clues))
            endings = _endings(clues.offsets)
            ids = pc.coalesce(ids, pc.binary_join_element_wise(names, endings, ""), clues.sources)
            former_names = pc.binary_join_element_wise(former_ids.of_paths(former_files), endings, "")
            former = pc.coalesce(former, former_names, clues.sources)
        if self._former is None and not ids.equals(former):
            self._former = copy.deepcopy(self._given)
        ids, repeats = self._given.admit(ids, clues, faults)
        changed = None
        if self._former is not None:
            former, _ = self._former.admit(former, clues, faults)
            changed = pc.if_else(pc.equal(former, ids), None, former)
        for row in repeats if self._unique else ():
            faults[row] = RowError("duplicate_id", "an earlier row of this split has the same id")
        return ids, None if changed is None or changed.null_count == len(changed) else changed

    def _of_clips(self, clues: Clues) -> pa.Array:
        names: list[str | None] = [None] * len(clues.stated)
        for row, (stored, content) in clues.embedded.items():
            name = re.sub(_EXTENSION, "", stored or "")
            if _SAYS_NOTHING.fullmatch(name):
                names[row] = xxhash.xxh3_64_hexdigest(content)
            else:
                names[row] = f"{name}#{xxhash.xxh3_64_hexdigest(content)}" if name in self._clip_names else name
                self._clip_names.add(name)
        return pa.array(names, pa.string())


def _endings(offsets: pa.Array) -> pa.Array | str:
    """What tells the segments of one recording apart."""
    if offsets.null_count == len(offsets):
        return ""
    return pa.array(["" if offset is None else f"@{offset:.3f}" for offset in offsets.to_pylist()], pa.string())


class _Register:
    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._copies: dict[str, int] = {}

    def admit(self, ids: pa.Array, clues: Clues, broken: Collection[int]) -> tuple[pa.Array, list[int]]:
        """Record these ids, numbering made-up ones that were seen before. Also returns where stated ones repeat."""
        names = ids.to_pylist()
        if not broken and len(fresh := set(names)) == len(names) and self._seen.isdisjoint(fresh):
            self._seen |= fresh
            return ids, []
        made_up, repeats = set(pc.indices_nonzero(clues.stated.is_null()).to_pylist()), []
        for row, name in enumerate(names):
            if row in broken:
                names[row] = None if name == clues.sources[row].as_py() else name
                continue
            if name in self._seen and row not in made_up:
                repeats.append(row)
            while names[row] in self._seen and row in made_up:
                self._copies[name] = self._copies.get(name, 1) + 1
                names[row] = f"{name}#{self._copies[name]}"
            self._seen.add(names[row])
        return pa.array(names, pa.string()), repeats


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
