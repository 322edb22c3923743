"""`snr` and `bandwidth`: how each clip sounds at the corpus's rate, to filter, weight or condition on."""

import pyarrow as pa

from hfspeech.added.base import AddedColumn
from hfspeech.audio import quality
from hfspeech.columns import Column
from hfspeech.stages.batch import Batch


class Snr(AddedColumn):
    column = Column("snr", pa.float32(), "The estimated signal-to-noise ratio, in dB.", padding=0)

    def __call__(self, batch: Batch) -> Batch:
        values = [clip and quality.snr(clip.samples, clip.rate) for clip in batch.clips]
        return batch.with_columns({self.column.name: pa.array(values, self.column.type)})


class Bandwidth(AddedColumn):
    column = Column("bandwidth", pa.float32(), "The highest frequency that holds sound, in Hz.", padding=0)

    def __call__(self, batch: Batch) -> Batch:
        values = [clip and quality.bandwidth(clip.samples, clip.rate) for clip in batch.clips]
        return batch.with_columns({self.column.name: pa.array(values, self.column.type)})
