"""`speaker_id`: the speakers, numbered from 0."""

from collections.abc import Iterable

import pyarrow as pa

from hfspeech import tables
from hfspeech.added.base import AddedColumn, Learned
from hfspeech.columns import Column
from hfspeech.errors import RowError
from hfspeech.stages.batch import Batch


class SpeakerId(AddedColumn):
    column = Column("speaker_id", pa.int32(), "The speaker's number. The processor holds the list.", padding=0)
    needs = "speaker"

    def learn(self, rows: Iterable[pa.Table]) -> Learned:
        """Speakers are numbered as they first appear, so a known one never changes number."""
        speakers = dict.fromkeys(self.learned.get("speakers", ()))
        for table in rows:
            speakers.update(dict.fromkeys(map(tables.as_text, tables.values(table, "speaker"))))
        return {"speakers": [speaker for speaker in speakers if speaker is not None]}

    def published(self, learned: Learned, rows: pa.Table) -> Learned:
        """A speaker whose rows were all left out gives up the name, and not the number."""
        stored = set(rows["speaker"].unique().to_pylist())
        return {
            "speakers": [name if name in stored else f"(unused {at})" for at, name in enumerate(learned["speakers"])]
        }

    def __call__(self, batch: Batch) -> Batch:
        numbers = {speaker: number for number, speaker in enumerate(self.learned["speakers"])}

        def look_up(speaker: str | None) -> int:
            if speaker is None:
                raise RowError("no_speaker", "speaker_id needs the row's speaker")
            if speaker not in numbers:
                raise RowError("no_speaker", f"{speaker!r} is not among the {len(numbers)} numbered speakers")
            return numbers[speaker]

        batch, ids = batch.map_rows(look_up, map(tables.as_text, tables.values(batch.table, "speaker")))
        return batch.with_columns({self.column.name: pa.array(ids, self.column.type)})
