"""Declared columns as `datasets` describes them. It is not imported for this, as that takes over a second."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from hfspeech.columns import Column

_MATRIX_TYPE = "datasets.features.features.Array2DExtensionType"


def describe(column: Column) -> dict[str, Any] | None:
    """The column's entry for `Features.from_dict`. None leaves it to be inferred from the Arrow type."""
    if column.width is not None:
        return {"shape": [None, column.width], "dtype": _dtype(column.type.value_type.value_type), "_type": "Array2D"}
    if column.sampling_rate is not None:
        return {"sampling_rate": column.sampling_rate, "decode": False, "_type": "Audio"}  # decoding needs torchcodec
    return _describe_type(column.type)


def schema_of(columns: Iterable[Column]) -> pa.Schema:
    """The schema of a Parquet file from which `datasets` gives back these columns."""
    fields, features = [], {}
    for column in columns:
        described, marks = describe(column), None
        if described is not None:
            features[column.name] = described
        if described is not None and column.width is not None:
            layout = json.dumps([described["shape"], described["dtype"]])
            marks = {"ARROW:extension:metadata": layout, "ARROW:extension:name": _MATRIX_TYPE}
        fields.append(pa.field(column.name, column.type, metadata=marks))
    return pa.schema(fields, {"huggingface": json.dumps({"info": {"features": features}})})


def _describe_type(kind: pa.DataType) -> dict[str, Any] | None:
    if pa.types.is_list(kind):
        inner = _describe_type(kind.value_type)
        return inner and {"feature": inner, "_type": "List"}
    is_plain = pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind in (pa.string(), pa.bool_())
    return {"dtype": _dtype(kind), "_type": "Value"} if is_plain else None


def _dtype(kind: pa.DataType) -> str:
    return f"float{kind.bit_width}" if pa.types.is_floating(kind) else str(kind)
