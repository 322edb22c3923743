"""The stages that work on waveforms: decode, measure, condition, compute features, keep."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from hfspeech import tables
from hfspeech.audio import waveform
from hfspeech.audio.decode import AudioReader, AudioSource, Clip, own_flac
from hfspeech.audio.video import warn_of_track
from hfspeech.columns import AUDIO, DURATION, INPUT_FEATURES, LENGTH, ROW_INPUT, SPEED, Column
from hfspeech.errors import RowError
from hfspeech.features.feature_files import load_features
from hfspeech.features.front_end import FrontEnd
from hfspeech.manifests.fields import WRITTEN_PATH
from hfspeech.manifests.ids import OUTSIDE
from hfspeech.stages.batch import Batch
from hfspeech.stages.segments import Segment, segments, stored_names, with_keys

if TYPE_CHECKING:
    from hfspeech.audio.measure import Measures

_Taken = TypeVar("_Taken")

STATED = "@stated"  # the duration that the manifest gave
UNTRIMMED = "@untrimmed"  # the duration before silence was trimmed
FRAMES_CUT = "@frames_cut"  # from the start, by that trimming
SHORT_OF_LEVEL = "@short_of_level"  # the dB of gain that the peaks left no room for
PRINT = "@print"  # of the clip as it was decoded; null if there is none
PRINTS = pa.list_(pa.uint32())
_UNCHANGED = "@unchanged"  # whether conditioning left the samples as they were

QUALITY_KINDS = frozenset({"noisy", "narrow_band", "long_silence", "cut_off", "flat_topped"})  # findings that need it
_PREFIX = "@quality_"

_LOADED = "@loaded_features"  # no frames where the row has a clip


@dataclass(frozen=True)
class Decode:
    """Gives each row its clip. With `spares_stored`, a row that has a feature file is not decoded.

    With `prefers_audio` too, only a row that has nothing else is spared.
    """

    spares_stored: bool = False
    audio_column: str | None = None
    prefers_audio: bool = False
    shows_local_paths: bool = False  # in a reject's detail, which a corpus would save and push
    adds = ()

    def __call__(self, batch: Batch) -> Batch:
        return self.taking(batch, lambda _: None)[0]

    def taking(self, batch: Batch, take: Callable[[Clip], _Taken]) -> tuple[Batch, list[_Taken | None]]:
        """Also what `take` gives of each clip, which it meets while that is still in the processor's cache."""

        def decode(segment: Segment, written: str | None) -> tuple[Clip | None, _Taken | None]:
            clip = self._clip(segment, written, batch.reader)
            return clip, None if clip is None else take(clip)

        located = segments(batch.table, self.audio_column)
        decoded, rows = batch.map_rows(decode, located, tables.values(batch.table, WRITTEN_PATH))
        if ROW_INPUT not in batch.table.column_names:  # the scan speaks for the rows of a plan, when all are done
            for choice in batch.reader.track_choices:
                warn_of_track(choice)  # with no file's name, so that Python shows it once
        return replace(decoded, clips=[clip for clip, _ in rows]), [taken for _, taken in rows]

    def _clip(self, segment: Segment, written: str | None, reader: AudioReader) -> Clip | None:
        if self.spares_stored and segment.features_path and not (self.prefers_audio and segment.source):
            return None
        try:
            return segment.read(reader)
        except RowError as fault:
            can_show = written and (self.shows_local_paths or not re.search(OUTSIDE, written.replace("\\", "/")))
            if fault.reason == "missing_audio" and segment.source and can_show:
                raise RowError(fault.reason, f"there is no file {written}") from None
            raise


@dataclass(frozen=True)
class DecodeAndMeasure:
    """Also adds what the findings need of the source audio, and what finds it again: its keys and its print."""

    decode: Decode
    adds = ()

    def __call__(self, batch: Batch) -> Batch:
        batch, rows = self.decode.taking(batch, measures_and_print)
        prints = pa.array([row and row[1] for row in rows], PRINTS)
        batch = with_measures(batch, [row and row[0] for row in rows])
        return replace(batch, table=with_keys(batch.table)).with_columns({PRINT: prints})


def measures_and_print(clip: Clip) -> tuple["Measures", np.ndarray]:
    from hfspeech.audio.measure import measure  # these load Numba
    from hfspeech.features.audio_prints import audio_print

    return measure(clip), audio_print(clip.samples, clip.rate)


def with_measures(batch: Batch, measured: Sequence["Measures | None"]) -> Batch:
    """Each of their fields as a working column."""
    from hfspeech.audio.measure import Measures

    columns = {STATED: batch.table["duration"]}
    for name, kind in Measures.__annotations__.items():
        values = [measures and getattr(measures, name) for measures in measured]
        columns[f"@{name}"] = pa.array(values, pa.float32() if kind is float else pa.int64())
    return batch.with_columns(columns)


class _Conditioned(NamedTuple):
    clip: Clip | None
    seconds: float | None
    length: int | None = None
    short_of_level: float | None = None


