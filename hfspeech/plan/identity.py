"""Keeping the rows of several inputs apart. Where ids clash on different audio, each goes under its input's name."""

import filecmp
import os
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.audio import locations
from hfspeech.columns import ROW_CORPUS
from hfspeech.errors import RowError, warn
from hfspeech.files import expanded
from hfspeech.manifests.split_names import begins_as_split
from hfspeech.plan.reading import Spool
from hfspeech.plan.rows import Input, InputRecord, RowRecipe
from hfspeech.plan.spool import Chunk, is_sound, losing_where, rewrite

_SAYS_NOTHING = re.compile(r"data|manifests?|metadata|cuts|validated|wav|text|default|")
_REPEATED = RowError("duplicate_id", "an earlier row of this split has the same id")


def name_of(entry: Input) -> str:
    """The given name, or else the last part of the path that says something: `ami/data/train` is `ami`."""
    if entry.name or not isinstance(entry.source, str | os.PathLike):
        return entry.name or "dataset"
    address = os.fspath(entry.source).partition("@")[0]
    if address.startswith("hf://datasets/"):
        return "-".join(address.strip("/").split("/")[4:])
    path = expanded(entry.source).resolve()
    parts = [*path.parent.parts[1:], path.name if path.is_dir() else path.name.partition(".")[0]]
    telling = [part for part in parts if not (_SAYS_NOTHING.fullmatch(part.lower()) or begins_as_split(part))]
    return telling[-1] if telling else "dataset"


def keep_apart(spool: Spool, recipe: RowRecipe, settled: dict[int, str]) -> list[InputRecord]:
    """Make each split's ids distinct, and name each row's input if asked. Returns a record of each input.

    `settled` are the prefixes that some inputs must have, by their position.
    """
    names = {position: name_of(recipe.inputs[position]) for position in spool.inputs}
    prefixes = _prefixes(spool, recipe, names)
    if prefixes:
        listed = ", ".join(f"{prefix}/" for prefix in dict.fromkeys(prefixes.values()))
        warn(f"Some ids clash on different audio, so ids and speakers are put under their input's name: {listed}.")
    prefixes |= settled
    for position in names:
        if position in prefixes or recipe.names_corpus:
            corpus = prefixes.get(position, names[position]) if recipe.names_corpus else None
            rewrite(spool.chunks_of(position), _naming(prefixes.get(position), corpus))
    if recipe.names_corpus:
        spool.schema = spool.schema.append(pa.field(ROW_CORPUS, pa.string()))
    for chunks in _splits_of_several_inputs(spool):
        _lose_repeats(chunks)
    return [
        {"name": recipe.inputs[at].name, "prefix": prefixes.get(at), "hash": spool.hashes[at].hexdigest()}
        for at in names
    ]


def _prefixes(spool: Spool, recipe: RowRecipe, names: dict[int, str]) -> dict[int, str]:
    """For each input whose ids clash with another's, the name to put them under."""
    clashing: set[str] = set()
    numbered: set[str] = set()
    for first, second in (pair for chunks in _splits_of_several_inputs(spool) for pair in _clashes(chunks)):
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
    """For the chunks' rows, end to end: where each chunk starts, and the first sound row with each row's id."""
    columns = [pc.if_else(is_sound(table), table["id"], None) for table in map(Chunk.load, chunks)]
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


def _naming(prefix: str | None, corpus: str | None) -> Callable[[pa.Table], pa.Table]:
    def name(table: pa.Table) -> pa.Table:
        for column in ("id", "speaker") if prefix else ():
            table = tables.put(table, **{column: pc.binary_join_element_wise(prefix, table[column], "/")})
        return tables.put(table, **{ROW_CORPUS: pa.repeat(corpus, len(table))}) if corpus else table

    return name


def _lose_repeats(chunks: list[Chunk]) -> None:
    starts, firsts = _first_holders(chunks)
    repeats = iter(np.split(firsts != np.arange(len(firsts)), starts[1:-1]))
    rewrite(chunks, lambda table: losing_where(table, next(repeats), _REPEATED))
