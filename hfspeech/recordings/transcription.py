"""`hfspeech.transcribe`."""

import functools
from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa
from datasets import Dataset, DatasetDict, Features, IterableDataset, IterableDatasetDict, Value
from rich.console import Console
from rich.progress import track

from hfspeech import tables
from hfspeech.audio.decode import AudioReader, Clip
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.recordings.listed import listed_recordings
from hfspeech.recordings.recogniser import Recogniser
from hfspeech.recordings.recording import Recording, Reject

AnyDataset = TypeVar("AnyDataset", Dataset, DatasetDict, IterableDataset, IterableDatasetDict)
_Labeller = Callable[[pa.Table], pa.Table]

_BATCH_ROWS = 8
_ADDED = ("text", "transcribed_by")


def transcribe(
    dataset: AnyDataset,
    model: str,
    *,
    language: str | None = None,
    device: str | None = None,
    on_reject: Callable[[Reject], object] | None = None,
) -> AnyDataset:
    """Fill in `text` wherever it is missing or empty, and put the model's name in `transcribed_by`.

    Rows that have a transcript keep it: remove the column to have all labelled. A row with no speech, or on which the
    model loops, stays without text, and a warning says so. A row whose audio cannot be read raises.

    Args:
        dataset: A `Dataset`, a `DatasetDict` or a stream, with audio as `read_manifest` finds it. Rows may be long.
        model: A speech recogniser on the Hub or in a folder, such as `"openai/whisper-small"`.
        language: A code such as `"de"`. By default Whisper guesses it for each row.
        device: Such as `"cpu"`. By default a GPU, if there is one.
        on_reject: Receives each row that got no text, as a dict with `id`, `source`, `reason` and `detail`. Those
            rows are then left out.

    Example:
        >>> labelled = hfspeech.transcribe(hfspeech.segment("podcasts/"), "openai/whisper-small", language="en")
        >>> labelled[0]["transcribed_by"]
        'openai/whisper-small'
    """
    if not isinstance(dataset, Dataset | DatasetDict | IterableDataset | IterableDatasetDict):
        raise HfspeechError(f"transcribe takes a datasets.Dataset, not {type(dataset).__name__}. Use read_manifest.")
    label = functools.partial(_label, Recogniser(str(model), device), str(model), language, on_reject)
    if isinstance(dataset, DatasetDict | IterableDatasetDict):
        return type(dataset)({name: _label_split(split, label) for name, split in dataset.items()})
    return _label_split(dataset, label)


def _label_split(dataset: Dataset | IterableDataset, label: _Labeller) -> Dataset | IterableDataset:
    rows = dataset.with_format("arrow")  # so that datasets decodes no audio
    if isinstance(dataset, IterableDataset):
        features = dataset.features and Features({**dataset.features, **dict.fromkeys(_ADDED, Value("string"))})
        function = functools.partial(_label_stream_batch, label)
        return rows.map(function, batched=True, batch_size=_BATCH_ROWS, features=features).with_format(None)
    starts = track(range(0, len(rows), _BATCH_ROWS), "Transcribing", console=Console(stderr=True, force_jupyter=False))
    labels = [row for start in starts for row in label(rows[start : start + _BATCH_ROWS]).to_pylist()]
    for name in _ADDED:
        without = dataset.remove_columns(name) if name in dataset.column_names else dataset
        dataset = without.add_column(name, pa.array([row[name] for row in labels], pa.string()))
    kept = [position for position, row in enumerate(labels) if row["text"] is not None]
    return dataset if len(kept) == len(labels) else dataset.select(kept)


def _label_stream_batch(label: _Labeller, table: pa.Table) -> pa.Table:
    labels = label(table)
    return tables.put(table, **{name: labels[name] for name in _ADDED}).filter(labels["text"].is_valid())


def _label(
    recogniser: Recogniser,
    model: str,
    language: str | None,
    on_reject: Callable[[Reject], object] | None,
    table: pa.Table,
) -> pa.Table:
    """`text` and `transcribed_by` for each row. The text is null in a row that `on_reject` has received."""
    recordings = list(listed_recordings([Dataset(table, fingerprint="batch")]))
    texts: list[str | None] = [recording.text for recording in recordings]
    models = [recording.labels.get("transcribed_by") for recording in recordings]
    with AudioReader() as reader:
        clips = {at: _read(recording, reader) for at, recording in enumerate(recordings) if not recording.text}
    readable = {at: clip for at, clip in clips.items() if isinstance(clip, Clip)}
    results = clips | dict(zip(readable, recogniser.transcribe([*readable.values()], language), strict=True))
    for at, result in results.items():
        name = recordings[at].id
        if isinstance(result, str):
            texts[at], models[at] = result, model
        elif on_reject:
            texts[at] = None
            on_reject({"id": name, "source": recordings[at].source, "reason": result.reason, "detail": result.detail})
        elif at in readable:
            warn(f"{name} is left without text: {result.detail}.")
        else:
            remedy = "Correct the row, or pass on_reject= to receive such rows and go on."
            raise RowError(result.reason, f"{name}: {result.reason}: {result.detail}. {remedy}")
    return pa.table({"text": pa.array(texts, pa.string()), "transcribed_by": pa.array(models, pa.string())})


def _read(recording: Recording, reader: AudioReader) -> Clip | RowError:
    audio = recording.audio
    try:
        return recording.fault or reader.read(audio.source, audio.offset, audio.duration, audio.channel)
    except RowError as fault:
        return fault
