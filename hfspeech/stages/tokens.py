"""Reading the ids that a table's rows were given."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.columns import LABELS, PHONE_IDS


def ids_of(table: pa.Table) -> pa.ListArray | None:
    name = next((column.name for column in (LABELS, PHONE_IDS) if column.name in table.column_names), None)
    return table[name].combine_chunks() if name else None


def token_counts(table: pa.Table) -> np.ndarray:
    """From the ids, or else as the manifest states them; NaN where there is neither."""
    ids = ids_of(table)
    if ids is None:
        return tables.numbers(table, "num_tokens")
    return pc.list_value_length(ids).cast(pa.float64()).to_numpy(zero_copy_only=False)
