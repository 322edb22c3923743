"""Choosing the fields that fill a manifest's columns, and refusing where nothing bears a choice out."""

from collections.abc import Collection
from itertools import chain, repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.errors import ManifestError, RowError, warn
from hfspeech.languages import language_code
from hfspeech.limits import MAX_FIELDS
from hfspeech.manifests import fields
from hfspeech.manifests.embedded import Fields
from hfspeech.manifests.sources import Source

_SPEECH = {"text", "audio_path", "audio", "features_path", "unsupported"}
_OTHER_STARTS = ("begin", "start_", "onset")


class FieldChoices:
    """`no_keys` are fields that have an id's name but not its values."""

    def __init__(self, source: Source, no_keys: Collection[str]) -> None:
        self._source, self._chosen = source, source.manifest.options.columns
        self._keys: dict[str, None] = {}  # all seen so far, in order
        self._warned = False
        self.no_keys = no_keys
        self.taken: dict[str, str] = {}  # for each column, the best key that it had

    @property
    def field_names(self) -> list[str]:
        return [key for key in self._keys if not key.startswith("@")]

    @property
    def are_our_own(self) -> bool:
        """Whether these are rows that `read_manifest` gave, so that nothing is left to guess."""
        return "@ours" in self._keys

    def fill(self, records: list[Fields], faults: dict[int, RowError]) -> tuple[dict[str, pa.Array], list[str]]:
        """The columns, and the keys that have something else to give. Adds to `faults`."""
        present = dict.fromkeys(chain.from_iterable(records))
        self._keys |= present
        if len(self._keys) > MAX_FIELDS:
            raise ManifestError(f"{self._source.place} has over {MAX_FIELDS} different fields. Is it a manifest?")
        columns, unused = {}, dict(present)
        for column, kind in fields.COLUMNS.items():
            # A field may serve twice if the user says so: a path can be the id too, and an id name the audio.
            is_shared = column in self._chosen or (
                column == "audio_path" and "id" in self._chosen and "@audio" not in present
            )
            if keys := self._keys_for(column, present if is_shared else unused, records):
                self.taken.setdefault(column, keys[0])
                columns[column] = fields.to_column(column, keys[0], _take(records, keys, unused), faults)
            elif column in fields.COMMON:
                columns[column] = pa.nulls(len(records), kind)
        if present:
            self._check_evidence(unused)
        return columns, list(unused)

    def _keys_for(self, column: str, keys: Collection[str], records: list[Fields]) -> list[str]:
        if self.are_our_own and column not in self._chosen:
            return [key for key in (f"@{column}", column) if key in keys]
        found = fields.keys_for(column, keys, self._chosen)
        if column == "id":
            return [key for key in found if key not in self.no_keys]
        if column == "text" and "words" in found and any(isinstance(row.get("words"), list) for row in records):
            found.remove("words")  # words with their times
        return found

    def _check_evidence(self, unused: Collection[str]) -> None:
        place, advice = self._source.place, self._source.manifest.options.advice
        has_only_shapes = self._source.format == "paddlespeech" and "duration" in self.taken  # as its filters read
        if not _SPEECH & self.taken.keys() and not self._names_speech() and not has_only_shapes:
            self.check_chosen()
            raise ManifestError(
                f"{place}: no field is known to hold the audio or the transcript. It has {self._listed()}. "
                + advice("Name them with --column audio=NAME --column text=NAME.", "Rename them `audio` and `text`.")
            )
        if (
            "end" in self.taken
            and not {"offset", "start_sample"} & self.taken.keys()
            and not {"offset", "end"} & self._chosen.keys()
        ):
            for key in (key for key in unused if fields.canonical(key).startswith(_OTHER_STARTS)):
                raise ManifestError(
                    f"{place} has `{key}` and `{self.taken['end']}`. To cut the audio at those times, "
                    + advice(
                        f"pass --column offset={key}. If the clips are cut already, pass --column end=.",
                        f"rename `{key}` to `offset`. If the clips are cut already, remove both fields.",
                    )
                )

    def _names_speech(self) -> bool:
        """The rows at hand may be only a table's notes or totals, which stop short of its columns."""
        names = self._source.field_names()
        return any(fields.keys_for(column, names, self._chosen) for column in ("text", "audio_path"))

    def check_chosen(self) -> None:
        for column, name in self._chosen.items():
            if self._keys and name and not fields.keys_for(column, self._keys, {column: name}):
                place = self._source.place
                raise ManifestError(f"{place} has no field {name!r} for --column. It has: {self._listed()}.")

    def _listed(self) -> str:
        names = [name[:40] for name in self.field_names]
        return ", ".join([*names[:40], "..."] if len(names) > 40 else names) or "no named fields"

    def languages(self, records: list[Fields]) -> pa.Array | None:
        """Each row's code, from the first of its fields that names a language, or else from its source's name."""
        codes = pa.nulls(len(records), pa.string())
        for key in fields.keys_for("language", self._keys, self._chosen):
            if codes.null_count:
                codes = pc.coalesce(codes, self._codes(key, list(map(dict.get, records, repeat(key)))))
                if codes.null_count < len(records):
                    self.taken.setdefault("language", key)
        if codes.null_count and self._chosen.get("language") != "" and self._source.language:
            codes = codes.fill_null(self._source.language)
        return codes if codes.null_count < len(records) else None

    def _codes(self, key: str, values: list[Any]) -> pa.Array:
        try:
            spelled = pa.array(values, pa.string()).dictionary_encode()
        except pa.ArrowException:
            spelled = pa.array(map(tables.as_text, values), pa.string()).dictionary_encode()
        codes = {spelling: language_code(spelling) for spelling in spelled.dictionary.to_pylist()}
        unknown = [spelling for spelling, code in codes.items() if spelling and not code]
        if unknown and "language" in self._chosen and not self._warned:
            self._warned = True
            warn(
                f"{self._source.place}: `{key}` holds {unknown[0][:40]!r}, which is no language's code or English name."
            )
        return pa.array(codes.values(), pa.string()).take(spelled.indices)


def _take(records: list[Fields], keys: list[str], unused: dict[str, None]) -> list[Any]:
    """Each record's value for the first of the keys that it has. Keys with nothing else to give leave `unused`."""
    taken = list(map(dict.get, records, repeat(keys[0])))
    unused.pop(keys[0], None)
    for key in keys[1:] if None in taken else ():
        pairs = [(value, record.get(key)) for value, record in zip(taken, records, strict=True)]
        if all(None in pair for pair in pairs):
            unused.pop(key, None)
        taken = [other if value is None else value for value, other in pairs]
    return taken
