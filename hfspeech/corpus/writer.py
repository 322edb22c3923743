"""Writing each shard's rows as Parquet: during the scan, or from its scratch once the statistics are known."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from hfspeech import tables
from hfspeech.columns import INPUT_FEATURES, Column
from hfspeech.corpus.statistics import Statistics, known_statistics
from hfspeech.files import replacing, write_text
from hfspeech.plan.sharding import Shard
from hfspeech.pool import Pool
from hfspeech.progress import progress_bar
from hfspeech.recipe.resolver import Recipe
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


def writing_at_once(job: Job, recipe: Recipe) -> Job:
    """The job, with a writer if no row has to wait for the statistics or the findings of the whole corpus."""
    statistics = known_statistics(recipe.cmvn, job.added)
    if statistics is None or recipe.drop:
        return job
    return replace(job, writer=functools.partial(_write, stages=statistics.normalizers("", set()), dtype=recipe.dtype))


def write_shards(
    scan: Scan, statistics: Statistics, dtype: str, pool: Pool, meanwhile: Callable[[], object] | None = None
) -> dict[str, str]:
    """Write every shard that has rows, as load_dataset refuses one without. Returns each file's name and hash."""
    bounds = np.searchsorted(scan.shard_of, np.arange(len(scan.plan.shards) + 1)).tolist()
    tasks, sizes = [], []
    for shard, (start, stop) in zip(scan.plan.shards, pairwise(bounds), strict=True):
        if stop > start:
            stages = statistics.normalizers(shard.split, set(scan.table["speaker"][start:stop].unique().to_pylist()))
            tasks.append((scan.job, shard, stages, set(scan.dropped.get(shard, ())), dtype))
            sizes.append(stop - start)
    if scan.job.writer is not None:
        return {shard_name(task[1]): scan.job.file(task[1], "written").read_text() for task in tasks}
    hashes = {}
    with progress_bar("Writing", sum(sizes)) as advance:
        for index, written in pool.each(
            _write_from_scratch, tasks, at_once=_written_at_once(scan), meanwhile=meanwhile
        ):
            hashes[index] = written
            advance(sizes[index])
    return {shard_name(task[1]): hashes[index] for index, task in enumerate(tasks)}


def _written_at_once(scan: Scan) -> int:
    """A shard being written is on disk twice, so even the largest must together be at most a quarter of the corpus."""
    largest_first = np.sort(np.bincount(scan.shard_of, scan.table["length"].to_numpy()))[::-1]
    return max(1, int(np.count_nonzero(largest_first.cumsum() <= largest_first.sum() / 4)))


def shard_name(shard: Shard) -> str:
    return f"data/{shard.split}/{shard.index:05d}.parquet"


def _write_from_scratch(job: Job, shard: Shard, stages: Sequence[Stage], dropped: Collection[int], dtype: str) -> str:
    if not job.file(shard, "written").exists():
        _write(job, shard, kept_batches(job, shard, dropped), stages, dtype)
    job.file(shard, "rows").unlink(missing_ok=True)
    return job.file(shard, "written").read_text()


def _write(job: Job, shard: Shard, batches: Iterable[pa.Table], stages: Sequence[Stage], dtype: str) -> None:
    """Normalise and write the rows, if there are any. The shard's `written` file then holds their hash."""
    rows = (run_stages(stages, Batch(table)).table for table in batches if len(table))
    if (first := next(rows, None)) is None:
        return
    target = job.folder / "corpus" / shard_name(shard)
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(job.file(shard, "parquet")) as temporary:
        _write_parquet(temporary, chain([first], rows), job.columns, dtype)
    job.file(shard, "parquet").replace(target)
    write_text(job.file(shard, "written"), _hash(target))


def _write_parquet(path: Path, batches: Iterable[pa.Table], columns: list[Column], dtype: str) -> None:
    """Each batch becomes a row group, small enough for the Hub's viewer."""
    name = INPUT_FEATURES.name
    halved = dtype == "float16" and any(column.name == name for column in columns)
    schema = schema_of(
        replace(column, type=_HALVES) if halved and column.name == name else column for column in columns
    )
    with pa.OSFile(str(path), "wb") as file, pq.ParquetWriter(file, schema, **_PARQUET_OPTIONS) as writer:
        for table in batches:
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
