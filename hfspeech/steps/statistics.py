"""A table's features: summing them, and normalising them."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from hfspeech import tables
from hfspeech.errors import HfspeechError
from hfspeech.features.cmvn import Cmvn

Normalization = Cmvn | Mapping[str, Cmvn] | str  # for all rows, by speaker, or "utterance"
EVERYONE = ""  # the key of statistics that are not by speaker

_Key = TypeVar("_Key", bound=Hashable)


def _matrices(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    if "input_features" not in table.column_names:
        raise HfspeechError("There is no column `input_features`. Call add_features first.")
    return tables.column_to_matrices(table["input_features"])


def accumulate(totals: dict[_Key, Cmvn], parts: Iterable[tuple[_Key, Cmvn]]) -> None:
    for key, part in parts:
        totals[key] = totals[key] + part if key in totals else part


def sum_table(table: pa.Table, by_speaker: bool = False) -> list[tuple[str, Cmvn]]:
    frames, lengths = _matrices(table)
    if not by_speaker:
        return [(EVERYONE, Cmvn._of(frames))] if len(frames) else []
    return list(zip(table["speaker"].to_pylist(), map(Cmvn._of, tables.each_matrix(frames, lengths)), strict=True))


def normalize_features(table: pa.Table, cmvn: Normalization) -> pa.Table:
    frames, lengths = _matrices(table)
    if not len(frames):
        return table
    if isinstance(cmvn, Cmvn):
        frames = cmvn._apply(frames)
    else:
        rows = zip(tables.values(table, "speaker"), tables.each_matrix(frames, lengths), strict=True)
        frames = np.concatenate([_statistics_for(cmvn, speaker, matrix)._apply(matrix) for speaker, matrix in rows])
    return tables.put(table, input_features=tables.matrices_to_column(frames, lengths))


def _statistics_for(cmvn: Mapping[str, Cmvn] | str, speaker: Any, matrix: np.ndarray) -> Cmvn:
    if cmvn == "utterance":
        return Cmvn._of(matrix)
    if not isinstance(cmvn, Mapping):
        raise HfspeechError(f"Cannot normalise with {cmvn!r}. Pass a Cmvn, one for each speaker, or 'utterance'.")
    if speaker not in cmvn:
        raise HfspeechError(f"There are no statistics for the speaker {speaker!r}. Add them to the mapping.")
    return Cmvn._from_dict(cmvn[speaker])
