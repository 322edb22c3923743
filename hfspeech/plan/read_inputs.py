"""Reading every input into the spool, and telling the user how it was read."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Generator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from hfspeech import tables
from hfspeech.columns import CHOSEN_CHANNEL, ROW_LANGUAGE
from hfspeech.errors import HfspeechError, ManifestError, warn
from hfspeech.manifests.discover import Named, find_inputs, recorded_roles
from hfspeech.manifests.fields import PLAIN_TEXT, canonical
from hfspeech.manifests.hub_files import Downloads
from hfspeech.manifests.reading import Reading, read_chunks
from hfspeech.manifests.rows import carried_name
from hfspeech.manifests.sources import Readable, Source
from hfspeech.plan.row_recipe import Input, RowRecipe
from hfspeech.plan.sharding import Sizer
from hfspeech.plan.spool import Chunk, losing
from hfspeech.progress import progress_bar, tell
from hfspeech.splits import Role, is_shard, learned_from, roles_of
from hfspeech.stages.batch import Batch
from hfspeech.stages.text_rules import NormalizeText, lost_tags
from hfspeech.text.automatic_rules import unspoken
from hfspeech.text.normalize import has_automatic
from hfspeech.text.vocabulary import as_transcript

_READINGS_SHOWN, _TAGS_SHOWN = 6, 20

SOURCE_TEXT = "@source_text"  # before any rule; only where there are corrections to compare with it
LISTED_FIELDS = ("phones", "tones")  # of any manifest: a list, or symbols between spaces
TIMES = {"phone_ends", "durations"}
_ALIGNMENT = ("phones", "tones", *TIMES, "marks_long_pauses", "alignment_error")


@dataclass
class Spool:
    chunks: list[Chunk] = field(default_factory=list)
    schema: pa.Schema = field(default_factory=lambda: pa.schema([]))
    sizer: Sizer = field(default_factory=Sizer)
    files: list[Path] = field(default_factory=list)  # the manifests
    repeats: list[Chunk] = field(default_factory=list)  # rows that the corpus has, each under its id there
    recorded_roles: dict[str, Role] = field(default_factory=dict)  # of the splits of inputs that are corpora
    filled: set[str] = field(default_factory=set)  # the columns of phones and times that hold anything
    lost_tags: Counter[str] = field(default_factory=Counter)  # that the text rules took out
    readings: dict[int, list[Reading]] = field(default_factory=lambda: defaultdict(list))  # by the input's position

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(chunk.split for chunk in self.chunks))

    @property
    def inputs(self) -> list[int]:
        """The positions of those that have rows."""
        return list(dict.fromkeys(chunk.input for chunk in self.chunks))

    def chunks_of(self, position: int) -> list[Chunk]:
        return [chunk for chunk in self.chunks if chunk.input == position]

    def add(self, table: pa.Table, chunk: Chunk) -> None:
        table = self.sizer.stamp(table)
        self.schema = tables.merge_schemas(self.schema, table.schema)
        self.filled |= filled_columns(table)
        chunk.save(table)
        self.chunks.append(chunk)


def carried_fields(recipe: RowRecipe) -> dict[str, str]:
    """The manifest's other fields that the run needs, as they are spelled, by their canonical names."""
    conditions = [*recipe.where, *(condition for entry in recipe.inputs for condition in entry.where)]
    names = [*(condition.field for condition in conditions), *recipe.other_fields, *recipe.keep_columns]
    return {canonical(name): name for name in names}


