"""The steps: plain functions from a dataset to a dataset. `prepare` runs the same table functions, shard by shard.

Each takes a `Dataset`, a `DatasetDict` or a stream. A bad row raises, unless `on_reject` is given: it then receives
`{"id", "source", "reason", "detail"}`, in the calling process, and the row is left out.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from datasets import Array2D, Audio, Dataset, IterableDataset

from hfspeech import tables
from hfspeech.audio import locations
from hfspeech.audio.decode import AudioReader
from hfspeech.errors import HfspeechError
from hfspeech.features.cmvn import Cmvn
from hfspeech.features.extractor import SpeechFeatureExtractor
from hfspeech.steps import audio, labels, lengths, statistics
from hfspeech.steps.mapping import AnyDataset, OnReject, Step, batches
from hfspeech.steps.reading import read_manifest as read_manifest
from hfspeech.text.normalize import Rule, parse_rules

_HEAVY_ROWS, _LIGHT_ROWS = 64, 8192  # to a batch, with and without audio or features


def _step(dataset: AnyDataset, function: functools.partial[tables.Sorted], **options: Any) -> Any:
    names = dataset.column_names
    names = [name for split in names.values() for name in split or ()] if isinstance(names, Mapping) else names
    heavy = isinstance(dataset, IterableDataset) or not names or bool({"audio", "input_features"} & set(names))
    defaults: dict[str, Any] = {"batch_size": _HEAVY_ROWS if heavy else _LIGHT_ROWS, "new_features": {}}
    return Step(function, **defaults | options)(dataset)


def normalize_text(
    dataset: AnyDataset, rules: str | Sequence[Rule], *, text_column: str = "text", num_proc: int | None = None
) -> Any:
    """Rewrite the text by each rule in turn.

    The rules are `nfc`, `nfd`, `nfkc`, `nfkd`, `lower`, `upper`, `tags`, `punctuation`, `whitespace`, and
    `{"pattern": REGEX, "replace": TEXT}`.
    """
    function = functools.partial(
        _keeping_all, labels.normalize_table, rules=parse_rules(rules), text_column=text_column
    )
    return _step(dataset, function, num_proc=num_proc)


def add_features(
    dataset: AnyDataset,
    extractor: SpeechFeatureExtractor,
    *,
    audio_column: str | None = None,
    num_proc: int | None = None,
    on_reject: OnReject = None,
) -> Any:
    """Read `audio_path` or an `Audio` column; add `input_features`, `(frames, width)` float32, and `length`.

    `duration` becomes the decoded length, and aligned rows gain `duration_labels`.
    """
    if not isinstance(extractor, SpeechFeatureExtractor):
        raise HfspeechError("add_features takes a SpeechFeatureExtractor. For a stock model's inputs, use Collator.")
    features = (
        {"audio": Audio(extractor.sampling_rate, decode=False)}
        if extractor.feature_type == "none"
        else {"input_features": Array2D((None, extractor.feature_size), "float32")}
    )
    function = functools.partial(_featurize, settings=extractor.to_dict(), audio_column=audio_column)
    state = functools.partial(_file_stamps, audio_column=audio_column)
    options = {"num_proc": num_proc, "on_reject": on_reject, "state": state, "new_features": features}
    return _step(dataset, function, batch_size=_HEAVY_ROWS, **options)


def add_labels(
    dataset: AnyDataset,
    tokenizer: Any,
    *,
    text_column: str = "text",
    num_proc: int | None = None,
    on_reject: OnReject = None,
) -> Any:
    """Read the text and add `labels`, int32, with any Hugging Face tokenizer.

    The synthesis tokenizers add `phone_ids` instead; `PhoneTokenizer` reads `phones` and may add `tone_ids`.
    """
    function = functools.partial(labels.label_table, tokenizer=tokenizer, text_column=text_column)
    return _step(dataset, function, num_proc=num_proc, on_reject=on_reject)


def filter_lengths(
    dataset: AnyDataset,
    *,
    min_input_len: float | None = None,
    max_input_len: float | None = None,
    min_output_len: float | None = None,
    max_output_len: float | None = None,
    min_output_input_ratio: float | None = None,
    max_output_input_ratio: float | None = None,
    ctc_subsampling: int | str | None = None,
    audio_column: str | None = None,
    num_proc: int | None = None,
    on_reject: OnReject = None,
) -> Any:
    """Keep the rows within six inclusive bounds and, given `ctc_subsampling`, with frames enough for their labels.

    Input length is seconds (frames for a manifest of stored features); output length is tokens. Rows outside are no
    error, but `on_reject` receives them.
    """
    bounds = lengths.Bounds(
        min_input_len, max_input_len, min_output_len, max_output_len, min_output_input_ratio, max_output_input_ratio
    )
    function = functools.partial(_filter, bounds=bounds, subsampling=ctc_subsampling, audio_column=audio_column)
    return _step(dataset, function, num_proc=num_proc, on_reject=on_reject, quiet=True)


def compute_cmvn(dataset: AnyDataset, *, max_rows: int | None = None) -> Cmvn:
    """The statistics of `input_features` over the first `max_rows` rows. Of several splits, the training ones count."""
    splits = [dataset[name] for name in training_splits([*dataset])] if isinstance(dataset, Mapping) else [dataset]
    totals: dict[str, Cmvn] = {}
    remaining = max_rows
    for table in (table for split in splits for table in batches(split, _HEAVY_ROWS)):
        statistics.accumulate(totals, statistics.sum_table(table.slice(0, remaining)))
        if remaining is not None and (remaining := remaining - len(table)) <= 0:
            break
    if not totals:
        raise HfspeechError("There are no rows to take statistics from.")
    return totals[statistics.EVERYONE]


def apply_cmvn(dataset: AnyDataset, cmvn: statistics.Normalization, *, num_proc: int | None = None) -> Any:
    """Normalise `input_features` with a `Cmvn`, a mapping from `speaker` to one, or `"utterance"`."""
    function = functools.partial(_keeping_all, statistics.normalize_features, cmvn=cmvn)
    return _step(dataset, function, num_proc=num_proc)


def training_splits(names: list[str]) -> list[str]:
    return [name for name in names if name.lower().startswith("train")] or names[:1]


def _keeping_all(function: Any, table: pa.Table, **options: Any) -> tables.Sorted:
    return tables.Sorted(function(table, **options), [])


def _featurize(table: pa.Table, settings: dict[str, Any], audio_column: str | None) -> tables.Sorted:
    with AudioReader() as reader:
        return audio.Featurizer(SpeechFeatureExtractor(**settings), audio_column)(table, reader)


def _filter(
    table: pa.Table, bounds: lengths.Bounds, subsampling: int | str | None, audio_column: str | None
) -> tables.Sorted:
    measured = table if "duration" in table.column_names else audio.with_durations(table, audio_column)
    bounds.warn_if_uncounted(table)
    return tables.sort_out(
        table, (lengths.ctc_faults(table, subsampling) if subsampling else {}) | bounds.faults(measured)
    )


def _file_stamps(dataset: Dataset, audio_column: str | None) -> str:
    """So that a file replaced in place is not answered from the cache."""
    digest = xxhash.xxh3_128()
    names = audio.audio_columns(dataset.column_names, audio_column)
    for name in names + ["features_path"] * ("features_path" in dataset.column_names):
        for table in batches(dataset.select_columns(name), _LIGHT_ROWS):
            column = table[name]
            paths = pc.struct_field(column, "path") if _has_paths(column.type) else column
            if not pa.types.is_struct(paths.type):
                digest.update(
                    repr([locations.stamp(path) for path in paths.to_pylist() if isinstance(path, str)]).encode()
                )
    return digest.hexdigest()


def _has_paths(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and kind.get_field_index("path") >= 0
