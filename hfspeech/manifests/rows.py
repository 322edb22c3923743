"""From any format's records to the same rows, a few thousand at a time and column by column."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice, repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import gc_pause, tables
from hfspeech.audio import locations
from hfspeech.columns import ROW_LANGUAGE
from hfspeech.errors import ManifestError, RowError, warn
from hfspeech.features.feature_files import TRANSPOSED
from hfspeech.languages import language_code
from hfspeech.limits import MAX_FIELDS, MAX_TEXT_CHARACTERS
from hfspeech.manifests import fields, ids, paths, transcripts
from hfspeech.manifests.channel_column import ChannelColumn
from hfspeech.manifests.delimited import NAMES_AUDIO
from hfspeech.manifests.embedded import Fields, is_ours
from hfspeech.manifests.ids import Clues, Ids
from hfspeech.manifests.manifest import Record
from hfspeech.manifests.sources import Source
from hfspeech.manifests.time_columns import TimeColumns

RowsAndFaults = tuple[pa.Table, dict[int, RowError]]  # every record is a row; these positions hold the broken ones

# A manifest's own field of one of these names is carried along as `manifest_NAME`.
_RESERVED = {*fields.COLUMNS, "source", "row", "speed", "split", "input_features", "length", "labels", "phone_ids"}
_RESERVED |= {"tone_ids", "duration_labels"}

_SPEECH = {"text", "audio_path", "audio", "features_path", "unsupported"}
_CHUNK_ROWS, _EMBEDDED_CHUNK_ROWS = 8192, 32
_NO_SPEAKER = ("", "N/A", "n/a", "None", "none", "null", "NULL", "nan", "NaN", "inter_segment_gap")
_NOT_TRANSCRIBED = ("ignore_time_segment_in_scoring", "IGNORE_TIME_SEGMENT_IN_SCORING")  # NIST's mark, as in TED-LIUM


class RowBuilder:
    """For one manifest. `carry` names the other fields to keep (None: all)."""

    def __init__(self, source: Source, ids: Ids, carry: Collection[str] | None, no_keys: Collection[str]) -> None:
        self._source, self._ids = source, ids
        self._carry = None if carry is None else {fields.canonical(name): name for name in carry}
        self._resolver = paths.PathResolver(source.manifest)
        self._channels = ChannelColumn(source)
        self.choices = FieldChoices(source, no_keys)

    def chunks(self) -> Iterator[RowsAndFaults]:
        records = self._source.with_audio(self._source.records())
        for first in records:
            embedded = isinstance(first[1], dict) and "@audio" in first[1]
            with gc_pause.paused():
                chunk = self._build([first, *islice(records, (_EMBEDDED_CHUNK_ROWS if embedded else _CHUNK_ROWS) - 1)])
            yield chunk
        self.choices.check_chosen()

    def _build(self, batch: list[Record]) -> RowsAndFaults:
        sources = pa.array([source for source, _ in batch], pa.string())
        records: list[Any] = [record for _, record in batch]
        faults: dict[int, RowError] = {}
        if set(map(type, records)) != {dict}:
            faults = {row: record for row, record in enumerate(records) if isinstance(record, RowError)}
            records = [{} if row in faults else record for row, record in enumerate(records)]
        columns, unused = self.choices.fill(records, faults)
        _tidy(columns, faults)

        with_commands = _written_paths(columns)
        paths.interpret_commands(columns)
        written = _written_paths(columns)
        for column in {"audio_path", "features_path"} & columns.keys():
            columns[column] = pc.replace_substring(columns[column], "\\", "/")
        self._locate(columns)
        if "channel" in self.choices.taken and not is_ours(self.choices.field_names):
            self._channels.check(self.choices.taken["channel"], columns)
        self.choices.times.settle(columns, faults, self.choices.are_our_own)
        if self.choices.are_our_own:  # whose sources are whatever the user's `map` left
            sources = ids.last_parts(sources)
        clues = self._clues(records, columns, sources, written, with_commands)
        columns["id"], former = self._ids.identify(clues, faults)
        columns["speaker"] = self._ids.speakers.of_values(columns["speaker"], self._source.own_folder)

        common = {column: columns.pop(column) for column in fields.COMMON} | {"source": sources}
        working = {fields.WRITTEN_PATH: written}
        if former is not None:
            working[fields.FORMER_ID] = former
        if (languages := self.choices.languages(records)) is not None:
            working[ROW_LANGUAGE] = languages
        return pa.table(common | columns | self._carried(records, unused) | working), faults

    def _clues(
        self,
        records: list[dict[str, Any]],
        columns: dict[str, pa.Array],
        sources: pa.Array,
        files: pa.Array,
        former_files: pa.Array,
    ) -> Clues:
        stated, embedded = columns["id"], {}
        if stated.null_count:
            files, former_files = (pc.replace_substring(array, "\\", "/") for array in (files, former_files))
        if stated.null_count and self._source.manifest.options.audio_root:  # as where the tree was moved from its place
            is_absolute = pc.match_substring_regex(files, paths.ABSOLUTE)
            files = pc.if_else(is_absolute, pc.coalesce(columns["audio_path"], files), files)
        if stated.null_count and "audio" in columns:
            listed, names = (pa.array([row.get(key) for row in records], pa.string()) for key in ("@file", "@name"))
            files = pc.coalesce(files, pc.replace_substring(listed, "\\", "/"))
            former_files = pc.coalesce(former_files, names) if self.choices.no_keys else former_files
            for row in tables.positions(pc.and_(pc.coalesce(stated, files).is_null(), columns["audio"].is_valid())):
                cell = columns["audio"][row].as_py()
                embedded[row] = (names[row].as_py() or cell["path"], cell["bytes"] or b"")
        return Clues(stated, files, embedded, sources, columns["offset"], former_files, self._source.own_folder)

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
        suspects = tables.positions(pc.or_(pc.ends_with(written, ".npy"), pc.match_substring(written, ":")))
        if stored := {row for row in suspects if located[row].is_valid and _holds_features(located[row].as_py())}:
            mask = pa.array([row in stored for row in range(len(written))])
            columns["features_path"] = pc.if_else(mask, located, columns.get("features_path", nulls))
            located = _null_if(mask, located)
        columns["audio_path"] = located

    def _carried(self, records: list[dict[str, Any]], unused: Iterable[str]) -> dict[str, pa.Array]:
        carried = {}
        for key in unused:
            name = key if self._carry is None else self._carry.get(fields.canonical(key))
            if name is None and self._carry and self.choices.are_our_own:  # it has been carried once already
                name = self._carry.get(key.removeprefix("manifest_")) if key.startswith("manifest_") else None
            if name and not key.startswith("@"):
                column = tables.infer_column([record.get(key) for record in records])
                # The summary lists the models that transcribed, and a local one goes by its folder.
                is_model = fields.canonical(key) == "transcribed_by" and column.type == pa.string()
                carried[carried_name(name)] = ids.last_parts(column) if is_model else column
        return carried


def carried_name(name: str) -> str:
    return f"manifest_{name}" if name in _RESERVED else name.replace("\0", "\ufffd")  # Arrow ends a name at NUL


def _written_paths(columns: dict[str, pa.Array]) -> pa.Array:
    if "features_path" not in columns:
        return columns["audio_path"]
    return pc.replace_substring(pc.coalesce(columns["audio_path"], columns["features_path"]), TRANSPOSED, "")


def _tidy(columns: dict[str, pa.Array], faults: dict[int, RowError]) -> None:
    text = columns["text"] = columns["text"].fill_null("")
    for row in tables.positions(pc.greater(pc.utf8_length(text), MAX_TEXT_CHARACTERS)):
        faults.setdefault(row, RowError("bad_record", f"the transcript is over {MAX_TEXT_CHARACTERS} characters"))
    if pc.any(is_unspoken := pc.or_(*(pc.equal(text, mark) for mark in _NOT_TRANSCRIBED))).as_py():
        columns["text"] = pc.if_else(is_unspoken, "", text)
    for column in ("id", "audio_path"):
        columns[column] = _null_if(pc.equal(columns[column], ""), columns[column])
    columns["speaker"] = _null_if(pc.is_in(columns["speaker"], pa.array(_NO_SPEAKER)), columns["speaker"])


def _null_if(mask: pa.Array, array: pa.Array) -> pa.Array:
    return pc.if_else(mask, None, array) if pc.any(mask).as_py() else array


def _holds_features(location: str) -> bool:
    if locations.member_size(location) is None:
        return locations.file_of(location).endswith((".npy", ".ark"))
    if not locations.file_of(location).endswith(".zip") or locations.stamp(location) == (0, 0):
        return False
    with locations.open_binary(location) as member:  # fairseq packs either kind
        return member.read(6) == b"\x93NUMPY"


class FieldChoices:
    """`no_keys` are fields that have an id's name but not its values."""

    def __init__(self, source: Source, no_keys: Collection[str]) -> None:
        self._source, self._chosen = source, source.manifest.options.columns
        self._keys: dict[str, None] = {}  # all seen so far, in order
        self._warned = False
        self._usual_text = ""  # the key that the transcripts would come from by its name
        self._cased: str | None = None
        self.no_keys = no_keys
        self.locales: set[str] = set()  # the rows' languages, as they are spelled
        self.taken: dict[str, str] = {}  # for each column, the best key that it had
        self.times = TimeColumns(source, self.taken)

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
        times = {} if self.are_our_own else self.times.choose(self._keys, records)
        for column, kind in fields.COLUMNS.items():
            # A field may serve twice if the user says so: a path can be the id too, and an id name the audio.
            is_shared = column in self._chosen or (
                column == "audio_path" and "id" in self._chosen and "@audio" not in present
            )
            free = present if is_shared else unused
            if column in times and (keys := [key for key in times[column] if key in free]):
                self.taken.setdefault(column, keys[0])
                columns[column] = self.times.read(column, keys, records, unused, faults)
            elif column not in times and (keys := self._keys_for(column, free, records)):
                self.taken.setdefault(column, keys[0])
                columns[column] = fields.to_column(column, keys[0], fields.take(records, keys, unused), faults)
            elif column in fields.COMMON:
                columns[column] = pa.nulls(len(records), kind)
        if "text" not in self._chosen and "text" in self.taken:
            plain = columns["text"]
            columns["text"] = self._preferred_text(records, plain, unused, faults)
            if columns["text"] is not plain:
                columns[fields.PLAIN_TEXT] = plain
        if present:
            self._check_evidence()
        if times:
            self.times.check_unused(unused, records)
        return columns, list(unused)

    def _preferred_text(
        self, records: list[Fields], text: pa.Array, unused: dict[str, None], faults: dict[int, RowError]
    ) -> pa.Array:
        """Where a row has the transcript in a form that suits the model better."""
        options = self._source.manifest.options
        if options.prefers_cased and not self._usual_text:  # the first rows decide for all
            self._cased = transcripts.cased_field(records, text.to_pylist(), list(unused))
        self._usual_text = self._usual_text or self.taken["text"]
        better: dict[str, list[Any]] = {}
        if self._cased:
            better[self._cased] = list(map(transcripts.cased_text, records, repeat(self._cased), text.to_pylist()))
        for key in fields.keys_for("text", unused, {"text": "spoken_text"})[:1] if options.prefers_spoken else ():
            better[key] = list(map(transcripts.spoken_text, records, repeat(key), text.to_pylist()))
            faults.update({row: cell for row, cell in enumerate(better[key]) if isinstance(cell, RowError)} | faults)
        for key, cells in better.items():
            own = pa.array([cell if isinstance(cell, str) and cell.strip() else None for cell in cells], pa.string())
            text = pc.coalesce(own, text)
            self.taken["text"], unused[self._usual_text] = key, None
        return text

    def _keys_for(self, column: str, keys: Collection[str], records: list[Fields]) -> list[str]:
        if self.are_our_own and column not in self._chosen:
            return [key for key in (f"@{column}", column) if key in keys]
        found = fields.keys_for(column, keys, self._chosen)
        if column == "audio_path" and len(found) > 1 and not fields.listed_keys(column, found, self._chosen):
            return self._audio_keys(found, records)
        if column == "id":
            return [key for key in found if key not in self.no_keys]
        if column == "text" and "words" in found and any(isinstance(row.get("words"), list) for row in records):
            found.remove("words")  # words with their times
        return found

    def _audio_keys(self, found: list[str], records: list[Fields]) -> list[str]:
        audio = [key for key in found if any(NAMES_AUDIO.search(str(record.get(key))) for record in records[:64])]
        if len(audio) > 1:
            remedy = self._source.manifest.options.advice("Pass --column audio=NAME.", "Rename the right one `audio`.")
            raise ManifestError(f"{self._source.place} names audio in both {' and '.join(audio[:2])}. {remedy}")
        return audio or found[:1]

    def _check_evidence(self) -> None:
        place, advice = self._source.place, self._source.manifest.options.advice
        has_only_shapes = self._source.format == "paddlespeech" and "duration" in self.taken  # as its filters read
        if not _SPEECH & self.taken.keys() and not self._names_speech() and not has_only_shapes:
            self.check_chosen()
            raise ManifestError(
                f"{place}: no field is known to hold the audio or the transcript. It has {self._listed()}. "
                + advice("Name them with --column audio=NAME --column text=NAME.", "Rename them `audio` and `text`.")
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
        if codes.null_count and self._chosen.get("language") != "" and (guess := self._source.language):
            stated = self._source.manifest.options.languages
            codes = codes.fill_null(guess) if not stated or guess in stated else codes
        return codes if codes.null_count < len(records) else None

    def _codes(self, key: str, values: list[Any]) -> pa.Array:
        try:
            spelled = pa.array(values, pa.string()).dictionary_encode()
        except pa.ArrowException:
            spelled = pa.array(map(tables.as_text, values), pa.string()).dictionary_encode()
        codes = {spelling: language_code(spelling) for spelling in spelled.dictionary.to_pylist()}
        self.locales.update(spelling for spelling, code in codes.items() if code)
        unknown = [spelling for spelling, code in codes.items() if spelling and not code]
        if unknown and "language" in self._chosen and not self._warned:
            self._warned = True
            warn(
                f"{self._source.place}: `{key}` holds {unknown[0][:40]!r}, which is no language's code or English name."
            )
        return pa.array(codes.values(), pa.string()).take(spelled.indices)
