"""Cutting a split's rows into shards and batches, by an estimate of their audio that opens only a few files."""

import contextlib
import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.audio import locations
from hfspeech.audio.decode import AudioReader, AudioSource
from hfspeech.columns import ESTIMATED_SECONDS, ROW
from hfspeech.errors import RowError
from hfspeech.features.feature_files import load_features
from hfspeech.limits import MAX_UTTERANCE_SECONDS
from hfspeech.pool import CRASHED, Pool
from hfspeech.splits import Role
from hfspeech.stages.segments import segments
from hfspeech.stored.corpus import Shard

BATCH_SECONDS = 240  # 8 MB of 80-bin features
ROW_SECONDS = 0.1  # what a row costs beyond its audio
STAMPS = ("@size", "@time", "@suffix", ESTIMATED_SECONDS)
_SAMPLE = 64  # files of each suffix
_USUAL_SECONDS_PER_BYTE = 1 / 32000
_USUAL_UTTERANCE_SECONDS = 5.0

_THREADS = 64
_GROUP = 64  # files between two looks at the clock
_SLOW_SECONDS = 1e-4  # for one request. A local disk answers sooner than a thread can be handed the task.


class Sharder:
    """Writes one split's rows as shards of batches. Where they are cut depends on the rows alone."""

    def __init__(self, split: str, role: Role, prefix: Path, shard_seconds: float, *, carved: bool = False) -> None:
        self._like = Shard(split, 0, prefix, 0, role, carved)
        self._prefix, self._shard_seconds = prefix, shard_seconds
        self._shards: list[Shard] = []
        self._open = contextlib.ExitStack()
        self._writer: Any = None
        self._rows, self._seconds = 0, 0.0

    @property
    def _path(self) -> Path:
        return Path(f"{self._prefix}-{len(self._shards):05d}")

    def add(self, table: pa.Table) -> None:
        edges = np.concatenate([[0], np.cumsum(table[ESTIMATED_SECONDS].to_numpy() + ROW_SECONDS)])
        batch_seconds = self._shard_seconds / math.ceil(self._shard_seconds / BATCH_SECONDS)
        start = 0
        while start < len(table):
            stop = min(int(np.searchsorted(edges, edges[start] + batch_seconds)), len(table))
            batch = table[start:stop].append_column(ROW, pa.array(np.arange(self._rows, self._rows + stop - start)))
            if self._writer is None:
                file = self._open.enter_context(pa.OSFile(str(self._path), "wb"))
                self._writer = self._open.enter_context(pa.ipc.new_stream(file, batch.schema))
            self._writer.write_table(batch.combine_chunks())
            self._rows, self._seconds, start = self._rows + len(batch), self._seconds + edges[stop] - edges[start], stop
            if self._seconds >= self._shard_seconds:
                self.finish()

    def finish(self) -> list[Shard]:
        if self._rows:
            self._open.close()
            self._shards.append(replace(self._like, index=len(self._shards), path=self._path, rows=self._rows))
            self._writer, self._rows, self._seconds = None, 0, 0.0
        return self._shards


def shard_seconds(total: float) -> float:
    """Many shards for a small corpus, to keep the cores busy; 4 hours (460 MB) for a large one, as the Hub likes.

    Past 36,000 hours they grow again, since a folder on the Hub holds at most 10,000 files.
    """
    return max(120, min(4 * math.sqrt(total), 4 * 3600), total / 9000)


