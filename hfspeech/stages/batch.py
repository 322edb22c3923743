"""What every stage takes and gives."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.audio.decode import AudioReader, Clip
from hfspeech.columns import LABELS, PHONE_IDS, Column
from hfspeech.errors import RowError

_Result = TypeVar("_Result")


@dataclass
class TokenCounts:
    total: int = 0
    unknown: Counter[str] = field(default_factory=Counter)

    @property
    def unknown_rate(self) -> float:
        # An espeak table skips what it does not know, so those are not among the total.
        return self.unknown.total() / max(self.total, self.unknown.total(), 1)

    def add(self, other: "TokenCounts") -> None:
        self.total += other.total
        self.unknown.update(other.unknown)


@dataclass(frozen=True)
class Batch:
    table: pa.Table
    reader: AudioReader = field(default_factory=AudioReader)  # outlives the batch, to keep long recordings open
    clips: Sequence[Clip | None] = ()  # one for each row once decoded; None where stored features stand in
    rejects: Sequence[tables.Reject] = ()
    tokens: TokenCounts = field(default_factory=TokenCounts)  # of every row that was labelled, rejected or not

    def with_columns(self, columns: Mapping[str, Any]) -> "Batch":
        return replace(self, table=tables.put(self.table, **columns))

    def rejecting(self, faults: Mapping[int, RowError]) -> "Batch":
        """The batch without the rows at these positions, which join its rejects."""
        if not faults:
            return self
        kept, rejects = tables.partition(self.table, faults)
        clips = [clip for position, clip in enumerate(self.clips) if position not in faults]
        return replace(self, table=kept, clips=clips, rejects=[*self.rejects, *rejects])

    def map_rows(self, function: Callable[..., _Result], *columns: Iterable[Any]) -> tuple["Batch", list[_Result]]:
        """Call `function` with each row's values, and reject the rows for which it raises a RowError.

        Returns the remaining batch, and one result for each of its rows.
        """
        results, faults = [], {}
        for position, values in enumerate(zip(*columns, strict=True)):
            try:
                results.append(function(*values))
            except RowError as fault:
                faults[position] = fault.with_traceback(None)  # whose frames would keep the audio alive
        return self.rejecting(faults), results


class Stage(Protocol):
    """Knows nothing of options, shards or the other stages. It is pickled to reach the workers."""

    @property
    def adds(self) -> tuple[Column, ...]:
        """The columns of its own that a corpus stores."""

    def __call__(self, batch: Batch) -> Batch: ...


@dataclass(frozen=True)
class Store:
    """Makes a working column one that the corpus stores."""

    working_name: str
    column: Column

    @property
    def adds(self) -> tuple[Column, ...]:
        return (self.column,)

    def __call__(self, batch: Batch) -> Batch:
        return batch.with_columns({self.column.name: batch.table[self.working_name]})


def run_stages(stages: Iterable[Stage], batch: Batch) -> Batch:
    for stage in stages:
        batch = stage(batch)
    return batch


def ids_of(table: pa.Table) -> pa.ListArray | None:
    name = next((column.name for column in (LABELS, PHONE_IDS) if column.name in table.column_names), None)
    return table[name].combine_chunks() if name else None


def token_counts(table: pa.Table) -> np.ndarray:
    """From the ids, or else as the manifest states them; NaN where there is neither."""
    ids = ids_of(table)
    if ids is None:
        return tables.numbers(table, "num_tokens")
    return pc.list_value_length(ids).cast(pa.float64()).to_numpy(zero_copy_only=False)
