"""A table's audio: its durations and its features."""

import contextlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from hfspeech import tables
from hfspeech.audio import waveform
from hfspeech.audio.decode import AudioReader, Clip, Source
from hfspeech.errors import HfspeechError, RowError
from hfspeech.features.extractor import SpeechFeatureExtractor
from hfspeech.features.spectrogram import PRESETS
from hfspeech.features.stored import load_features
from hfspeech.manifests.embedded import audio_source
from hfspeech.steps.alignment import align, alignments, is_aligned
from hfspeech.text.base import IDS


class Segment(NamedTuple):
    """Where a row's audio is."""

    source: Source | None
    offset: float | None
    duration: float | None
    channel: int | None
    start_sample: int | None
    stop_sample: int | None
    unsupported: str | None
    features_path: str | None

    def in_seconds(self, reader: AudioReader) -> "Segment":
        if self.start_sample is None or self.source is None:
            return self
        samples, rate = reader.header(self.source)
        stop = samples if self.stop_sample is None else self.stop_sample
        return self._replace(offset=self.start_sample / rate, duration=(stop - self.start_sample) / rate)

    def read(self, reader: AudioReader) -> Clip:
        if self.source is None and self.unsupported:
            raise RowError("unsupported_audio", self.unsupported)
        if self.source is None:
            raise RowError(
                "missing_audio", f"the row names {'only stored features' if self.features_path else 'no audio'}"
            )
        return reader.read(self.source, *self.in_seconds(reader)[1:4])


def audio_columns(names: list[str], chosen: str | None) -> list[str]:
    found = [name for name in ([chosen] if chosen else ["audio", "audio_path"]) if name in names]
    if not found:
        raise HfspeechError(f"There is no column {chosen or 'audio'!r} among {names}. Name it with audio_column=.")
    return found


def segments(table: pa.Table, audio_column: str | None = None) -> list[Segment]:
    cells = zip(*(table[name].to_pylist() for name in audio_columns(table.column_names, audio_column)), strict=True)
    sources = [next(filter(None, map(audio_source, row)), None) for row in cells]
    # In a dataset that is not from read_manifest, a column called `offset` or `channel` could mean anything.
    described = table if "audio_path" in table.column_names else table.select([])
    return list(map(Segment, sources, *(tables.values(described, name) for name in Segment._fields[1:])))


def with_durations(table: pa.Table, audio_column: str | None = None) -> pa.Table:
    """Read from headers what the manifest leaves unsaid. Where that fails it stays null, for decoding to report."""
    if "start_sample" not in table.column_names and not np.isnan(tables.numbers(table, "duration")).any():
        return table
    found, durations, frames = (
        segments(table, audio_column),
        tables.values(table, "duration"),
        tables.values(table, "num_frames"),
    )
    with AudioReader() as reader:
        for row, segment in enumerate(found):
            with contextlib.suppress(RowError):
                found[row] = segment = segment.in_seconds(reader)
                if segment.start_sample is not None:
                    durations[row] = segment.duration
                elif segment.source is not None and durations[row] is None:
                    samples, rate = reader.header(segment.source)
                    durations[row] = samples / rate - (segment.offset or 0)
                elif segment.features_path and frames[row] is None:
                    frames[row] = len(load_features(segment.features_path))
    table = tables.put(table, duration=pa.array(durations, pa.float64()))
    if "features_path" in table.column_names:
        table = tables.put(table, num_frames=pa.array(frames, pa.float64()))
    return tables.put(table, offset=pa.array([segment.offset for segment in found], pa.float64()))


class _Row(NamedTuple):
    duration: float
    length: int
    features: np.ndarray | None
    samples: np.ndarray | None
    clip: Clip | None


