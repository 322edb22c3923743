"""Counting rows and hours by the values of a column."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def source_figures(table: pa.Table) -> dict[str, Mapping[str, float]]:
    """Those of a split's figures that its stored rows cannot give."""
    return {
        "sampling_rates": _frequencies(table["rate"]),
        "channels": _frequencies(table["channels"]),
        "hours_by_transcriber": hours_by(table, "transcribed_by"),
    }


def hours_by(table: pa.Table, column: str) -> dict[str, float]:
    """The hours under each name in a column, most first. Rows that have none are left out."""
    named = table.select([column, "duration"]).drop_null()
    encoded = named[column].cast(pa.string()).combine_chunks().dictionary_encode()
    hours = np.bincount(encoded.indices.to_numpy(), named["duration"].to_numpy()) / 3600
    return dict(sorted(zip(encoded.dictionary.to_pylist(), hours.tolist(), strict=True), key=lambda pair: -pair[1]))


def _frequencies(column: pa.ChunkedArray) -> dict[str, int]:
    counts = sorted((entry["values"], entry["counts"]) for entry in pc.value_counts(column.drop_null()).to_pylist())
    return {str(value): count for value, count in counts}
