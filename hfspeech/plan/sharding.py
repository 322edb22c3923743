"""Cutting a split's rows into shards, and those into batches."""

import contextlib
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from hfspeech.columns import ESTIMATED_SECONDS, ROW
from hfspeech.plan import sizing
from hfspeech.splits import Role
from hfspeech.stored.corpus import Shard


class Sharder:
    """Writes one split's rows as shards of batches. Where they are cut depends on the rows alone."""

    def __init__(self, split: str, role: Role, prefix: Path, shard_seconds: float, *, carved: bool = False) -> None:
        self._like = Shard(split, 0, prefix, 0, role, carved)
        self._prefix, self._shard_seconds = prefix, shard_seconds
        self._shards: list[Shard] = []
        self._open = contextlib.ExitStack()
        self._writer: Any = None
        self._rows, self._seconds = 0, 0.0

    @property
    def _path(self) -> Path:
        return Path(f"{self._prefix}-{len(self._shards):05d}")

    def add(self, table: pa.Table) -> None:
        edges = np.concatenate([[0], np.cumsum(table[ESTIMATED_SECONDS].to_numpy() + sizing.ROW_SECONDS)])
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
            self._shards.append(replace(self._like, index=len(self._shards), path=self._path, rows=self._rows))
            self._writer, self._rows, self._seconds = None, 0, 0.0
        return self._shards
