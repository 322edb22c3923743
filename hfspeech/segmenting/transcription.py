"""`hfspeech.transcribe`: a step that labels the rows which have no text."""

import functools
from dataclasses import astuple, dataclass
from pathlib import Path

import pyarrow as pa
import xxhash
from datasets import Dataset

from hfspeech import tables
from hfspeech.audio import locations
from hfspeech.audio.decode import Clip
from hfspeech.columns import TEXT, Column
from hfspeech.errors import RowError, warn
from hfspeech.models.recogniser import Recogniser
from hfspeech.segmenting.segment_options import check_language
from hfspeech.stages.batch import Batch
from hfspeech.stages.segments import Segment, segments
from hfspeech.steps.functions import file_stamps
from hfspeech.steps.mapping import AnyDataset, OnReject, Step

TRANSCRIBED_BY = Column("transcribed_by", pa.string(), "The model that wrote the transcript, if one did.")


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
        language: A code such as `"de"`. By default Whisper guesses it for each row.
        device: Such as `"cpu"`. By default a GPU, if there is one.
        on_reject: Receives each row that got no text, as a dict with `id`, `source`, `reason` and `detail`. Those
            rows are then left out.

    >>> labelled = transcribe(segment("podcasts/"), "openai/whisper-small", language="en")
    >>> labelled[0]["transcribed_by"]
    'openai/whisper-small'
    """
    check_language(language)
    stage = _Transcribe(str(model), language, device, rejects_unlabelled=on_reject is not None)
    return Step([stage], on_reject=on_reject, audio_state=functools.partial(_files_state, str(model)))(dataset)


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
        unlabelled = {row: clip for row, clip in enumerate(clips) if clip}
        results = self._recogniser.transcribe([*unlabelled.values()], self.language) if unlabelled else []
        faults = {}
        for row, result in zip(unlabelled, results, strict=True):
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
