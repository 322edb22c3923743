"""`audio_codes`: what a neural codec makes of each clip."""

from collections.abc import Iterable
from dataclasses import asdict, replace

import numpy as np
import pyarrow as pa

from hfspeech import tables
from hfspeech.added.base import AddedColumn, Learned
from hfspeech.audio.decode import Clip
from hfspeech.columns import Column
from hfspeech.errors import HfspeechError, RowError
from hfspeech.features.codec import Codec
from hfspeech.features.codec_files import AUDIO_CODES
from hfspeech.stages.audio import SPEED
from hfspeech.stages.batch import Batch


class AudioCodes(AddedColumn):
    """`learned` is the codec: its `model` and, once that is looked up, its `codebooks` and `sampling_rate`."""

    column = Column(
        AUDIO_CODES,
        pa.list_(pa.list_(pa.int32())),
        "The codec's (frames, codebooks) array.",
        padding=0,
        mask="audio_codes_mask",
    )
    before_conditioning = True  # by way of the features' rate, a clip could lose its upper frequencies

    @property
    def adds(self) -> tuple[Column, ...]:
        return (replace(self.column, width=self._codec.codebooks),)

    @property
    def _codec(self) -> Codec:
        if not self.learned.get("model"):
            raise HfspeechError(
                "audio_codes needs a codec. Pass --codec MODEL or, in Python, the feature extractor of "
                "hfspeech.load_processor(corpus)."
            )
        if "sampling_rate" in self.learned:
            return Codec(**self.learned)
        return Codec.named(self.learned["model"], self.learned.get("codebooks"))

    def learn(self, rows: Iterable[pa.Table]) -> Learned:
        return asdict(self._codec)

    def __call__(self, batch: Batch) -> Batch:
        codec = self._codec

        def encode(clip: Clip | None, speed: float | None) -> np.ndarray:
            if clip is None:
                raise RowError("missing_audio", "a codec needs audio, but the row names only stored features")
            samples = self.front_end.condition(clip.samples, clip.rate * (speed or 1.0), codec.sampling_rate)
            if not len(samples):
                raise RowError("too_short", "the clip has no samples")
            return codec.encode(samples)

        batch, codes = batch.map_rows(encode, batch.clips, tables.values(batch.table, SPEED))
        frames = np.concatenate([np.empty((0, codec.codebooks), np.int32), *codes])
        return batch.with_columns({self.column.name: tables.matrices_to_column(frames, map(len, codes))})
