"""From the sums of the shards to statistics, and from their rows to Parquet that is normalised by those."""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from hfspeech import tables
from hfspeech.columns import INPUT_FEATURES, ROW, Column, schema_of
from hfspeech.errors import warn
from hfspeech.features.cmvn import Cmvn, cmvn_from_dict, cmvn_to_dict
from hfspeech.files import replacing, write_text
from hfspeech.pool import Pool
from hfspeech.progress import progress_bar
from hfspeech.recipe.resolver import Recipe
from hfspeech.scan.job import Job
from hfspeech.scan.scanning import Scan, Sums, kept_batches, load_sums, prints_of, sum_remaining
from hfspeech.stages.added import STATISTICS, AddedColumn, Learned
from hfspeech.stages.batch import Batch, Stage, run_stages
from hfspeech.stages.normalizing import EVERYONE, Normalize, accumulate
from hfspeech.stored.corpus import Shard, count_rows, save_index

_FLOAT16_MAX = float(np.finfo(np.float16).max)
_HALVES = pa.list_(pa.list_(pa.float16()))
_PARQUET_OPTIONS = {
    # Features neither repeat nor compress, and trying costs five times the writing.
    "use_dictionary": False,
    "compression": dict.fromkeys(("id", "text", "speaker", "labels.list.element", "phone_ids.list.element"), "snappy"),
    "write_statistics": False,
    "write_batch_size": 1 << 14,
}


@dataclass(frozen=True)
class Statistics:
    features: Cmvn | str | None  # as the feature extractor takes it: statistics, "speaker", "utterance" or None
    speakers: dict[str, dict[str, Cmvn]]  # by split, if the features go by speaker
    added: dict[str, Learned]  # by column

    @property
    def cmvn(self) -> Cmvn | None:
        """The features' statistics, if one set serves all rows."""
        return self.features if isinstance(self.features, Cmvn) else None

    def normalizers(self, split: str, speakers: set[str]) -> list[Normalize]:
        """The stages for a shard. Only its own speakers' statistics need travel to the worker."""
        stages = [
            Normalize(cmvn_from_dict(learned[STATISTICS]), name)
            for name, learned in self.added.items()
            if STATISTICS in learned
        ]
        if self.features == "speaker":
            stages.append(Normalize({speaker: self.speakers[split][speaker] for speaker in speakers}))
        elif self.features is not None:
            stages.append(Normalize(self.features))
        return stages


def known_statistics(cmvn: str | Cmvn, added: Sequence[AddedColumn]) -> Statistics | None:
    """The statistics, unless some of them have to come from the rows themselves."""
    if cmvn in ("global", "speaker"):
        return None
    if any(stage.column.has_statistics and STATISTICS not in stage.learned for stage in added):
        return None
    return Statistics(None if cmvn == "none" else cmvn, {}, {stage.column.name: stage.learned for stage in added})


def take_statistics(scan: Scan, cmvn: str | Cmvn, pool: Pool) -> Statistics:
    """`cmvn` is the recipe's: a mode, or statistics that were given."""
    by_split = _merge_sums(scan, pool)
    training: Sums = {}
    for split in scan.learned_from:
        accumulate(training, by_split[split].items())

    added = {stage.column.name: dict(stage.learned) for stage in scan.job.added}
    for name, learned in added.items():
        if (name, EVERYONE) in training:
            learned.setdefault(STATISTICS, cmvn_to_dict(training[name, EVERYONE]))
    for stage in scan.job.added:
        added[stage.column.name] = stage.published(added[stage.column.name], scan.table)
    match cmvn:
        case "none":
            return Statistics(None, {}, added)
        case "global":
            return Statistics(training[INPUT_FEATURES.name, EVERYONE], {}, added)
        case "speaker":
            speakers = {
                split: {speaker: part for (name, speaker), part in sums.items() if name == INPUT_FEATURES.name}
                for split, sums in by_split.items()
            }
            return Statistics(cmvn, speakers, added)
        case Cmvn() if (INPUT_FEATURES.name, EVERYONE) in training:
            _warn_if_foreign(cmvn, training[INPUT_FEATURES.name, EVERYONE])
    return Statistics(cmvn, {}, added)


def _merge_sums(scan: Scan, pool: Pool) -> dict[str, Sums]:
    """Add up each split's sums. Going in shard order makes the result the same for any number of workers."""
    dropped = {} if scan.job.writer else scan.dropped  # whose statistics were given
    list(pool.each(sum_remaining, [(scan.job, shard, set(rows)) for shard, rows in dropped.items()]))
    by_split: dict[str, Sums] = defaultdict(dict)
    for shard in scan.plan.shards:
        path = scan.job.file(shard, "remaining" if shard in dropped else "sums")
        accumulate(by_split[shard.split], load_sums(path).items())
    return by_split


def _warn_if_foreign(given: Cmvn, own: Cmvn) -> None:
    shifts = (own.mean - given.mean) * given.istd
    if abs(shift := shifts.mean()) > 1 or np.median(np.abs(shifts)) > 1:
        warn(
            f"With the statistics given to --cmvn, the normalised features have a mean of {shift:+.2f}, not 0. They "
            "probably came from other features: check the type, rate and scale, or use --cmvn global."
        )


