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


@dataclass(frozen=True)
class Chunk:
    split: str
    input: int  # its position in the recipe
    path: Path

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


def is_sound(table: pa.Table) -> np.ndarray:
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
