"""The scan of one shard: run the stages, and keep the rows, their sums, and a few measurements of each."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hfspeech import tables
from hfspeech.audio.decode import AudioReader
from hfspeech.columns import INPUT_FEATURES, ROW
from hfspeech.errors import RowError, RunError
from hfspeech.features.cmvn import Cmvn, cmvn_from_dict, cmvn_to_dict
from hfspeech.files import write_text
from hfspeech.plan.sharding import Shard
from hfspeech.plan.spool import DETAIL, REASON
from hfspeech.scan.job import Job
from hfspeech.stages import statistics
from hfspeech.stages.audio import SPEED, STATED, UNTRIMMED
from hfspeech.stages.batch import Batch, TokenCounts, run_stages
from hfspeech.stages.quality import quality_columns
from hfspeech.stages.tokens import ids_of, token_counts
from hfspeech.text import portable
from hfspeech.text.base import Encoded
from hfspeech.text.normalize import wording
from hfspeech.text.units import count_characters

Sums = dict[tuple[str, str], Cmvn]  # by column, and by speaker or EVERYONE


@dataclass
class Tally:
    """What a shard's scan found, apart from its rows."""

    rejects: list[tables.Reject] = field(default_factory=list)
    counts: TokenCounts = field(default_factory=TokenCounts)
    characters: Counter[str] = field(default_factory=Counter)
    portable: bool = True

    @classmethod
    def load(cls, job: Job, shard: Shard) -> "Tally":
        saved = job.file(shard, "tally").read_bytes()
        return msgspec.json.decode(saved, type=cls, dec_hook=lambda _, counts: Counter(counts))


def scan_shard(job: Job, shard: Shard, crashing: Collection[int] = ()) -> None:
    """Write the shard's `rows`, `measures` and `sums`, and then its `tally`, which marks it as done."""
    if not shard.path.exists():
        raise RunError(f"A worker cannot see {shard.path.parent}. The output and the audio must be on shared storage.")
    if job.file(shard, "tally").exists():
        return
    tally, measures = Tally(), []
    sums: Sums = {}

    def kept_rows() -> Iterator[pa.Table]:
        for batch in _run_batches(job, shard, tables.load_batches(shard.path), crashing):
            table = batch.table
            tally.rejects += batch.rejects
            tally.counts.add(batch.tokens)
            tally.characters += count_characters("".join(table["text"].to_pylist()))
            if job.portable_tokenizer and tally.portable:
                texts, ours = table["text"].to_pylist(), Encoded(ids_of(table))
                tally.portable = portable.agrees(job.portable_tokenizer, texts, ours)
            measures.append(_measures(table, job.breakdowns))
            _add_sums(sums, job, table)
            del batch  # and its clips, before the next are decoded
            yield table.select([ROW, *(column.name for column in job.columns)])

    if job.writer is None:
        tables.save_batches(job.file(shard, "rows"), kept_rows())
    else:
        job.writer(job, shard, kept_rows())
    tables.save(job.file(shard, "measures"), pa.concat_tables(measures).combine_chunks())
    _save_sums(job.file(shard, "sums"), sums)
    write_text(job.file(shard, "tally"), msgspec.json.encode(tally).decode())


def _run_batches(job: Job, shard: Shard, planned: Iterable[pa.Table], crashing: Collection[int]) -> Iterator[Batch]:
    stages = [*job.stages, *job.filters] if shard.filtered else job.stages
    with AudioReader() as reader:
        for table in planned:
            lost = pc.indices_nonzero(table[REASON].is_valid()).to_pylist()
            faults = {row: RowError(table[REASON][row].as_py(), table[DETAIL][row].as_py()) for row in lost}
            for row in np.flatnonzero(np.isin(table[ROW].to_numpy(), list(crashing))).tolist():
                faults[row] = RowError("decoder_crash", "decoding this row's audio killed the process")
            yield run_stages(stages, Batch(table.rename_columns(job.renamed), reader).rejecting(faults))


def try_rows(job: Job, shard: Shard, rows: Collection[int]) -> int:
    """Run the stages on these rows alone, keep nothing, and count those that came through."""
    chosen = (table.filter(np.isin(table[ROW].to_numpy(), list(rows))) for table in tables.load_batches(shard.path))
    return sum(len(batch.table) for batch in _run_batches(job, shard, filter(len, chosen), ()))


def sentence_hash(words: str) -> int:
    """A hash of a transcript's `wording` that fits int64."""
    return xxhash.xxh3_64_intdigest(words.encode()) >> 1


def _measures(table: pa.Table, breakdowns: dict[str, str]) -> pa.Table:
    """What the findings need of each row. It is small enough to hold for a whole corpus."""
    from hfspeech.audio.measure import Measures

    texts = table["text"].to_pylist()
    wordings = list(map(wording, texts))
    speeds = np.nan_to_num(tables.numbers(table, SPEED), nan=1.0)
    trimmed_off = np.nan_to_num(tables.numbers(table, UNTRIMMED) - tables.numbers(table, "duration"))
    return tables.put(
        table.select([ROW, "id", "source", "speaker", "duration", "length"]),
        **{name: table[f"@{name}"] for name in Measures._fields},
        **quality_columns(table),
        **{
            name: pa.array(map(tables.as_text, table[column].to_pylist()), pa.string())
            for name, column in breakdowns.items()
        },
        speed=speeds.astype(np.float32),
        stated=(tables.numbers(table, STATED) / speeds - trimmed_off).astype(np.float32),
        tokens=np.nan_to_num(token_counts(table)).astype(np.int32),
        letters=pa.array(map(len, wordings), pa.int32()),
        text_hash=pa.array(map(sentence_hash, wordings), pa.int64()),
        characters=pa.array(["".join(set(text)) for text in texts], pa.string()),
    )


def kept_batches(job: Job, shard: Shard, dropped: Collection[int]) -> Iterator[pa.Table]:
    for table in tables.load_batches(job.file(shard, "rows")):
        yield table.filter(~np.isin(table[ROW].to_numpy(), list(dropped))) if dropped else table


def sum_remaining(job: Job, shard: Shard, dropped: Collection[int]) -> None:
    """Sum the shard again without the dropped rows, as statistics must come from those that are left."""
    if not job.file(shard, "remaining").exists():
        sums: Sums = {}
        for table in kept_batches(job, shard, dropped):
            _add_sums(sums, job, table)
        _save_sums(job.file(shard, "remaining"), sums)


def _add_sums(sums: Sums, job: Job, table: pa.Table) -> None:
    for name in (column.name for column in job.columns if column.has_statistics):
        parts = statistics.sum_column(table, name, by_speaker=job.by_speaker and name == INPUT_FEATURES.name)
        statistics.accumulate(sums, (((name, group), part) for group, part in parts))


def _save_sums(path: Path, sums: Sums) -> None:
    rows = [{"column": name, "group": group, **cmvn_to_dict(part)} for (name, group), part in sums.items()]
    tables.save(path, pa.Table.from_pylist(rows))


def load_sums(path: Path) -> Sums:
    return {(row["column"], row["group"]): cmvn_from_dict(row) for row in tables.load(path).to_pylist()}
