"""Keeping the rows and the speakers of several inputs apart, by putting those that clash under their input's name."""

import filecmp
import os
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.audio import locations
from hfspeech.columns import ROW_CORPUS
from hfspeech.errors import RowError, warn
from hfspeech.files import expanded
from hfspeech.hub import Address, is_dataset
from hfspeech.manifests.fields import FORMER_ID
from hfspeech.plan.read_inputs import Spool
from hfspeech.plan.row_recipe import Input, RowRecipe
from hfspeech.plan.spool import Chunk, gather, is_kept, losing_where, rewrite
from hfspeech.splits import Role, begins_as_split, without_split_words
from hfspeech.stages.segments import key_of
from hfspeech.stored.corpus import InputRecord

PERSON = "@person"  # the speaker as the manifest names it, where only a clash of ids has put it under a prefix

_NAMELESS = "dataset"
_SAYS_NOTHING = re.compile(r"data|manifests?|metadata|cuts|validated|wav|text|default|")
_COUNTER = re.compile(r"(?:SPEAKER_)?(\d{1,6})(?:\.0)?")
_REPEATED = RowError("duplicate_id", "an earlier row of this split has the same id")


class Naming(NamedTuple):
    prefix: str | None = None
    speaker_prefix: str | None = None


def name_of(entry: Input) -> str:
    return entry.name or source_name(entry.source)


def source_name(source: Any) -> str:
    """The last part of the path that says something: `ami/data/train` is `ami`."""
    if not isinstance(source, str | os.PathLike):
        return _NAMELESS
    if is_dataset(source):
        return Address.parse(os.fspath(source)).name
    path = expanded(source).resolve()
    top = Path.home() if path.is_relative_to(Path.home()) else path.anchor  # a home's name is the user's
    parts = list(path.relative_to(top).parts)
    if parts and not path.is_dir():
        parts[-1] = parts[-1].partition(".")[0]
    telling = [part for part in parts if not (_SAYS_NOTHING.fullmatch(part.lower()) or begins_as_split(part))]
    return telling[-1] if telling else _NAMELESS


def keep_apart(
    spool: Spool,
    recipe: RowRecipe,
    roles: dict[str, Role],
    settled: dict[int, Naming],
    earlier: list[InputRecord],
    speakers: set[str],
) -> dict[int, InputRecord]:
    """Make each split's ids distinct, and name each row's input if asked. Returns a record of each input.

    `settled` is what some inputs must be put under, by their position. `earlier` and `speakers` are the corpus's own.
    """
    names = {position: name_of(recipe.inputs[position]) for position in spool.inputs}
    prefixes = {at: prefix for at, prefix in _prefixes(spool, recipe, names, settled).items() if at not in settled}
    if prefixes:
        listed = ", ".join(f"{prefix}/" for prefix in dict.fromkeys(prefixes.values()))
        warn(f"Some ids clash on different audio, so they are put under their input's name: {listed}.")
    clashing = {names[at] for at in prefixes}
    records: dict[int, InputRecord] = {}
    namings: dict[int, Naming] = {}
    for position, name in names.items():
        entry, chunks = recipe.inputs[position], spool.chunks_of(position)
        prefix, settled_speakers = settled.get(position, Naming(prefixes.get(position)))
        record = InputRecord(name=entry.name, prefix=prefix, name_key=key_of(name))
        own = _counted_speakers(chunks)
        if own:
            record["numbering"] = _numbering(entry, name)
        if own and not prefix and position not in settled:
            trains = any(roles[chunk.split] is Role.TRAINING for chunk in chunks)
            speaker_prefix = _speaker_prefix(record, name, own, [*earlier, *records.values()], speakers, trains=trains)
        elif prefix and not own and _keeps_speakers(record, name, clashing, earlier):
            speaker_prefix = None
        else:
            speaker_prefix = settled_speakers or prefix
        if speaker_prefix != prefix:
            record["speaker_prefix"] = speaker_prefix or ""
        speakers = speakers | {f"{speaker_prefix}/{each}" if speaker_prefix else each for each in own}
        if prefix or speaker_prefix or recipe.names_corpus:
            corpus = (prefix or name) if recipe.names_corpus else None
            rewrite(chunks, _naming(prefix, speaker_prefix, corpus, may_be_known=not own and not entry.name))
        records[position], namings[position] = record, Naming(prefix, speaker_prefix)
    spool.chunks = [replace(chunk, **namings[chunk.input]._asdict()) for chunk in spool.chunks]
    if recipe.names_corpus:
        spool.schema = spool.schema.append(pa.field(ROW_CORPUS, pa.string()))
    for chunks in _splits_of_several_inputs(spool):
        _lose_repeats(chunks)
    return records