@dataclass(frozen=True)
class Featurizer:
    """Decodes each row once. Sets `duration` to the decoded length and adds `length`, and as asked:

    `input_features` if `compute`, `audio` if `keep_audio`, the columns of `Measures` if `measure`; and for aligned
    rows, `duration_labels`.
    """

    extractor: SpeechFeatureExtractor
    audio_column: str | None = None
    compute: bool = True
    keep_audio: bool = False
    measure: bool = False

    def __call__(self, table: pa.Table, reader: AudioReader) -> tables.Sorted:
        from hfspeech.audio.measure import Measures, measure

        faults: dict[int, RowError] = {}
        durations, lengths, matrices, audio, measures, aligned = [], [], [], [], [], []
        speeds = tables.values(table, "speed") if self.measure else [None] * len(table)
        described = zip(segments(table, self.audio_column), speeds, alignments(table), strict=True)
        for position, (segment, speed, alignment) in enumerate(described):
            try:
                row = self._featurize(segment, speed or 1.0, reader)
                if alignment:
                    aligned.append(align(alignment, row.duration, row.length, self.extractor))
            except RowError as fault:
                faults[position] = fault
                continue
            durations.append(row.duration)
            lengths.append(row.length)
            matrices.append(row.features)
            if self._keeps_audio:
                audio.append(self._encode(row))
            if self.measure:
                measures.append(measure(row.clip) if row.clip else (None,) * len(Measures._fields))

        kept, rejects = tables.sort_out(table, faults)
        columns = {"duration": pa.array(durations, pa.float64())}
        if self._computes:
            frames = np.concatenate([np.empty((0, self.extractor.feature_size), np.float32), *matrices])
            columns["input_features"] = tables.matrices_to_column(frames, lengths)
        columns["length"] = pa.array(lengths, pa.int32())
        if self._keeps_audio:
            columns["audio"] = pa.array(audio, tables.AUDIO)
        if is_aligned(table):
            columns["phones"] = pa.array([phones for phones, _ in aligned], pa.list_(pa.string()))
            columns["duration_labels"] = pa.array([frames for _, frames in aligned], IDS)
        for index, (name, kind) in enumerate(Measures.__annotations__.items() if self.measure else ()):
            columns[name] = pa.array([row[index] for row in measures], pa.float32() if kind is float else pa.int64())
        return tables.Sorted(tables.put(kept, **columns), rejects)

    @property
    def _computes(self) -> bool:
        return self.compute and self.extractor.feature_type != "none"

    @property
    def _keeps_audio(self) -> bool:
        return self.keep_audio or (self.compute and self.extractor.feature_type == "none")

    def _featurize(self, segment: Segment, speed: float, reader: AudioReader) -> _Row:
        extractor = self.extractor
        if segment.features_path and not self._keeps_audio and extractor.feature_type in ("stored", *PRESETS):
            features = load_features(segment.features_path)
            if features.shape[1] != extractor.feature_size:
                raise RowError(
                    "bad_features", f"{features.shape[1]} columns where {extractor.feature_size} are expected"
                )
            if not len(features):
                raise RowError("too_short", "the stored features have no frames")
            if not np.isfinite(features).all():
                raise RowError("non_finite", "the stored features hold NaN or infinite values")
            seconds = segment.duration or len(features) * extractor.hop_length / extractor.sampling_rate
            return _Row(seconds, len(features), extractor._normalize(features, extractor.cmvn), None, None)
        clip = segment.read(reader)
        if extractor.feature_type == "stored":
            raise RowError("bad_features", "the row has audio, but the others have stored features")
        samples = extractor._condition(clip.samples, clip.rate * speed)
        length, computed = extractor._num_frames(len(samples)), None
        if self._computes:
            computed = extractor._spectrogram.compute(samples)
            if not np.isfinite(computed[:, -1].sum()):  # an overflow anywhere in a frame reaches every bin
                raise RowError("non_finite", "the samples are so large that the features overflow")
            computed = extractor._normalize(computed, extractor.cmvn)
        return _Row(len(clip.samples) / (clip.rate * speed), length, computed, samples, clip)

    def _encode(self, row: _Row) -> dict[str, Any]:
        assert row.samples is not None
        samples, preset = row.samples, PRESETS.get(self.extractor.feature_type)
        if preset and preset.trains_on_audio:  # a vocoder needs exactly one hop of samples for each frame
            wanted = row.length * preset.hop
            samples = np.pad(samples[:wanted], (0, max(0, wanted - len(samples))), mode="edge")
        # The Hub's viewer takes the format from the name.
        return {"bytes": waveform.encode(samples, self.extractor.sampling_rate), "path": "audio.flac"}
