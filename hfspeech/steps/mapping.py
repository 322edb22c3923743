"""Running a function from a table to its kept rows and rejects over any kind of dataset."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict
from datasets.fingerprint import Hasher

from hfspeech import tables
from hfspeech.errors import HfspeechError, RowError
from hfspeech.version import __version__

AnyDataset: TypeAlias = Dataset | DatasetDict | IterableDataset | IterableDatasetDict
OnReject = Callable[[tables.Reject], object] | None

_POSITION = "__hfspeech_position__"


@dataclass(frozen=True)
class Step:
    function: Callable[[pa.Table], tables.Sorted]
    batch_size: int
    new_features: dict[str, Any]  # for columns whose Arrow type does not say enough
    on_reject: OnReject = None
    num_proc: int | None = None
    quiet: bool = False  # leaving rows out is the step's purpose, so none is an error
    state: Callable[[Dataset], object] | None = None  # what the result depends on outside the dataset

    def __call__(self, dataset: AnyDataset) -> Any:
        if isinstance(dataset, DatasetDict | IterableDatasetDict):
            return type(dataset)({name: self(split) for name, split in dataset.items()})
        if not isinstance(dataset, Dataset | IterableDataset):
            raise HfspeechError(f"A step takes a datasets.Dataset, not {type(dataset).__name__}. Use read_manifest.")
        known = dataset.features or Features.from_arrow_schema(next(batches(dataset, 1), pa.table({})).schema)
        result = self.function(known.arrow_schema.empty_table()).kept
        inferred = Features.from_arrow_schema(result.schema.remove_metadata())
        same = [name for name in known if name in inferred and result[name].type == known.arrow_schema.field(name).type]
        features = Features(inferred | {name: known[name] for name in same} | self.new_features)
        return (self._map if isinstance(dataset, Dataset) else self._map_lazily)(dataset, features)

    def _map_lazily(self, dataset: IterableDataset, features: Features) -> IterableDataset:
        function = functools.partial(_stream_batch, self, features.arrow_schema)
        mapped = dataset.with_format("arrow").map(
            function, batched=True, batch_size=self.batch_size, with_indices=True, features=features
        )
        return mapped.with_format(dataset._formatting and dataset._formatting.format_type)

    def _map(self, dataset: Dataset, features: Features) -> Dataset:
        rows = dataset.with_format("arrow")
        schema = features.arrow_schema.append(pa.field(_POSITION, pa.int64()))
        state = self.state(rows) if self.state else None
        mapped = (
            rows.map(
                functools.partial(_map_batch, self.function, schema, not (self.on_reject or self.quiet)),
                batched=True,
                batch_size=self.batch_size,
                writer_batch_size=self.batch_size,
                with_indices=True,
                features=Features.from_arrow_schema(schema),
                num_proc=self.num_proc if (self.num_proc or 0) > 1 else None,
                new_fingerprint=Hasher.hash([dataset._fingerprint, __version__, self.function, state]),
            )
            if len(dataset)
            else Dataset(schema.empty_table())
        )
        if len(mapped) < len(dataset) and (self.on_reject or not self.quiet):
            # Worked out again here, since neither another process nor a cached result would call on_reject.
            missing = np.setdiff1d(np.arange(len(dataset)), mapped.data[_POSITION].to_numpy(), assume_unique=True)
            for start in range(0, len(missing), self.batch_size):
                positions = missing[start : start + self.batch_size].tolist()
                report(_run(self.function, rows[positions], positions)[1], self.on_reject)
        mapped = mapped.remove_columns(_POSITION)
        style = dataset.format
        added = [name for name in features if name not in dataset.column_names]
        shown = None if style["columns"] == dataset.column_names else [*style["columns"], *added]
        return mapped.with_format(style["type"], shown, style["output_all_columns"], **style["format_kwargs"])


def batches(dataset: Dataset | IterableDataset, size: int) -> Iterator[pa.Table]:
    return iter(dataset.with_format("arrow").iter(size))


def report(rejects: list[tables.Reject], on_reject: OnReject) -> None:
    for reject in rejects:
        if on_reject is None:
            name = ": ".join(str(part) for part in (reject["source"], reject["id"]) if part is not None)
            remedy = "Correct the row, or pass on_reject= to receive such rows and go on."
            raise RowError(reject["reason"], f"{name}: {reject['reason']}: {reject['detail']}. {remedy}")
        on_reject(reject)


def _run(function: Callable[[pa.Table], tables.Sorted], table: pa.Table, positions: list[int]) -> tables.Sorted:
    """The kept rows with their positions, and rejects that each have some name."""
    is_range = bool(positions) and positions[-1] - positions[0] + 1 == len(positions)
    numbers = pa.array(np.arange(positions[0], positions[-1] + 1) if is_range else positions, pa.int64())
    kept, rejects = function(table.append_column(_POSITION, numbers))
    if rejects:
        lost = np.setdiff1d(numbers.to_numpy(), kept[_POSITION].to_numpy()).tolist()
        for reject, position in zip(rejects, lost, strict=True):
            reject.pop("row", None)
            reject["source"] = reject["source"] or f"row {position}"
    return tables.Sorted(kept, rejects)


def _map_batch(function: Any, schema: pa.Schema, strict: bool, table: pa.Table, positions: list[int]) -> pa.Table:
    kept, rejects = _run(function, table, positions)
    report(rejects if strict else [], None)
    return tables.as_schema(schema, kept)


def _stream_batch(step: Step, schema: pa.Schema, table: pa.Table, positions: list[int]) -> pa.Table:
    kept, rejects = _run(step.function, table, positions)
    report(rejects if step.on_reject or not step.quiet else [], step.on_reject)
    return tables.as_schema(schema, kept)
