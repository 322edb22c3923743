"""The rows between reading and sharding: on disk, in the chunks in which they were read."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.errors import RowError

# A row that is lost stays where it is, with these set, so that rejects keep the manifest's order.
REASON, DETAIL = "@reason", "@detail"
STORED = -1  # stands for the input of rows that the corpus has already


@dataclass(frozen=True)
class Chunk:
    split: str
    input: int  # its position in the recipe, or STORED
    path: Path
    prefix: str | None = None  # that its ids are under

    @property
    def _audio_path(self) -> Path:
        return self.path.with_suffix(".audio")

    def save(self, table: pa.Table) -> None:
        """Embedded audio gets a file of its own, so that choosing rows need not read it."""
        if "audio" in table.column_names:
            tables.save(self._audio_path, table.select(["audio"]))
            table = tables.put(table, audio=pa.nulls(len(table), table["audio"].type))
        tables.save(self.path, table)

    def load(self, *, with_audio: bool = False) -> pa.Table:
        table = tables.load(self.path)
        if with_audio and "audio" in table.column_names:
            return tables.put(table, audio=tables.load(self._audio_path)["audio"])
        return table

    def delete(self) -> None:
        self.path.unlink()
        self._audio_path.unlink(missing_ok=True)


def rewrite(chunks: Iterable[Chunk], change: Callable[[pa.Table], pa.Table]) -> None:
    for chunk in chunks:
        tables.save(chunk.path, change(chunk.load()))


def gather(chunks: Iterable[Chunk], schema: pa.Schema) -> pa.Table:
    """A few columns of all these chunks' rows. Those that a chunk lacks are null."""
    return pa.concat_tables([schema.empty_table(), *(tables.conform(chunk.load(), schema) for chunk in chunks)])


def rewrite_with(
    chunks: Iterable[Chunk], values: np.ndarray, change: Callable[..., pa.Table], *, cuts_audio: bool = False
) -> None:
    """`values` has one for each gathered row, and `change` gets each chunk's table with its own.

    With `cuts_audio`, it may take rows out.
    """
    start = 0
    for chunk in chunks:
        table = chunk.load(with_audio=cuts_audio)
        changed, start = change(table, values[start : start + len(table)]), start + len(table)
        if cuts_audio:
            chunk.save(changed)
        else:
            tables.save(chunk.path, changed)


def is_kept(table: pa.Table) -> np.ndarray:
    return table[REASON].is_null().to_numpy()


def losing(table: pa.Table, faults: Mapping[int, RowError]) -> pa.Table:
    """Mark the rows at these positions as lost. One that is lost already keeps its first reason."""
    columns = {}
    for name, part in ((REASON, "reason"), (DETAIL, "detail")):
        columns[name] = table[name] if name in table.column_names else pa.nulls(len(table), pa.string())
        if faults:
            said = pa.array([getattr(faults.get(row), part, None) for row in range(len(table))], pa.string())
            columns[name] = pc.coalesce(columns[name], said)
    return tables.put(table, **columns)


def losing_where(table: pa.Table, mask: np.ndarray, fault: RowError) -> pa.Table:
    return losing(table, dict.fromkeys(np.flatnonzero(mask).tolist(), fault))