def writing_at_once(job: Job, recipe: Recipe) -> Job:
    """The job, with a writer if no row has to wait for the statistics of the whole corpus."""
    statistics = known_statistics(recipe.cmvn, job.added)
    if statistics is None:
        return job
    return replace(job, writer=functools.partial(_write, stages=statistics.normalizers("", set()), dtype=recipe.dtype))


def write_shards(
    scan: Scan, statistics: Statistics, dtype: str, pool: Pool, meanwhile: Callable[[], object] | None = None
) -> dict[Shard, str | None]:
    """Write each shard that is new or has lost rows, and its index. Returns its hash, or None for one that stays.

    One with no rows is left out, as load_dataset would refuse it.
    """
    hashes: dict[Shard, str | None] = {}
    tasks = []
    for shard, rows in scan.by_shard():
        table = scan.table[rows]
        if len(table):
            hashes[shard] = None
        if len(table) and not (shard.stored_in and len(table) == shard.rows):
            stages = statistics.normalizers(shard.split, set(table["speaker"].unique().to_pylist()))
            tasks.append((scan.job, shard, stages, set(scan.dropped.get(shard, ())), dtype))
    sizes = {shard: rows.stop - rows.start for shard, rows in scan.by_shard()}
    waited = scan.job.writer is None
    with progress_bar("Writing", sum(sizes[task[1]] for task in tasks)) if waited else nullcontext(int) as advance:
        at_once = _written_at_once(scan) if waited else None
        for index, written in pool.each(_finish, tasks, at_once=at_once, meanwhile=meanwhile):
            hashes[tasks[index][1]] = written
            advance(sizes[tasks[index][1]])
    return hashes


def _written_at_once(scan: Scan) -> int:
    """A shard being written is on disk twice, so even the largest must together be at most a quarter of the corpus."""
    largest_first = np.sort(np.bincount(scan.shard_of, scan.table["length"].to_numpy()))[::-1]
    return max(1, int(np.count_nonzero(largest_first.cumsum() <= largest_first.sum() / 4)))


def _finish(job: Job, shard: Shard, stages: Sequence[Stage], dropped: Collection[int], dtype: str) -> str:
    """Bring the shard's file to exactly its kept rows, wherever those are now, and write its index."""
    measures, target = tables.load(job.file(shard, "measures")), job.folder / "corpus" / shard.name
    is_kept = ~np.isin(measures[ROW].to_numpy(), list(dropped))
    if shard.stored_in:
        _copy_rows(job, shard, shard.stored_in / shard.name, np.isin(np.arange(shard.rows), measures[ROW].to_numpy()))
    elif job.writer is None and not job.file(shard, "written").exists():
        _write(job, shard, kept_batches(job, shard, dropped), stages, dtype)
    elif job.writer is not None and dropped:
        if count_rows(target) == len(is_kept):  # and not yet done by a run that was stopped
            _copy_rows(job, shard, target, is_kept)
        write_text(job.file(shard, "written"), _hash(target))
    job.file(shard, "rows").unlink(missing_ok=True)
    measures = measures.filter(is_kept)
    index = tables.put(measures, print=prints_of(job, shard, measures[ROW].to_numpy()))
    (path := job.folder / "corpus" / shard.index_name).parent.mkdir(parents=True, exist_ok=True)
    save_index(path, index)
    return job.file(shard, "written").read_text()


def _copy_rows(job: Job, shard: Shard, source: Path, is_kept: np.ndarray) -> None:
    def write(path: Path) -> None:
        with pq.ParquetFile(source) as file, _parquet_writer(path, file.schema_arrow) as writer:
            start = 0
            for group in range(file.num_row_groups):
                table = file.read_row_group(group, use_threads=False)
                kept, start = table.filter(is_kept[start : start + len(table)]), start + len(table)
                if len(kept):
                    writer.write_table(kept)

    _stage(job, shard, write)


def _stage(job: Job, shard: Shard, write: Callable[[Path], None]) -> None:
    """Put the shard's file among those to be published. Its `written` file then holds its hash."""
    target = job.folder / "corpus" / shard.name
    target.parent.mkdir(parents=True, exist_ok=True)
    with replacing(job.file(shard, "parquet")) as temporary:
        write(temporary)
    job.file(shard, "parquet").replace(target)
    write_text(job.file(shard, "written"), _hash(target))


def _write(job: Job, shard: Shard, batches: Iterable[pa.Table], stages: Sequence[Stage], dtype: str) -> None:
    """Normalise and write the rows, if there are any."""
    rows = (run_stages(stages, Batch(table)).table for table in batches if len(table))
    if (first := next(rows, None)) is not None:
        _stage(job, shard, lambda path: _write_parquet(path, chain([first], rows), job.columns, dtype))


@contextmanager
def _parquet_writer(path: Path, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
    with pa.OSFile(str(path), "wb") as file, pq.ParquetWriter(file, schema, **_PARQUET_OPTIONS) as writer:
        yield writer


def _write_parquet(path: Path, batches: Iterable[pa.Table], columns: Sequence[Column], dtype: str) -> None:
    """Each batch becomes a row group, small enough for the Hub's viewer."""
    name = INPUT_FEATURES.name
    halved = dtype == "float16" and any(column.name == name for column in columns)
    schema = schema_of(
        replace(column, type=_HALVES) if halved and column.name == name else column for column in columns
    )
    with _parquet_writer(path, schema) as writer:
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
