"""The stages that put a row into the form in which one family of models was trained."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from hfspeech import tables
from hfspeech.columns import DURATION_LABELS, ROW_LANGUAGE, SPEED
from hfspeech.errors import warn
from hfspeech.models.fastspeech2 import respell_pauses
from hfspeech.models.whisper import parse_segments
from hfspeech.stages.batch import Batch
from hfspeech.text.normalize import Rule, for_language, normalizer, wording

_SEGMENTS = pa.list_(pa.struct({"text": pa.string(), "start": pa.float64(), "end": pa.float64()}))


@dataclass(frozen=True)
class PrepareSegments:
    """Does to `segments` what was done to the row's text and audio: its text rules, and its change of speed."""

    rules: Sequence[Rule]
    adds = ()

    def __call__(self, batch: Batch) -> Batch:
        cells = (tables.values(batch.table, name) for name in ("segments", "text", ROW_LANGUAGE, SPEED))
        batch, prepared = batch.map_rows(self._prepare, *cells)
        return batch.with_columns({"@segments": pa.array(prepared, _SEGMENTS)})

    def _prepare(self, cell: object, text: str, language: str | None, speed: float | None) -> list[dict[str, object]]:
        normalize, speed = normalizer(for_language(self.rules, language)), speed or 1.0
        segments = parse_segments(cell)
        texts = [normalize(segment.text) for segment in segments]
        if texts and wording(text) not in (wording("".join(texts)), wording("".join(texts[:-1]))):
            warn("In some rows `text` and `segments` have different words. The labels follow `segments`.")
        return [
            {"text": words, "start": segment.start / speed, "end": segment.end / speed}
            for words, segment in zip(texts, segments, strict=True)
        ]


@dataclass(frozen=True)
class RespellPauses:
    """Spells each aligned row's pauses and end as FastSpeech2Conformer's own tokenizer does."""

    adds = ()

    def __call__(self, batch: Batch) -> Batch:
        phones, durations = batch.table["phones"], batch.table[DURATION_LABELS.name]
        rows = list(map(respell_pauses, phones.to_pylist(), durations.to_pylist()))
        return batch.with_columns(
            {
                "phones": pa.array([row for row, _ in rows], phones.type),
                DURATION_LABELS.name: pa.array([frames for _, frames in rows], durations.type),
            }
        )
