"""Telling an input's new rows from those that the corpus has already."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.manifests.fields import FORMER_ID
from hfspeech.plan.identity import prefixed
from hfspeech.plan.perturbing import IS_COPY
from hfspeech.plan.spool import Chunk, gather, is_kept
from hfspeech.stages.keys import CLIP, originals
from hfspeech.stages.segments import with_durations

_SAME_SECONDS = 0.05  # an MP3's header overstates its length by a little
_STORED = pa.schema(
    {**dict.fromkeys(("id", "text", "speaker"), pa.string()), "duration": pa.float64(), CLIP: pa.int64()}
)
_GIVEN = _STORED.append(pa.field(FORMER_ID, pa.string()))


@dataclass(frozen=True)
class Match:
    prefix: str | None  # that the corpus has these rows under
    rows: pa.Table
    twins: pa.Table  # for each row, the stored one that is the same; all null if there is none

    @property
    def is_stored(self) -> np.ndarray:
        return self.twins["id"].is_valid().to_numpy()


def stored_rows(chunks: list[Chunk]) -> pa.Table:
    """The chunks' rows, each with its `split`, and under the id that its manifest gave it."""
    parts = [tables.conform(chunk.load(), _STORED) for chunk in chunks]
    splits = [pa.repeat(chunk.split, len(part)) for chunk, part in zip(chunks, parts, strict=True)]
    table = pa.concat_tables([_STORED.empty_table(), *parts])
    is_copy = pc.not_equal(originals(table["id"]), table["id"])
    return tables.put(table, split=pa.chunked_array(splits, pa.string()), **{IS_COPY: is_copy})


def match(chunks: list[Chunk], stored: pa.Table, prefixes: list[str]) -> Match:
    """A row is a stored one if it has its id and its clip. Where a clip is not known, its text and length stand in."""
    rows = gather(chunks, _GIVEN)
    if stored[CLIP].null_count:
        timed = [tables.conform(_timed(chunk), _GIVEN) for chunk in chunks]
        rows = pa.concat_tables(timed)
    found = [Match(prefix, rows, stored.take(_twins(rows, stored, prefix))) for prefix in (None, *prefixes)]
    return max(found, key=lambda each: each.is_stored.sum())


def _timed(chunk: Chunk) -> pa.Table:
    table = chunk.load(with_audio=True)
    return with_durations(table) if is_kept(table).any() else table


def _twins(rows: pa.Table, stored: pa.Table, prefix: str | None) -> pa.ChunkedArray:
    found = []
    for ours in (prefixed(rows[name], prefix) for name in ("id", FORMER_ID) if rows[name].null_count < len(rows)):
        for theirs in (stored["id"], originals(stored["id"])) if pc.any(stored[IS_COPY]).as_py() else [stored["id"]]:
            by_clip, by_text = (_find(ours, rows[name], theirs, stored[name]) for name in (CLIP, "text"))
            twins = stored.take(by_text)
            gap = np.abs(tables.numbers(rows, "duration") - tables.numbers(twins, "duration"))
            is_blind = rows[CLIP].is_null().to_numpy() | twins[CLIP].is_null().to_numpy()
            differs = (gap > _SAME_SECONDS) & ~twins[IS_COPY].fill_null(False).to_numpy()
            found += [by_clip, pc.if_else(is_blind & ~differs, by_text, None)]
    return pc.coalesce(*found, pa.chunked_array([pa.nulls(len(rows), pa.int32())]))


def _find(ids: pa.ChunkedArray, values: pa.ChunkedArray, *among: pa.ChunkedArray) -> pa.ChunkedArray:
    ours, theirs = (pc.binary_join_element_wise(a, b.cast(pa.string()), "\0") for a, b in ((ids, values), among))
    return pc.index_in(ours, theirs.combine_chunks(), skip_nulls=True)