def read_inputs(recipe: RowRecipe, folder: Path, download_to: Path | None = None) -> Spool:
    """Into `folder`. The Hub's files are kept in `download_to`, but a trial reads only their beginnings."""
    spool, downloads = Spool(), Downloads(download_to)
    if not recipe.inputs:
        return spool
    named = [Named(entry.split, entry.source, replace(entry.reading, downloads=downloads)) for entry in recipe.inputs]
    splits, spool.recorded_roles = find_inputs(named), recorded_roles(named)
    if recipe.limit is None:
        sources = [source for by_input in splits.values() for each in by_input.values() for source in each]
        _reserve(downloads, [source for source in sources if isinstance(source, Source)], recipe, folder)
    with progress_bar("Reading", None) as advance:
        for split, by_input in splits.items():
            rows = 0
            with contextlib.closing(_read_split(recipe, _joining_shards(by_input, recipe), spool)) as chunks:
                for position, table in chunks:
                    table = table if recipe.limit is None else table[: recipe.limit - rows]
                    spool.add(table, Chunk(split, position, folder / f"spool-{len(spool.chunks)}"))
                    advance(len(table))
                    if (rows := rows + len(table)) == recipe.limit:
                        break
            if not rows and split == learned_from(roles_of(splits))[0]:
                raise HfspeechError(f"The manifest of the training split {split!r} holds no rows.")
            if not rows:
                warn(f"The split {split!r} is empty, and is left out.")
    _show([reading for readings in spool.readings.values() for reading in readings])
    if tags := spool.lost_tags:  # which only a listener can be sure of
        listed = ", ".join(f"{tag[:40]} ({count:,})" for tag, count in tags.most_common(_TAGS_SHOWN))
        tell(f"Took out as not spoken: {listed}{', and more' * (len(tags) > _TAGS_SHOWN)}.")
    return spool


def read_to_correct(recipe: RowRecipe, folder: Path, download_to: Path | None = None) -> Spool:
    """Corrections may give audio its first text."""
    try:
        return read_inputs(recipe, folder, download_to)
    except ManifestError as refusal:
        # Only now, since a folder is searched otherwise when it need hold no text, and might give other ids.
        try:
            spool = read_inputs(with_reading(recipe, needs_text=False), folder, download_to)
        except HfspeechError:
            raise refusal from None
        warn(f"The rows are read without their text. {refusal}")
        return spool


def with_reading(recipe: RowRecipe, **options: Any) -> RowRecipe:
    inputs = [replace(entry, reading=replace(entry.reading, **options)) for entry in recipe.inputs]
    return replace(recipe, inputs=inputs)


def _reserve(downloads: Downloads, sources: list[Source], recipe: RowRecipe, folder: Path) -> None:
    kept = [file for source in sources if source.keeps_hub_files for file in source.hub_files()]
    streamed = [file for source in sources if not source.keeps_hub_files for file in source.hub_files()]
    # The shards hold a row's audio once for each speed, unless the row is left out.
    downloads.reserve(kept, streamed, folder, 1 if recipe.selects else len(recipe.speeds) or 1)


def _joining_shards(by_input: dict[int, list[Readable]], recipe: RowRecipe) -> dict[int, list[Readable]]:
    """The numbered files of one folder, as a shell lists them for `*.parquet`, are one input."""
    joined: dict[int, list[Readable]] = defaultdict(list)
    first_of_folder: dict[Path, int] = {}
    for position, sources in by_input.items():
        path = sources[0]
        if not recipe.names_corpus and isinstance(path, Path) and (is_shard(path.name) or path.suffix == ".tar"):
            position = first_of_folder.setdefault(path.parent, position)
        joined[position] += sources
    return joined


