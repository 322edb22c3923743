"""Summing a column of features, and normalising it."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from hfspeech import tables
from hfspeech.columns import INPUT_FEATURES
from hfspeech.errors import HfspeechError
from hfspeech.features.cmvn import Cmvn, cmvn_from_dict, cmvn_of
from hfspeech.stages.batch import Batch

Normalization = Cmvn | Mapping[str, Cmvn] | str  # for all rows, by speaker, or "utterance"
EVERYONE = ""  # the key of statistics that are not by speaker

_Key = TypeVar("_Key", bound=Hashable)


def accumulate(totals: dict[_Key, Cmvn], parts: Iterable[tuple[_Key, Cmvn]]) -> None:
    for key, part in parts:
        totals[key] = totals[key] + part if key in totals else part


def sum_column(table: pa.Table, name: str = INPUT_FEATURES.name, by_speaker: bool = False) -> list[tuple[str, Cmvn]]:
    """The statistics of the whole table under EVERYONE, or of each row under its speaker."""
    frames, lengths = _frames(table, name)
    if not by_speaker:
        return [(EVERYONE, cmvn_of(frames))] if len(frames) else []
    return list(zip(table["speaker"].to_pylist(), map(cmvn_of, tables.each_matrix(frames, lengths)), strict=True))


@dataclass(frozen=True)
class Normalize:
    """Normalises a column that holds a matrix or a list of numbers in each row."""

    cmvn: Normalization
    name: str = INPUT_FEATURES.name
    adds = ()

    def __call__(self, batch: Batch) -> Batch:
        frames, lengths = _frames(batch.table, self.name)
        if not len(frames):
            return batch
        if isinstance(self.cmvn, Cmvn):
            frames = self.cmvn.apply(frames)
        else:
            speakers, matrices = tables.values(batch.table, "speaker"), tables.each_matrix(frames, lengths)
            frames = np.concatenate(list(map(self._normalize_row, speakers, matrices)))
        if _holds_numbers(batch.table[self.name]):
            column = pa.ListArray.from_arrays(np.cumsum([0, *lengths], dtype=np.int32), frames.ravel())
        else:
            column = tables.matrices_to_column(frames, lengths)
        return batch.with_columns({self.name: column})

    def _normalize_row(self, speaker: str, matrix: np.ndarray) -> np.ndarray:
        if self.cmvn == "utterance":
            return cmvn_of(matrix).apply(matrix)
        if not isinstance(self.cmvn, Mapping):
            raise HfspeechError(
                f"Cannot normalise with {self.cmvn!r}. Pass a Cmvn, one for each speaker, or 'utterance'."
            )
        if speaker not in self.cmvn:
            raise HfspeechError(f"There are no statistics for the speaker {speaker!r}. Add them to the mapping.")
        return cmvn_from_dict(self.cmvn[speaker]).apply(matrix)


def _holds_numbers(column: pa.ChunkedArray) -> bool:
    return pa.types.is_list(column.type) and pa.types.is_floating(column.type.value_type)


def _frames(table: pa.Table, name: str) -> tuple[np.ndarray, np.ndarray]:
    """All rows' `(frames, width)` values, end to end, and each row's number of frames."""
    if name not in table.column_names:
        raise HfspeechError(f"There is no column `{name}`. Call add_features first.")
    if _holds_numbers(table[name]):
        lists = table[name].combine_chunks()
        return lists.flatten().to_numpy().reshape(-1, 1), lists.value_lengths().to_numpy()
    return tables.column_to_matrices(table[name])
