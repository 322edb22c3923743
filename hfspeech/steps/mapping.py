"""Running stages over any kind of dataset."""

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from datasets import ClassLabel, Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict

from hfspeech import tables
from hfspeech.audio.decode import AudioReader
from hfspeech.columns import ROW, describe
from hfspeech.errors import HfspeechError, RowError
from hfspeech.manifests import fields
from hfspeech.stages.batch import Batch, Stage, run_stages
from hfspeech.stages.text_rules import NameLanguages
from hfspeech.version import __version__

AnyDataset: TypeAlias = Dataset | DatasetDict | IterableDataset | IterableDatasetDict
OnReject = Callable[[tables.Reject], object] | None

HEAVY_ROWS, LIGHT_ROWS = 64, 8192  # to a batch, with and without audio or features

# A batch's rejects travel in its first row, since neither another process nor a cached result would call on_reject.
_REJECTS = pa.field("@rejects", pa.string())
_IS_FILLER = pa.field("@is_filler", pa.bool_())  # a row that is only there to carry them


@dataclass(frozen=True)
class Step:
    stages: Sequence[Stage]
    num_proc: int | None = None
    on_reject: OnReject = None
    quiet: bool = False  # leaving rows out is the step's purpose, so none is an error
    audio_state: Callable[[Dataset], str] | None = None  # for a step that decodes: a hash of the files' state

    def __call__(self, dataset: AnyDataset) -> AnyDataset:
        if isinstance(dataset, DatasetDict | IterableDatasetDict):
            return type(dataset)({name: self(split) for name, split in dataset.items()})
        if not isinstance(dataset, Dataset | IterableDataset):
            raise HfspeechError(f"A step takes a datasets.Dataset, not {type(dataset).__name__}. Use read_manifest.")
        known = features_of(dataset)
        named = (name for name in fields.keys_for("language", list(known), {}) if isinstance(known[name], ClassLabel))
        classes = {name: known[name].names for name in named}
        step = replace(self, stages=[NameLanguages(classes), *self.stages]) if classes else self
        return step._apply(dataset, step._features_after(known))

    def _apply(self, dataset: Dataset | IterableDataset, features: Features) -> Dataset | IterableDataset:
        if isinstance(dataset, Dataset):
            return self._map(dataset, features)
        function = functools.partial(self._stream_batch, features.arrow_schema)
        mapped = dataset.with_format("arrow").map(
            function, batched=True, batch_size=HEAVY_ROWS, with_indices=True, features=features
        )
        # A stream has no public way to tell its format.
        return mapped.with_format(dataset._formatting and dataset._formatting.format_type)

    def _features_after(self, known: Features) -> Features:
        """Found by running the stages on no rows. Untouched columns keep their feature, such as a ClassLabel."""
        before = known.arrow_schema
        result = run_stages(self.stages, Batch(before.empty_table())).table
        result = result.select([name for name in result.column_names if name in known or name[:1] != "@"])
        features = Features.from_arrow_schema(result.schema.remove_metadata())
        features.update({name: known[name] for name in known if result[name].type == before.field(name).type})
        declared = {column.name: describe(column) for stage in self.stages for column in stage.adds}
        features.update(Features.from_dict({name: entry for name, entry in declared.items() if entry}))
        return features

    def _stream_batch(self, schema: pa.Schema, table: pa.Table, positions: list[int]) -> pa.Table:
        kept, rejects = _run(self.stages, table, positions)
        if self.on_reject or not self.quiet:
            report(rejects, self.on_reject)
        return tables.as_schema(schema, kept)

    def _map(self, dataset: Dataset, features: Features) -> Dataset:
        mapped = self._map_rows(dataset, features) if len(dataset) else Dataset(features.arrow_schema.empty_table())
        style = dataset.format
        added = [name for name in features if name not in dataset.column_names]
        shown = None if style["columns"] == dataset.column_names else [*style["columns"], *added]
        return mapped.with_format(style["type"], shown, style["output_all_columns"], **style["format_kwargs"])

    def _map_rows(self, dataset: Dataset, features: Features) -> Dataset:
        rows, schema = dataset.with_format("arrow"), features.arrow_schema
        is_heavy = self.audio_state or {"audio", "input_features"} & set(features)
        batch_size = HEAVY_ROWS if is_heavy else LIGHT_ROWS
        state = __version__, self.audio_state and self.audio_state(rows)
        policy = "record" if self.on_reject else "forget" if self.quiet else "raise"
        mapped = rows.map(
            functools.partial(_map_batch, self.stages, schema, policy, state),
            batched=True,
            batch_size=batch_size,
            writer_batch_size=batch_size,
            with_indices=True,
            features=Features.from_arrow_schema(schema.append(_REJECTS).append(_IS_FILLER)),
            num_proc=self.num_proc if (self.num_proc or 0) > 1 else None,
        )
        for rejects in mapped.data[_REJECTS.name].drop_null():
            report(json.loads(rejects.as_py()), self.on_reject)
        is_filler = mapped.data[_IS_FILLER.name].to_numpy()
        mapped = mapped.remove_columns([_REJECTS.name, _IS_FILLER.name])
        return mapped.select(np.flatnonzero(~is_filler)) if is_filler.any() else mapped


def batches(dataset: Dataset | IterableDataset, size: int) -> Iterator[pa.Table]:
    return iter(dataset.with_format("arrow").iter(size))


def features_of(dataset: Dataset | IterableDataset) -> Features:
    """A stream may not know its own until a row is read."""
    return dataset.features or Features.from_arrow_schema(next(batches(dataset, 1), pa.table({})).schema)


def report(rejects: list[tables.Reject], on_reject: OnReject) -> None:
    for reject in rejects:
        if on_reject is None:
            name = ": ".join(str(part) for part in (reject["source"], reject["id"]) if part is not None)
            remedy = "Correct the row, or pass on_reject= to receive such rows and go on."
            raise RowError(reject["reason"], f"{name}: {reject['reason']}: {reject['detail']}. {remedy}")
        on_reject(reject)


def _run(stages: Sequence[Stage], table: pa.Table, positions: list[int]) -> tuple[pa.Table, list[tables.Reject]]:
    """The kept rows, and the rejects in the rows' order, each with some name."""
    numbered = table.append_column(ROW, pa.array(np.arange(positions[0], positions[0] + len(table))))
    with AudioReader() as reader:
        batch = run_stages(stages, Batch(numbered, reader))
    rejects = sorted(batch.rejects, key=lambda reject: reject[ROW])
    for reject in rejects:
        position = reject.pop(ROW)
        reject["source"] = reject["source"] or f"row {position}"
    return batch.table, rejects


def _map_batch(
    stages: Sequence[Stage], schema: pa.Schema, policy: str, _state: Any, table: pa.Table, positions: list[int]
) -> pa.Table:
    """`_state` is only here to be hashed with the function, so that a stale result is not taken from the cache."""
    kept, rejects = _run(stages, table, positions)
    if policy == "raise":
        report(rejects, None)
    kept, recorded = tables.as_schema(schema, kept), pa.nulls(len(kept), pa.string())
    needs_filler = policy == "record" and not len(kept)
    if needs_filler:
        kept = pa.Table.from_arrays([pa.nulls(1, field.type) for field in schema], schema=schema)
    if policy == "record" and rejects:
        recorded = pa.array([json.dumps(rejects, default=str)] + [None] * (len(kept) - 1), pa.string())
    return kept.append_column(_REJECTS, recorded).append_column(_IS_FILLER, pa.repeat(needs_filler, len(kept)))