class Sizer:
    def __init__(self) -> None:
        self._samples: dict[str, list[tuple[AudioSource, int]]] = defaultdict(list)
        self._strides: dict[str, int] = defaultdict(lambda: 1)
        self._seen: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()
        self._stated_seconds = 0.0
        self._seconds_per_byte: dict[str, float] = {}
        self._stored: list[str] = []
        self.stored_width: int | None = None

    def stamp(self, table: pa.Table) -> pa.Table:
        """Add each row's file size, time and suffix, and the seconds of those whose file's size says nothing."""
        sizes, times, suffixes, stated = [], [], [], []
        located = segments(table)
        places = [segment.source or segment.features_path or "" for segment in located]
        stamps = stamp_all(place for place in places if isinstance(place, str))
        for segment, place, frames in zip(located, places, tables.values(table, "num_frames"), strict=True):
            size, time = (len(place), 0) if isinstance(place, bytes) else stamps[place]
            suffix, seconds = "", 0.0
            if size and segment.source is None:
                seconds = segment.duration or (frames / 100 if frames else _USUAL_UTTERANCE_SECONDS)
                if len(self._stored) < _SAMPLE:
                    self._stored.append(str(place))
            elif size and segment.offset is not None and segment.duration is not None:
                seconds = segment.duration
            elif size and segment.stop_sample is not None:
                seconds = (segment.stop_sample - (segment.start_sample or 0)) / 16000
            elif size:
                suffix = "embedded" if isinstance(place, bytes) else locations.file_of(place)[-4:].lower()
                size = size if isinstance(place, bytes) else min(size, locations.member_size(place) or size)
                self._sample(suffix, place, size)
            sizes.append(size)
            times.append(time)
            suffixes.append(suffix)
            stated.append(min(max(seconds, 0.0), MAX_UTTERANCE_SECONDS))
        self._stated_seconds += sum(stated)
        return tables.put(table, **dict(zip(STAMPS, (sizes, times, suffixes, stated), strict=True)))

    def _sample(self, suffix: str, source: AudioSource, size: int) -> None:
        """Keep files evenly spread over all those seen so far."""
        self._bytes[suffix] += size
        if self._seen[suffix] % self._strides[suffix] == 0:
            self._samples[suffix].append((source, size))
            if len(self._samples[suffix]) == _SAMPLE:
                del self._samples[suffix][1::2]
                self._strides[suffix] *= 2
        self._seen[suffix] += 1

    def calibrate(self, pool: Pool) -> None:
        """In a worker, since even a header can crash a decoder."""
        if self._samples and (measured := pool.run(_seconds_per_byte, dict(self._samples))) is not CRASHED:
            self._seconds_per_byte = measured
        if self._stored and not self._samples and (width := pool.run(_usual_width, self._stored)) is not CRASHED:
            self.stored_width = width

    def _scale(self, suffix: str) -> float:
        return self._seconds_per_byte.get(suffix, _USUAL_SECONDS_PER_BYTE) if suffix else 0.0

    @property
    def total_seconds(self) -> float:
        return self._stated_seconds + sum(size * self._scale(suffix) for suffix, size in self._bytes.items())

    def seconds(self, table: pa.Table) -> np.ndarray:
        suffixes = pc.unique(table["@suffix"])
        scales = np.array(list(map(self._scale, suffixes.to_pylist())))[
            pc.index_in(table["@suffix"], suffixes).to_numpy()
        ]
        return table[ESTIMATED_SECONDS].to_numpy() + np.minimum(
            table["@size"].to_numpy() * scales, MAX_UTTERANCE_SECONDS
        )


def _seconds_per_byte(samples: dict[str, list[tuple[AudioSource, int]]]) -> dict[str, float]:
    measured = {}
    for suffix, files in list(samples.items())[:_SAMPLE]:
        seconds, total = 0.0, 0
        for source, size in files:
            with contextlib.suppress(RowError), AudioReader() as reader:
                count, rate = reader.header(source)
                if count / rate <= MAX_UTTERANCE_SECONDS:
                    seconds, total = seconds + count / rate, total + size
        if total:
            measured[suffix] = seconds / total
    return measured


def _usual_width(paths: list[str]) -> int | None:
    widths: Counter[int] = Counter()
    for path in paths:
        with contextlib.suppress(RowError):
            widths[load_features(path).shape[1]] += 1
    return widths.most_common(1)[0][0] if widths else None


def stamp_all(places: Iterable[str]) -> dict[str, tuple[int, int]]:
    """`locations.stamp` of each place, with one request for each file."""
    file_of = {place: locations.file_of(place) for place in places}
    files = list(dict.fromkeys(file_of.values()))
    stamps: list[tuple[int, int]] = []
    started = time.perf_counter()
    while len(stamps) < len(files):
        stamps += map(locations.stamp, files[len(stamps) : len(stamps) + _GROUP])
        if time.perf_counter() - started > _SLOW_SECONDS * len(stamps):
            with ThreadPoolExecutor(_THREADS) as threads:
                stamps += threads.map(locations.stamp, files[len(stamps) :])
    by_file = dict(zip(files, stamps, strict=True))
    return {place: by_file[file] for place, file in file_of.items()}
