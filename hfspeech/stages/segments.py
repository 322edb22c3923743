"""Where each row's audio is."""

import contextlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from hfspeech import tables
from hfspeech.audio.decode import AudioReader, AudioSource, Clip
from hfspeech.errors import HfspeechError, RowError
from hfspeech.features.stored import load_features
from hfspeech.manifests.embedded import audio_source


class Segment(NamedTuple):
    source: AudioSource | None
    offset: float | None
    duration: float | None
    channel: int | None
    start_sample: int | None
    stop_sample: int | None
    unsupported: str | None
    features_path: str | None

    @property
    def is_part(self) -> bool:
        return (self.offset, self.channel, self.start_sample) != (None, None, None)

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
        segment = self.in_seconds(reader)
        return reader.read(self.source, offset=segment.offset, duration=segment.duration, channel=segment.channel)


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
    found = segments(table, audio_column)
    durations, frames = tables.values(table, "duration"), tables.values(table, "num_frames")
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