def _keeps_speakers(record: InputRecord, name: str, clashing: set[str], earlier: list[InputRecord]) -> bool:
    """Inputs of one name, such as each week's calls.csv, may number their files anew and still have the same people."""
    if same := [other for other in earlier if other["prefix"] == record["prefix"]]:
        return same[0].get("speaker_prefix") == ""
    namesakes = [other for other in earlier if other.get("name_key") == record["name_key"]]
    has_bare_speakers = any(not other.get("speaker_prefix", other["prefix"]) for other in namesakes)
    return name != _NAMELESS and (has_bare_speakers or clashing == {name})


def _counted_speakers(chunks: list[Chunk]) -> set[str]:
    """The speakers, if they are only numbered from 0 or 1, as a diariser or a table of one's own would have them."""
    names = gather(chunks, pa.schema({"speaker": pa.string()}))["speaker"].drop_null().unique().to_pylist()
    numbers = [int(found[1]) for name in names if (found := _COUNTER.fullmatch(name))]
    return set(names) if numbers and len(numbers) == len(names) and min(numbers) <= 1 else set()


def _numbering(entry: Input, name: str) -> list[int]:
    is_local = isinstance(entry.source, str | os.PathLike) and not os.fspath(entry.source).startswith("hf://")
    folder = expanded(entry.source).resolve().parent.name if is_local and not entry.name else name
    return [0 if name == _NAMELESS else key_of(without_split_words(name)), key_of(folder)]


def _speaker_prefix(
    record: InputRecord, name: str, own: set[str], earlier: list[InputRecord], speakers: set[str], *, trains: bool
) -> str | None:
    """Inputs of one name count the same people, and so does a test set that lies beside another input."""
    numbered = [other for other in earlier if "numbering" in other]
    for part in (0,) if trains else (0, 1):
        for other in numbered:
            if other["numbering"][part] == record["numbering"][part] != 0:
                return other.get("speaker_prefix") or other["prefix"]
    if not own & speakers:
        return None
    used = {other.get("speaker_prefix") or other["prefix"] for other in earlier}
    prefix = next(each for each in (name, *(f"{name}-{at + 2}" for at in range(len(used)))) if each not in used)
    warn(
        f"Several inputs number their speakers alike, so {min(own & speakers)!r} and the others of {name!r} are taken "
        f"for other people, under {prefix}/. If they are the same, give the inputs one `name` in a recipe."
    )
    return prefix


def _prefixes(spool: Spool, recipe: RowRecipe, names: dict[int, str], settled: dict[int, Naming]) -> dict[int, str]:
    """For each input whose ids clash with another's, the name to put them under."""
    clashing: set[str] = set()
    numbered: set[str] = set()
    for first, second in (pair for chunks in _splits_of_several_inputs(spool) for pair in _clashes(chunks)):
        if settled.get(first, Naming()).prefix != settled.get(second, Naming()).prefix:
            continue
        if names[first] != names[second]:
            clashing |= {names[first], names[second]}
        elif not recipe.inputs[first].name:  # two that the user gave one name are one corpus
            clashing.add(names[first])
            numbered.add(names[first])
    # A corpus's other splits follow, so that its speakers are the same in all of them.
    prefixes: dict[int, str] = {}
    for split in spool.splits:
        seen: Counter[str] = Counter()
        for position in dict.fromkeys(chunk.input for chunk in spool.chunks if chunk.split == split):
            name = names[position]
            seen[name] += 1
            if name in clashing:
                prefixes.setdefault(position, f"{name}-{seen[name]}" if name in numbered and seen[name] > 1 else name)
    return prefixes


