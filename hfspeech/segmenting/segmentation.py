"""`hfspeech.segment` and `hfspeech.transcribe`, the two ways in."""

import functools
import inspect
import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import xxhash
from datasets import Dataset

from hfspeech import tables
from hfspeech.audio import locations, waveform
from hfspeech.audio.decode import AudioReader, Clip
from hfspeech.columns import AUDIO_CELL, ROW_LANGUAGE, TEXT, Column
from hfspeech.errors import RowError, warn
from hfspeech.files import PathLike
from hfspeech.models.recogniser import Recogniser
from hfspeech.segmenting.find_recordings import SegmentInputs, find_recordings
from hfspeech.segmenting.long_audio import InputRecording, ManifestRow, Outcome, RejectLine
from hfspeech.segmenting.segment_options import SegmentOptions, check_language
from hfspeech.segmenting.segment_run import SegmentSummary, outcomes, write_manifest
from hfspeech.stages.batch import Batch
from hfspeech.stages.segments import Segment, segments
from hfspeech.stages.text_rules import with_languages
from hfspeech.steps.functions import file_stamps
from hfspeech.steps.mapping import AnyDataset, OnReject, Step

_COLUMNS = {
    "id": pa.string(),
    "text": pa.string(),
    "speaker": pa.string(),
    "duration": pa.float64(),
    "audio_path": pa.string(),
    "offset": pa.float64(),
    "channel": pa.int64(),
}

TRANSCRIBED_BY = Column("transcribed_by", pa.string(), "The model that wrote the transcript, if one did.")


def segment(
    source: SegmentInputs,
    *,
    out: PathLike | None = None,
    on_reject: Callable[[RejectLine], object] | None = None,
    **keywords: Any,
) -> datasets.Dataset:
    """Cut long recordings into rows: by their timed text, by aligning their untimed text, or at their pauses.

    Args:
        source: Audio or subtitle files, folders, manifests or a dataset; one, or a list.
        out: A `.jsonl` manifest to write as well. With it, an interrupted call goes on from the finished recordings.
        aligner: A CTC model or a Parakeet, for untimed text. English and 24 other European languages have a default.
            If given, it corrects timed text too.
        transcribe: A recogniser, to label the recordings that have no text.
        language: The recordings' language, such as `"de"`.
        min_duration, max_duration: The bounds of a row, in seconds.
        min_confidence: Aligned sentences under this, from 0 to 1, are left out.
        mixed_voices: Do not cut bare audio where the voice changes, nor leave out overlaps.
        speakers: Name each row's voice in `speaker`, with the same name in every recording.
        like: An audio file. Only its voice is kept.
        speaker_model: An ONNX speaker embedder for those two: a file, or `OWNER/NAME/FILE.onnx` on the Hub.
        device: Such as `"cpu"`. By default a GPU, if there is one.
        workers: How many recordings to work on at once.
        on_reject: Receives each thing left out, as a dict with `id`, `source`, `reason` and `detail`.

    Returns:
        A dataset in memory, with `id`, `text`, `speaker`, `duration`, `audio_path`, `offset` and `channel` as from
        `read_manifest`. Where known it has `language`, `confidence`, `transcribed_by`, and `segments` and `words`,
        which are lists of `{"text", "start", "end"}` in seconds from the row's start. Audio that was embedded is
        cut, and is in `audio`. Aligned rows with numbers have `spoken_text`, in which those are written as heard.

    >>> rows = segment("audiobook/", max_duration=20)
    >>> prepare(rows, "corpus")
    """
    # A model may be given as a folder.
    keywords = {name: str(value) if isinstance(value, os.PathLike) else value for name, value in keywords.items()}
    options = SegmentOptions(**keywords)
    rows: list[ManifestRow] = []
    summary = SegmentSummary()

    def collect(recording: InputRecording, outcome: Outcome) -> None:
        summary.add(recording, outcome)
        with AudioReader() as reader:
            rows.extend(_with_audio(row, recording, reader) for row in outcome.rows)
        if on_reject:
            for reject in outcome.rejects:
                on_reject(reject)

    if out is None:
        for recording, outcome in outcomes(list(find_recordings(source, options)), options):
            collect(recording, outcome)
    else:
        write_manifest(source, out, options, on_outcome=collect)
    if summary.reasons and out is None and on_reject is None:
        counts = ", ".join(f"{count} {reason}" for reason, count in summary.reasons.most_common())
        warn(f"Left out: {counts}. Pass on_reject= to receive each.")
    return _as_dataset(rows)


def _signature_with_options() -> inspect.Signature:
    """So that `help()` and the reference show each option as a keyword."""
    signature = inspect.signature(segment)
    source, out, on_reject, _ = signature.parameters.values()
    return signature.replace(
        parameters=[source, out, *inspect.signature(SegmentOptions).parameters.values(), on_reject]
    )


segment.__signature__ = _signature_with_options()  # type: ignore[attr-defined]


