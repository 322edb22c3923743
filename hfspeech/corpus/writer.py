"""The second pass: normalise each shard's rows, write them as Parquet, and free the scratch."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from hfspeech import tables
from hfspeech.columns import INPUT_FEATURES, Column
from hfspeech.corpus.statistics import Statistics
from hfspeech.files import replacing, write_text
from hfspeech.plan.sharding import Shard
from hfspeech.pool import Pool
from hfspeech.progress import progress_bar
from hfspeech.scan.job import Job
from hfspeech.scan.result import Scan
from hfspeech.scan.shard import kept_batches
from hfspeech.schemas import schema_of
from hfspeech.stages.batch import Batch, Stage, run_stages

_FLOAT16_MAX = float(np.finfo(np.float16).max)
_HALVES = pa.list_(pa.list_(pa.float16()))
_PARQUET_OPTIONS = {
    # Features neither repeat nor compress, and trying costs five times the writing.
    "use_dictionary": False,
    "compression": dict.fromkeys(("id", "text", "speaker", "labels.list.element", "phone_ids.list.element"), "snappy"),
    "write_statistics": False,
    "write_batch_size": 1 << 14,
}


def write_shards(scan: Scan, statistics: Statistics, dtype: str, pool: Pool) -> dict[str, str]:
    """Write every shard that has rows, as load_dataset refuses one without. Returns each file's name and hash."""
    bounds = np.searchsorted(scan.shard_of, np.arange(len(scan.plan.shards) + 1)).tolist()
    tasks, sizes = [], []
    for shard, (start, stop) in zip(scan.plan.shards, pairwise(bounds), strict=True):
        if stop > start:
            stages = statistics.normalizers(shard.split, set(scan.table["speaker"][start:stop].unique().to_pylist()))
            tasks.append((scan.job, shard, stages, set(scan.dropped.get(shard, ())), dtype))
            sizes.append(stop - start)
    hashes = {}
    with progress_bar("Writing", sum(sizes)) as advance:
        for index, hashes[index] in pool.each(_write_shard, tasks, at_once=_written_at_once(scan)):
            advance(sizes[index])
    return {_shard_name(task[1]): hashes[index] for index, task in enumerate(tasks)}


def _written_at_once(scan: Scan) -> int:
    """A shard being written is on disk twice, so even the largest must together be at most a quarter of the corpus."""
    largest_first = np.sort(np.bincount(scan.shard_of, scan.table["length"].to_numpy()))[::-1]
    return max(1, int(np.count_nonzero(largest_first.cumsum() <= largest_first.sum() / 4)))


def _shard_name(shard: Shard) -> str:
    return f"data/{shard.split}/{shard.index:05d}.parquet"


def _write_shard(job: Job, shard: Shard, stages: list[Stage], dropped: Collection[int], dtype: str) -> str:
    done, target = job.file(shard, "written"), job.folder / "corpus" / _shard_name(shard)
    if not done.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        rows = (run_stages(stages, Batch(table)).table for table in kept_batches(job, shard, dropped))
        with replacing(job.file(shard, "parquet")) as temporary:
            _write_parquet(temporary, rows, job.columns, dtype)
        job.file(shard, "parquet").replace(target)
        write_text(done, _hash(target))
    job.file(shard, "rows").unlink(missing_ok=True)
    return done.read_text()


def _write_parquet(path: Path, batches: Iterable[pa.Table], columns: list[Column], dtype: str) -> None:
    """Each batch becomes a row group, small enough for the Hub's viewer."""
    name = INPUT_FEATURES.name
    halved = dtype == "float16" and any(column.name == name for column in columns)
    schema = schema_of(
        replace(column, type=_HALVES) if halved and column.name == name else column for column in columns
    )
    with pa.OSFile(str(path), "wb") as file, pq.ParquetWriter(file, schema, **_PARQUET_OPTIONS) as writer:
        for table in filter(len, batches):
            if halved:
                frames, lengths = tables.column_to_matrices(table[name])
                halves = np.clip(frames, -_FLOAT16_MAX, _FLOAT16_MAX).astype(np.float16)
                table = tables.put(table, **{name: tables.matrices_to_column(halves, lengths)})
            writer.write_table(tables.as_schema(schema, table))


def _hash(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()
