"""Telling new rows from those that the corpus has already."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.errors import RowError, warn
from hfspeech.plan.identity import name_of
from hfspeech.plan.reading import Spool
from hfspeech.plan.rows import Existing, RowRecipe
from hfspeech.plan.spool import losing_where, rewrite
from hfspeech.stages.segments import with_durations

_IN_CORPUS = RowError(
    "duplicate_id",
    "the corpus has this id already; if these are other recordings, give the input a `name` of its own in a recipe",
)
_SAME_SECONDS = 0.05  # an MP3's header overstates its length by a little


def set_known_inputs_aside(spool: Spool, recipe: RowRecipe, existing: Existing) -> None:
    """Take the inputs that the corpus has taken already out of the spool.

    One that lost rows as `duplicate_id`, and comes back with a new name, keeps those rows alone.
    """
    repeated = pa.array(existing.repeated_ids, pa.string())
    for position in spool.inputs:
        names = [record["name"] for record in existing.inputs if record["hash"] == spool.hashes[position].hexdigest()]
        if not names:
            continue
        name, chunks = recipe.inputs[position].name, spool.chunks_of(position)
        if name is not None and name not in names and pc.any(pc.is_in(_ids(spool, position), repeated)).as_py():
            rewrite(chunks, lambda table: losing_where(table, ~pc.is_in(table["id"], repeated).to_numpy(), _IN_CORPUS))
        else:
            spool.chunks = [chunk for chunk in spool.chunks if chunk.input != position]


def prefixes_beside(existing: Existing, spool: Spool, recipe: RowRecipe) -> dict[int, str]:
    """The inputs that go under their name: those that did before, and newly named ones whose ids the corpus has."""
    prefixes = {}
    for position in spool.inputs:
        entry = recipe.inputs[position]
        name = name_of(entry)
        if any(record["prefix"] == name for record in existing.inputs):
            prefixes[position] = name
        elif entry.name and all(record["name"] != name for record in existing.inputs):
            clashes = pc.is_in(_ids(spool, position), existing.rows["id"].combine_chunks(), skip_nulls=True)
            if count := pc.sum(clashes).as_py():
                warn(f"The corpus has {count:,} of the ids of {name!r}. Its rows are taken as new, under {name}/.")
                prefixes[position] = name
    return prefixes


def lose_rows_of(existing: Existing, spool: Spool) -> bool:
    """Lose the rows whose id the corpus has, in any split.

    Returns whether they seem to be the corpus's own rows, by their text and length. That is asked only of a corpus
    from before inputs were recorded.
    """
    agreeing: set[bool] = set()
    for chunk in spool.chunks:
        table = chunk.load()
        twins = pc.index_in(table["id"], existing.rows["id"].combine_chunks(), skip_nulls=True)
        is_there = twins.is_valid().to_numpy()
        if not existing.knows_its_inputs and is_there.any() and False not in agreeing:
            new = with_durations(chunk.load(with_audio=True).filter(is_there))
            old = existing.rows.take(twins.drop_null())
            differs = np.abs(tables.numbers(new, "duration") - tables.numbers(old, "duration")) > _SAME_SECONDS
            agreeing.add(new["text"].equals(old["text"].fill_null("")) and not differs.any())
        tables.save(chunk.path, losing_where(table, is_there, _IN_CORPUS))
    return agreeing == {True}


def _ids(spool: Spool, position: int) -> pa.ChunkedArray:
    return pa.concat_tables(chunk.load().select(["id"]) for chunk in spool.chunks_of(position))["id"]
