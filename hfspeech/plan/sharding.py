"""Cutting a split's rows into shards, and those into batches."""

import contextlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hfspeech.columns import ROW
from hfspeech.plan import sizing
from hfspeech.splits import is_held_out


@dataclass(frozen=True)
class Shard:
    split: str
    index: int  # within its split
    path: Path  # its rows, numbered by ROW, in batches
    rows: int
    training: bool

    @property
    def filtered(self) -> bool:
        return self.training and not is_held_out(self.split)


class Sharder:
    """Writes one split's rows as shards of batches. Where they are cut depends on the rows alone."""

    def __init__(self, split: str, training: bool, prefix: Path, shard_seconds: float, first_index: int) -> None:
        self._first_index = first_index
        self._split, self._training, self._prefix, self._shard_seconds = split, training, prefix, shard_seconds
        self._shards: list[Shard] = []
        self._open = contextlib.ExitStack()
        self._writer: Any = None
        self._rows, self._seconds = 0, 0.0

    @property
    def _path(self) -> Path:
        return Path(f"{self._prefix}-{len(self._shards):05d}")

    def add(self, table: pa.Table) -> None:
        edges = np.concatenate([[0], np.cumsum(table["@seconds"].to_numpy() + sizing.ROW_SECONDS)])
        batch_seconds = self._shard_seconds / math.ceil(self._shard_seconds / sizing.BATCH_SECONDS)
        start = 0
        while start < len(table):
            stop = min(int(np.searchsorted(edges, edges[start] + batch_seconds)), len(table))
            batch = table[start:stop].append_column(ROW, pa.array(np.arange(self._rows, self._rows + stop - start)))
            if self._writer is None:
                file = self._open.enter_context(pa.OSFile(str(self._path), "wb"))
                self._writer = self._open.enter_context(pa.ipc.new_stream(file, batch.schema))
            self._writer.write_table(batch.combine_chunks())
            self._rows, self._seconds, start = self._rows + len(batch), self._seconds + edges[stop] - edges[start], stop
            if self._seconds >= self._shard_seconds:
                self.finish()

    def finish(self) -> list[Shard]:
        if self._rows:
            self._open.close()
            index = self._first_index + len(self._shards)
            self._shards.append(Shard(self._split, index, self._path, self._rows, self._training))
            self._writer, self._rows, self._seconds = None, 0, 0.0
        return self._shards