@dataclass(frozen=True)
class ConditionAudio:
    """Trims each clip and brings it to its speed, rate and level. Sets `duration`, as decoded, and `length`."""

    front_end: FrontEnd
    adds = (DURATION, LENGTH)

    def __call__(self, batch: Batch) -> Batch:
        front_end = self.front_end
        if front_end.trim_silence:
            return ConditionAudio(replace(front_end, trim_silence=False))(_trimmed(batch, front_end))
        speeds, stated = tables.values(batch.table, SPEED), tables.values(batch.table, "duration")
        batch, rows = batch.map_rows(self._condition, batch.clips, speeds, stated)
        clips = [row.clip for row in rows]
        unchanged = [old and new and new.samples is old.samples for old, new in zip(batch.clips, clips, strict=True)]
        return replace(batch, clips=clips).with_columns(
            {
                _UNCHANGED: pa.array(unchanged, pa.bool_()),
                DURATION.name: pa.array([row.seconds for row in rows], DURATION.type),
                LENGTH.name: pa.array([row.length for row in rows], LENGTH.type),
                SHORT_OF_LEVEL: pa.array([row.short_of_level for row in rows], pa.float32()),
            }
        )

    def _condition(self, clip: Clip | None, speed: float | None, stated: float | None) -> _Conditioned:
        if clip is None:
            return _Conditioned(None, stated)
        rate, new_rate = clip.rate * (speed or 1.0), self.front_end.sampling_rate
        samples, short = self.front_end.levelled(waveform.resample(clip.samples, rate, new_rate), new_rate)
        conditioned = clip._replace(samples=samples, rate=new_rate)
        return _Conditioned(conditioned, len(clip.samples) / rate, self.front_end.num_frames(len(samples)), short)


def _trimmed(batch: Batch, front_end: FrontEnd) -> Batch:
    """The batch with shorter clips, and a record of what was cut."""

    def trim(clip: Clip | None, speed: float | None) -> tuple[Clip, float, int]:
        if clip is None:
            raise RowError("missing_audio", "trimming needs audio, but the row names only stored features")
        rate = clip.rate * (speed or 1.0)
        samples, frames_cut = front_end.trim(clip.samples, rate)
        return clip._replace(samples=samples), len(clip.samples) / rate, frames_cut

    batch, rows = batch.map_rows(trim, batch.clips, tables.values(batch.table, SPEED))
    return replace(batch, clips=[clip for clip, _, _ in rows]).with_columns(
        {
            UNTRIMMED: pa.array([seconds for _, seconds, _ in rows], pa.float64()),
            FRAMES_CUT: pa.array([frames for _, _, frames in rows], pa.int64()),
        }
    )


@dataclass(frozen=True)
class KeepAudio:
    """Adds `audio`: the conditioned clip, as FLAC."""

    front_end: FrontEnd
    audio_column: str | None = None

    @property
    def adds(self) -> tuple[Column, ...]:
        return (replace(AUDIO, sampling_rate=self.front_end.sampling_rate),)

    def __call__(self, batch: Batch) -> Batch:
        located = zip(segments(batch.table, self.audio_column), batch.table[_UNCHANGED].to_pylist(), strict=True)
        sources = [segment.source if is_unchanged else None for segment, is_unchanged in located]
        batch, files = batch.map_rows(self._encode, batch.clips, batch.table[LENGTH.name].to_pylist(), sources)
        names = stored_names(batch.table, self.audio_column)  # the Hub's viewer goes by their suffix
        cells = [{"bytes": file, "path": name} for file, name in zip(files, names, strict=True)]
        return batch.with_columns({AUDIO.name: pa.array(cells, AUDIO.type)})

    def _encode(self, clip: Clip | None, length: int, source: AudioSource | None) -> bytes:
        """`source` is where the clip's very samples came from, whose own frames may serve."""
        assert clip is not None
        samples, preset = clip.samples, self.front_end.preset
        if preset and preset.trains_on_audio:  # a vocoder needs exactly one hop of samples for each frame
            wanted = length * preset.hop
            samples = np.pad(samples[:wanted], (0, max(0, wanted - len(samples))), mode="edge")
        return (source and own_flac(source, clip, samples, clip.rate)) or waveform.encode(samples, clip.rate)


@dataclass(frozen=True)
class MeasureQuality:
    """Adds each field of the source audio's `Quality`, as a working column."""

    trimmed: bool = False  # the clips are about to lose the silence at their ends
    adds = ()

    @staticmethod
    def load_kernels() -> None:
        from hfspeech.audio.measure import measure_quality

        measure_quality(np.sin(np.arange(8000, dtype=np.float32)), 8000)

    def __call__(self, batch: Batch) -> Batch:
        from hfspeech.audio.measure import (
            Quality,
            measure_quality,  # loads Numba
        )

        measured = [clip and measure_quality(clip.samples, clip.rate, trimmed=self.trimmed) for clip in batch.clips]
        return batch.with_columns(
            {
                _PREFIX + name: pa.array([quality and quality[field] for quality in measured], pa.float32())
                for field, name in enumerate(Quality._fields)
            }
        )


def quality_columns(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """What the stage added, by the fields' own names. Empty if it did not run."""
    return {name.removeprefix(_PREFIX): table[name] for name in table.column_names if name.startswith(_PREFIX)}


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
