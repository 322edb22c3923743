"""From rows of unequal length to one array."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from hfspeech.columns import Column


def pad(sequences: Sequence[Any], dtype: type, filler: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """`(rows, longest, ...)`, and the mask of what is not padding."""
    arrays: list[np.ndarray] = [np.asarray(sequence, dtype) for sequence in sequences]
    lengths = np.array([len(array) for array in arrays])
    padded = np.full((len(arrays), lengths.max(), *arrays[0].shape[1:]), filler, dtype)
    for row, array in enumerate(arrays):
        padded[row, : len(array)] = array
    return padded, (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)


def pad_column(column: Column, values: Sequence[Any]) -> dict[str, np.ndarray]:
    """The keys that a column gives a batch, as int64 or float32: itself, and its mask if it has one."""
    if column.padding is None:
        return {}
    leaf = column.type
    while pa.types.is_list(leaf):
        leaf = leaf.value_type
    dtype = np.int64 if pa.types.is_integer(leaf) else np.float32
    if leaf == column.type:  # one number for each row
        return {column.name: np.asarray(values, dtype)}
    padded, mask = pad(values, dtype, column.padding)
    return {column.name: padded, column.mask: mask} if column.mask else {column.name: padded}
