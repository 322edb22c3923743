"""The stages that give rows their features: from a file of another toolkit's, or from the clip."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hfspeech import tables
from hfspeech.audio.decode import Clip
from hfspeech.columns import DURATION, INPUT_FEATURES, LENGTH, Column
from hfspeech.errors import RowError
from hfspeech.features.front_end import FrontEnd
from hfspeech.features.stored import load_features
from hfspeech.stages.batch import Batch

_LOADED = "@loaded_features"  # no frames where the row has a clip


@dataclass(frozen=True)
class LoadFeatures:
    """Reads the feature files of the rows that have no clip, and sets their `duration` and `length`."""

    front_end: FrontEnd
    adds = ()

    def __call__(self, batch: Batch) -> Batch:
        if self.front_end.reads_audio and all(batch.clips):
            return batch
        batch, matrices = batch.map_rows(self._load, batch.clips, tables.values(batch.table, "features_path"))
        durations, lengths = tables.values(batch.table, DURATION.name), tables.values(batch.table, LENGTH.name)
        for row, matrix in enumerate(matrices):
            if frames := len(matrix):
                lengths[row] = frames
                durations[row] = durations[row] or frames * self.front_end.hop_length / self.front_end.sampling_rate
        return batch.with_columns(
            {
                DURATION.name: pa.array(durations, DURATION.type),
                LENGTH.name: pa.array(lengths, LENGTH.type),
                _LOADED: _as_column(matrices, self.front_end.width),
            }
        )

    def _load(self, clip: Clip | None, path: str) -> np.ndarray:
        width = self.front_end.width
        if clip is not None:
            if not self.front_end.reads_audio:
                raise RowError("bad_features", "the row has audio, but the others have stored features")
            return np.empty((0, width), np.float32)
        features = load_features(path)
        if features.shape[1] != width:
            raise RowError("bad_features", f"{features.shape[1]} columns where {width} are expected")
        if not len(features):
            raise RowError("too_short", "the stored features have no frames")
        if not np.isfinite(features).all():
            raise RowError("non_finite", "the stored features hold NaN or infinite values")
        return features


@dataclass(frozen=True)
class Features:
    """Adds `input_features`, not yet normalised."""

    front_end: FrontEnd

    @property
    def adds(self) -> tuple[Column, ...]:
        return (replace(INPUT_FEATURES, width=self.front_end.width),)

    def __call__(self, batch: Batch) -> Batch:
        loaded: list[np.ndarray] | list[None] = [None] * len(batch.table)
        if _LOADED in batch.table.column_names:
            loaded = tables.each_matrix(*tables.column_to_matrices(batch.table[_LOADED]))
        batch, matrices = batch.map_rows(self._compute, batch.clips, loaded)
        return batch.with_columns({INPUT_FEATURES.name: _as_column(matrices, self.front_end.width)})

    def _compute(self, clip: Clip | None, loaded: np.ndarray) -> np.ndarray:
        if clip is None:
            return loaded
        features = self.front_end.spectrogram.compute(clip.samples)
        if not np.isfinite(features[:, -1].sum()):  # an overflow anywhere in a frame reaches every bin
            raise RowError("non_finite", "the samples are so large that the features overflow")
        return features


def _as_column(matrices: list[np.ndarray], width: int) -> pa.Array:
    frames = np.concatenate([np.empty((0, width), np.float32), *matrices])
    return tables.matrices_to_column(frames, map(len, matrices))
