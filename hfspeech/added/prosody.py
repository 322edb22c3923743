"""`pitch` and `energy`: one value for each phone of an aligned row, and otherwise for each frame."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from hfspeech import tables
from hfspeech.added.base import AddedColumn
from hfspeech.audio.decode import Clip
from hfspeech.columns import DURATION_LABELS, Column
from hfspeech.errors import HfspeechError, RowError
from hfspeech.features import prosody
from hfspeech.stages.batch import Batch

_FLOATS = pa.list_(pa.float32())


@dataclass(frozen=True)
class _Contour(AddedColumn):
    def __post_init__(self) -> None:
        if not (self.front_end.has_features and self.front_end.reads_audio):
            raise HfspeechError(
                f"{self.column.name} is measured in the audio, on the frames of its features, so it cannot go with "
                f"--features {self.front_end.feature_type}. Give audio, and a preset such as --features parakeet."
            )

    def by_frame(self, samples: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, batch: Batch) -> Batch:
        batch, rows = batch.map_rows(self._measure, batch.clips, tables.values(batch.table, DURATION_LABELS.name))
        return batch.with_columns({self.column.name: pa.array(rows, self.column.type)})

    def _measure(self, clip: Clip | None, durations: list[int] | None) -> np.ndarray:
        if clip is None:
            raise RowError("missing_audio", f"{self.column.name} needs audio, but the row names only stored features")
        values = self.by_frame(clip.samples)
        if durations is None:
            return values.astype(np.float32)
        if sum(durations) != len(values) or min(durations) < 0:
            raise RowError("bad_alignment", f"durations that sum to {sum(durations)} do not fit {len(values)} frames")
        return prosody.phone_means(values, durations).astype(np.float32)


class Pitch(_Contour):
    column = Column(
        "pitch", _FLOATS, "Log pitch, normalised, for each phone or else each frame.", padding=0, has_statistics=True
    )

    def by_frame(self, samples: np.ndarray) -> np.ndarray:
        return prosody.log_pitch(samples, self.front_end.sampling_rate, self.front_end.spectrogram.framing)


class Energy(_Contour):
    column = Column(
        "energy", _FLOATS, "Energy, normalised, for each phone or else each frame.", padding=0, has_statistics=True
    )

    def by_frame(self, samples: np.ndarray) -> np.ndarray:
        return prosody.energy(samples, self.front_end.spectrogram.framing)