def _read_split(
    recipe: RowRecipe, by_input: dict[int, list[Readable]], spool: Spool
) -> Generator[tuple[int, pa.Table], None, None]:
    carry = carried_fields(recipe).values()
    for position, sources in by_input.items():
        entry, on_reading = recipe.inputs[position], spool.readings[position].append
        spool.files += [source if isinstance(source, Path) else source.manifest.path for source in sources]
        for table, faults in read_chunks(sources, entry.reading, carry=carry, unique=True, on_reading=on_reading):
            _refuse_corpus_without_audio(spool.readings[position])
            table = _with_language(table, entry, recipe.language)
            if entry.channel is not None:
                table = tables.put(table, **{CHOSEN_CHANNEL: pa.repeat(entry.channel, len(table))})
            if entry.reading.aligned:
                table = with_listed_phones(table)
            table = (
                tables.put(table, **{SOURCE_TEXT: table["text"]})
                if recipe.corrects
                else tables.without(table, PLAIN_TEXT)
            )
            if recipe.text_rules:
                written, table = table["text"], NormalizeText(recipe.text_rules)(Batch(table)).table
                spool.lost_tags.update(
                    lost_tags(written, table["text"]) if has_automatic(recipe.text_rules, unspoken) else ()
                )
            yield position, losing(table, faults)


def _refuse_corpus_without_audio(readings: list[Reading]) -> None:
    fields, taken = (set(readings[-1].fields), readings[-1].taken) if readings else (set(), {})
    is_corpus = fields >= {"id", "speaker", "duration", "length"} and fields & {"input_features", "audio_codes"}
    if is_corpus and not {"audio", "audio_path", "features_path"} & {*fields, *taken}:
        raise HfspeechError(
            f"{readings[-1].name} is of a finished corpus that holds no audio, so it cannot be an input. Give the "
            "manifests that it was built from. A corpus that others are to review or correct needs --keep-audio."
        )


def _with_language(table: pa.Table, entry: Input, default: str | None) -> pa.Table:
    stated = table[ROW_LANGUAGE] if ROW_LANGUAGE in table.column_names else pa.nulls(len(table), pa.string())
    default = entry.language or default
    return tables.put(table, **{ROW_LANGUAGE: stated.fill_null(default) if default else stated})


def _show(readings: list[Reading]) -> None:
    """One manifest for each way of reading, so that a wrong guess shows before the work begins."""
    distinct = {(reading.format, *reading.taken.items()): reading for reading in reversed(readings)}
    for reading in [reading for reading in readings if reading in distinct.values()][:_READINGS_SHOWN]:
        taken = ", ".join(f"{column} from {name!r}" for column, name in reading.taken.items() if column != name)
        tell(f"Read {reading.name} as {reading.format}" + (f", taking {taken}." if taken else "."))
        if reading.first_row:
            tell("  First row: " + ", ".join(f"{name}={value!r:.120}" for name, value in reading.first_row.items()))


def with_listed_phones(table: pa.Table) -> pa.Table:
    """Rows that got no phones from a TextGrid take the manifest's, and their text too if they have none."""
    if carried_name("phones") not in table.column_names:
        return table
    was_aligned = [phones is not None for phones in tables.values(table, "phones")]
    for name in LISTED_FIELDS:
        rows = zip(was_aligned, tables.values(table, name), tables.values(table, carried_name(name)), strict=True)
        symbols = [own if aligned else _symbols(listed) for aligned, own, listed in rows]
        if any(symbols):
            table = tables.put(table, **{name: pa.array(symbols, pa.list_(pa.string()))})
    rows = zip(table["text"].to_pylist(), tables.values(table, "phones"), tables.values(table, "tones"), strict=True)
    return tables.put(
        table, text=pa.array([text or as_transcript(phones or [], tones) for text, phones, tones in rows])
    )


def filled_columns(table: pa.Table) -> set[str]:
    """Which of the columns of phones and times hold anything."""
    names = {"phones", "tones", *TIMES}.intersection(table.column_names)
    return {name for name in names if table[name].null_count < len(table)}


def without_alignments(schema: pa.Schema, filled: set[str]) -> pa.Schema:
    """Drop what the search for TextGrids left behind, when it found none."""
    return pa.schema([field for field in schema if field.name in filled or field.name not in _ALIGNMENT])


def _symbols(listed: object) -> list[str] | None:
    if listed is None:
        return None
    return [str(symbol) for symbol in listed] if isinstance(listed, list) else str(listed).split()