def _splits_of_several_inputs(spool: Spool) -> list[list[Chunk]]:
    by_split = ([chunk for chunk in spool.chunks if chunk.split == split] for split in spool.splits)
    return [chunks for chunks in by_split if len({chunk.input for chunk in chunks}) > 1]


def _first_holders(chunks: list[Chunk]) -> tuple[np.ndarray, np.ndarray]:
    """For the chunks' rows, end to end: where each chunk starts, and the first kept row with each row's id."""
    columns = [pc.if_else(is_kept(table), table["id"], None) for table in map(Chunk.load, chunks)]
    ids = pa.chunked_array([part for column in columns for part in column.chunks], pa.string())
    firsts = pc.index_in(ids, ids.combine_chunks(), skip_nulls=True).fill_null(-1).to_numpy()
    return np.cumsum([0, *map(len, columns)]), np.where(firsts < 0, np.arange(len(ids)), firsts)


def _clashes(chunks: list[Chunk]) -> set[tuple[int, int]]:
    """The pairs of inputs that use one id for different audio."""
    starts, firsts = _first_holders(chunks)
    pairs = set()
    for chunk, start, stop in zip(chunks, starts, starts[1:], strict=False):
        rows = np.flatnonzero(firsts[start:stop] != np.arange(start, stop))
        twins = firsts[start + rows]
        owners = np.searchsorted(starts, twins, side="right") - 1
        for owner in np.unique(owners).tolist():
            if (pair := (chunks[owner].input, chunk.input)) not in pairs:
                ours = chunk.load(with_audio=True).take(rows[owners == owner])
                theirs = chunks[owner].load(with_audio=True).take(twins[owners == owner] - starts[owner])
                if not all(map(_is_same_audio, ours.to_pylist(), theirs.to_pylist())):
                    pairs.add(pair)
    return pairs


def _is_same_audio(first: dict[str, Any], second: dict[str, Any]) -> bool:
    if any(first.get(name) != second.get(name) for name in ("offset", "channel", "start_sample", "audio", "@size")):
        return False
    ours, theirs = (row["audio_path"] or row.get("features_path") or "" for row in (first, second))
    if ours == theirs or not first["@size"]:
        return True
    is_plain = ours == locations.file_of(ours) and theirs == locations.file_of(theirs)
    return is_plain and filecmp.cmp(ours, theirs, shallow=False)  # a copy of the corpus in another place


def _naming(
    prefix: str | None, speaker_prefix: str | None, corpus: str | None, *, may_be_known: bool
) -> Callable[[pa.Table], pa.Table]:
    def name(table: pa.Table) -> pa.Table:
        named = {
            column: prefixed(table[column], prefix) for column in ("id", FORMER_ID) if column in table.column_names
        }
        named["speaker"] = prefixed(table["speaker"], speaker_prefix)
        if speaker_prefix and may_be_known:
            named[PERSON] = table["speaker"]
        if corpus:
            named[ROW_CORPUS] = pa.repeat(corpus, len(table))
        return tables.put(table, **named)

    return name


def _lose_repeats(chunks: list[Chunk]) -> None:
    starts, firsts = _first_holders(chunks)
    repeats = iter(np.split(firsts != np.arange(len(firsts)), starts[1:-1]))
    rewrite(chunks, lambda table: losing_where(table, next(repeats), _REPEATED))


def prefixed(names: pa.ChunkedArray, prefix: str | None) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(prefix, names, "/") if prefix else names