def _with_audio(row: ManifestRow, recording: InputRecording, reader: AudioReader) -> ManifestRow:
    audio = recording.audio
    if isinstance(audio.source, str):
        return row | {"audio_path": audio.source}
    content = audio.source
    if row["id"] != recording.id or audio.offset is not None or audio.channel is not None:
        clip = reader.read(content, row["offset"], row["duration"], audio.channel, row.get("language"))
        content = waveform.encode(clip.samples, clip.rate)
    return row | {"audio": {"bytes": content, "path": None}, "offset": None, "channel": None}


def _as_dataset(rows: list[ManifestRow]) -> datasets.Dataset:
    columns = {name: pa.array([row.get(name) for row in rows], kind) for name, kind in _COLUMNS.items()}
    for name in dict.fromkeys(name for row in rows for name in row if name not in columns):
        values = [row.get(name) for row in rows]
        columns[name] = pa.array(values, AUDIO_CELL) if name == "audio" else tables.infer_column(values)
    dataset = datasets.Dataset(pa.table(columns))
    return dataset.cast_column("audio", datasets.Audio(decode=False)) if "audio" in columns else dataset


def transcribe(
    dataset: AnyDataset,
    model: str,
    *,
    language: str | None = None,
    device: str | None = None,
    on_reject: OnReject = None,
) -> AnyDataset:
    """Fill in `text` wherever it is missing or empty, and put the model's name in `transcribed_by`.

    Rows that have a transcript keep it: remove the column to have all labelled. A row with no speech, or on which the
    model loops, stays without text, and a warning says so. A row whose audio cannot be read raises.

    Args:
        dataset: A `Dataset`, a `DatasetDict` or a stream, with `audio_path` or an `Audio` column. Rows may be long.
        model: A speech recogniser on the Hub or in a folder, such as `"openai/whisper-small"`.
        language: A code such as `"de"`. By default each row's own; without one, Whisper guesses it.
        device: Such as `"cpu"`. By default a GPU, if there is one.
        on_reject: Receives each row that got no text, as a dict with `id`, `source`, `reason` and `detail`. Those
            rows are then left out.

    >>> labelled = transcribe(segment("podcasts/"), "openai/whisper-small", language="en")
    >>> labelled[0]["transcribed_by"]
    'openai/whisper-small'
    """
    check_language(language)
    splits = dataset.values() if isinstance(dataset, Mapping) else [dataset]
    if all(map(_has_all_its_text, splits)):
        warn(
            "Every row has a text, so none is transcribed. To score a model on them, use hfspeech.evaluate; to "
            "replace them, remove that column."
        )
    stage = _Transcribe(str(model), language, device, rejects_unlabelled=on_reject is not None)
    return Step([stage], on_reject=on_reject, audio_state=functools.partial(_files_state, str(model)))(dataset)


def _has_all_its_text(rows: Any) -> bool:
    """A stream cannot be looked through beforehand."""
    if not isinstance(rows, Dataset) or TEXT.name not in rows.column_names:
        return False
    return all(text and text.strip() for text in rows[TEXT.name])


@dataclass(frozen=True)
class _Transcribe:
    model: str
    language: str | None
    device: str | None
    rejects_unlabelled: bool
    adds = (TEXT, TRANSCRIBED_BY)

    @functools.cached_property
    def _recogniser(self) -> Recogniser:
        return Recogniser(self.model, self.device)

    def __reduce__(self) -> tuple[type["_Transcribe"], tuple[object, ...]]:
        """Without the loaded model, which datasets would otherwise hash."""
        return type(self), astuple(self)

    def __call__(self, batch: Batch) -> Batch:
        def read(segment: Segment, text: str | None) -> Clip | None:
            return None if text and text.strip() else segment.read(reader)

        reader = batch.reader
        batch, clips = batch.map_rows(read, segments(batch.table), tables.values(batch.table, TEXT.name))
        texts, models = (tables.values(batch.table, column.name) for column in self.adds)
        spoken = tables.values(with_languages(batch.table), ROW_LANGUAGE)
        unlabelled: dict[str | None, dict[int, Clip]] = defaultdict(dict)  # by language
        for row, clip in enumerate(clips):
            if clip:
                unlabelled[self.language or spoken[row]][row] = clip
        results: dict[int, str | RowError] = {}
        for language, own in unlabelled.items():
            results.update(zip(own, self._recogniser.transcribe([*own.values()], language), strict=True))
        faults = {}
        for row, result in sorted(results.items()):
            if isinstance(result, RowError):
                texts[row], faults[row] = "", result
            else:
                texts[row], models[row] = result, self.model
        if faults and not self.rejects_unlabelled:
            warn(f"Some rows are left without text: {next(iter(faults.values()))}. Pass on_reject= to receive them.")
            faults = {}
        columns = {TEXT.name: pa.array(texts, TEXT.type), TRANSCRIBED_BY.name: pa.array(models, TRANSCRIBED_BY.type)}
        return batch.with_columns(columns).rejecting(faults)


def _files_state(model: str, dataset: Dataset) -> str:
    """A cached result is stale once the audio has changed, or a model in a folder has."""
    stamps = [locations.stamp(str(path)) for path in sorted(Path(model).glob("*"))]
    return file_stamps(dataset, None) + xxhash.xxh3_64_hexdigest(repr(stamps).encode())
