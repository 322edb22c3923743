"""Manifests of every format as tables of the same rows, with a word on how each was read."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile

import pyarrow as pa

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.columns import ROW_LANGUAGE
from hfspeech.errors import HfspeechError, warn
from hfspeech.files import PathLike, expanded
from hfspeech.manifests import embedded, fields, ids, registry
from hfspeech.manifests.companions import AlignmentFinder
from hfspeech.manifests.manifest import ReadOptions
from hfspeech.manifests.rows import FieldChoices, RowBuilder, RowsAndFaults
from hfspeech.manifests.sources import Readable, Source, open_source

_NUMBERS = re.compile(r"[-+]?\d[\d\s.,:e+-]*")
_FILE_SUFFIXES = (*AUDIO_SUFFIXES, ".txt", ".lab", ".npy", ".json", ".textgrid")
_PATH = re.compile(r"(?:[A-Za-z]:|[.~]*)[/\\]\S+|[^\s/\\]+(?:[/\\][^\s/\\]+){2,}")
_FROM_EACH_CHUNK, _MOST_KEPT = 64, 4096
_FEWEST_FOR_ONE_WORD = 10  # a few rows may well say the same word

_WITHOUT_AN_ID_OF_THEIR_OWN = ("table", "parquet", "dataset", "nemo", "common-voice")
_SOURCES_GLANCED_AT = 8


@dataclass(frozen=True)
class Reading:
    """How one manifest was understood."""

    name: str  # without its folders
    format: str
    taken: Mapping[str, str]  # for each column that was filled, the manifest's name for the field that filled it
    fields: tuple[str, ...]  # all those in its first rows
    first_row: Mapping[str, object] | None  # the first sound one: its id, audio as written, times, speaker, text


class TranscriptSample:
    """Some of a manifest's transcripts, from all over it."""

    def __init__(self) -> None:
        self._texts: list[str] = []

    def add(self, texts: pa.ChunkedArray) -> None:
        if len(self._texts) < _MOST_KEPT:
            spread = texts.take(list(range(0, len(texts), 1 + len(texts) // _FROM_EACH_CHUNK)))
            self._texts += [text.strip()[:200] for text in spread.to_pylist() if text.strip()]

    def doubt(self) -> str | None:
        """What most of them are, if that is not speech."""
        texts = self._texts
        numbers = [text for text in texts if _NUMBERS.fullmatch(text)]
        files = [text for text in texts if text.lower().endswith(_FILE_SUFFIXES) or _PATH.fullmatch(text)]
        for kind, found in (("bare numbers", numbers), ("paths", files)):
            if 2 * len(found) > len(texts):
                return f"{kind}, such as {found[0][:60]!r}"
        symbols = Counter(text.split()[0] for text in texts if len(set(text.split())) == 1)
        for symbol, count in symbols.most_common(1):
            is_word = any(map(str.isalnum, symbol))
            if count >= max(_FEWEST_FOR_ONE_WORD, 0.9 * len(texts)) or (not is_word and 2 * count > len(texts)):
                return f"the one symbol {symbol[:60]!r}"
        return None


def read_options(
    format: str | None,
    audio_root: PathLike | None,
    columns: Mapping[str, str] | Iterable[str] | None,
    alignments: PathLike | None,
    aligned: bool = False,
    *,
    needs_text: bool = True,
) -> ReadOptions:
    if format:
        registry.by_name(format)
    root, grids = (None if path is None else expanded(path).absolute() for path in (audio_root, alignments))
    for flag, folder in (("--audio-root", root), ("--alignments", grids)):
        if folder is not None and not folder.is_dir():
            raise HfspeechError(f"{flag} {folder} is not a folder. Check the path.")
    return ReadOptions(format, root, fields.parse_columns(columns), grids, aligned, needs_text)


def read_chunks(
    sources: Iterable[Readable],
    options: ReadOptions,
    *,
    carry: Collection[str] | None = None,
    unique: bool = False,
    on_reading: Callable[[Reading], None] | None = None,
) -> Iterator[RowsAndFaults]:
    """One split's rows, in order, from the sources that `find_splits` gave for it.

    `carry` names the other fields to keep (None: all). With `unique`, a repeated id is a fault. `on_reading` is told
    once of each source, before its first sound row. Columns whose names start with `@` are working columns.
    """
    pending = [open_source(source, options) for source in sources]
    no_keys = _fields_that_are_no_keys(pending[:_SOURCES_GLANCED_AT], options)
    split_ids, finder, has_doubted = ids.Ids(unique), AlignmentFinder(options.alignments), False
    while pending:
        source, sample, untold = pending.pop(0), TranscriptSample(), on_reading
        builder = RowBuilder(source, split_ids, carry, no_keys if _may_guess_id(source) else ())
        try:
            for table, faults in builder.chunks():
                if options.alignments or options.aligned:
                    table = finder.attach(table)
                if untold and len(faults) < len(table):
                    first = next(row for row in range(len(table)) if row not in faults)
                    untold(_reading(source, builder.choices, table.slice(first, 1)))
                    untold = None
                sample.add(table["text"])
                yield table, faults
        except GeneratorExit:  # the caller has read enough, and will use what it read
            has_doubted = has_doubted or _warn_of_doubt(source, sample)
            raise
        if untold:
            untold(_reading(source, builder.choices, None))
        has_doubted = has_doubted or _warn_of_doubt(source, sample)


def _may_guess_id(source: Source) -> bool:
    return source.format in _WITHOUT_AN_ID_OF_THEIR_OWN and "id" not in source.manifest.options.columns


def _fields_that_are_no_keys(sources: list[Source], options: ReadOptions) -> list[str]:
    """The fields that would be taken for the id, up to the first whose values bear that out."""
    records: list[embedded.Fields] = []
    candidates: list[str] = []
    for source in filter(_may_guess_id, sources):
        names = source.field_names()
        if (keys := fields.keys_for("id", names, {})) and not embedded.is_ours(names):
            records += source.glance(ids.evidence_fields(names, options.columns))
            candidates = candidates or keys
    return list(takewhile(lambda key: ids.is_no_key(key, records, options.columns), candidates))


def _reading(source: Source, choices: FieldChoices, row: pa.Table | None) -> Reading:
    labels = source.field_labels()
    taken = {column: labels.get(key, key.removeprefix("@")) for column, key in choices.taken.items()}
    shown = None
    if row is not None:
        values = row.to_pylist()[0]
        audio = values[fields.WRITTEN_PATH] or (values.get("audio") or {}).get("path")
        values |= {"audio": audio, "language": values.get(ROW_LANGUAGE)}
        names = ("id", "audio", "offset", "duration", "channel", "speaker", "language", "text")
        shown = {name: values[name] for name in names if values[name] is not None}
    return Reading(source.name, source.format, taken, tuple(choices.field_names), shown)


def _warn_of_doubt(source: Source, sample: TranscriptSample) -> bool:
    if doubt := sample.doubt():
        advice = source.manifest.options.advice
        remedy = advice("name the right field with --column text=NAME", "rename the right field `text`")
        warn(
            f"Most transcripts in {source.name} are {doubt}. If that is not what is said, {remedy}, or give the file "
            "a header line."
        )
    return bool(doubt)
