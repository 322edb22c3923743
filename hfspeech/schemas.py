"""Declared columns as `datasets` describes them."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
from datasets import Array2D, Audio, Features

from hfspeech.columns import Column


def feature_of(column: Column) -> Any:
    if column.width is not None:
        return Array2D((None, column.width), column.type.value_type.value_type.to_pandas_dtype().__name__)
    if column.sampling_rate is not None:
        return Audio(column.sampling_rate, decode=False)  # decoding would need torchcodec
    return Features.from_arrow_schema(pa.schema([(column.name, column.type)]))[column.name]


def schema_of(columns: Iterable[Column]) -> pa.Schema:
    """The schema of a Parquet file from which `datasets` gives back these columns."""
    return Features({column.name: feature_of(column) for column in columns}).arrow_schema
