"""The scan of one shard: run the stages, and keep the rows, their sums, and a few measurements of each."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.audio.decode import AudioReader
from hfspeech.columns import INPUT_FEATURES, ROW, ROW_INPUT, SPEED
from hfspeech.errors import RowError, RunError
from hfspeech.features.cmvn import Cmvn, cmvn_from_dict, cmvn_to_dict
from hfspeech.files import write_text
from hfspeech.plan.spool import DETAIL, REASON
from hfspeech.scan.job import Job
from hfspeech.stages import statistics
from hfspeech.stages.audio import PRINT, STATED, UNTRIMMED
from hfspeech.stages.batch import Batch, TokenCounts, run_stages
from hfspeech.stages.keys import CLIP, RECORDING
from hfspeech.stages.quality import quality_columns
from hfspeech.stages.tokens import ids_of, token_counts
from hfspeech.stored.corpus import INDEX, Shard, read_index
from hfspeech.text import portable
from hfspeech.text.normalize import sentence_key, wording
from hfspeech.text.units import count_characters
from hfspeech.text.vocabulary import Encoded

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
    """Write the shard's `rows`, `prints`, `measures` and `sums`, and then its `tally`, which marks it as done.

    Nothing is done again to rows that are stored already: their index has what was measured.
    """
    if not shard.path.exists():
        raise RunError(f"A worker cannot see {shard.path.parent}. The output and the audio must be on shared storage.")
    if job.file(shard, "tally").exists():
        return
    tally, measures, prints = Tally(), [], []
    sums: Sums = {}
    index = read_index(shard) if shard.stored_in else None

    def kept_rows() -> Iterator[pa.Table]:
        for batch in _run_batches(job, shard, tables.load_batches(shard.path), crashing):
            table = batch.table
            tally.rejects += batch.rejects
            tally.counts.add(batch.tokens)
            tally.characters += count_characters("".join(table["text"].to_pylist()))
            measures.append(
                _measures(table, job.breakdowns, _indexed(table) if index is None else index.take(table[ROW]))
            )
            if shard.stored_in:
                continue
            if job.portable_tokenizer and tally.portable:
                texts, ours = table["text"].to_pylist(), Encoded(ids_of(table))
                tally.portable = portable.agrees(job.portable_tokenizer, texts, ours)
            prints.append(table.select([ROW, PRINT]))
            _add_sums(sums, job, table)
            del batch  # and its clips, before the next are decoded
            yield table.select([ROW, *(column.name for column in job.columns)])

    if shard.stored_in:
        list(kept_rows())
    elif job.writer is None:
        tables.save_batches(job.file(shard, "rows"), kept_rows())
    else:
        job.writer(job, shard, kept_rows())
    if prints:
        tables.save_batches(job.file(shard, "prints"), prints)
    tables.save(job.file(shard, "measures"), pa.concat_tables(measures).combine_chunks())
    _save_sums(job.file(shard, "sums"), sums)
    write_text(job.file(shard, "tally"), msgspec.json.encode(tally).decode())


def _run_batches(job: Job, shard: Shard, planned: Iterable[pa.Table], crashing: Collection[int]) -> Iterator[Batch]:
    stages = [] if shard.stored_in else [*job.stages, *(job.filters if shard.filtered else ())]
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


def _indexed(table: pa.Table) -> pa.Table:
    """What a corpus's index will hold of these rows, apart from their prints."""
    from hfspeech.audio.measure import Measures

    speeds = np.nan_to_num(tables.numbers(table, SPEED), nan=1.0)
    trimmed_off = np.nan_to_num(tables.numbers(table, UNTRIMMED) - tables.numbers(table, "duration"))
    measured = {name: table[f"@{name}"] for name in Measures._fields} | {
        "speed": speeds,
        "stated": tables.numbers(table, STATED) / speeds - trimmed_off,
        "recording": table[RECORDING],
        "clip": table[CLIP],
        "input": table[ROW_INPUT],
        "transcribed_by": _as_texts(table, "transcribed_by"),
    }
    return tables.conform(pa.table(measured), INDEX)


def _measures(table: pa.Table, breakdowns: dict[str, str], indexed: pa.Table) -> pa.Table:
    """What the findings need of each row. It is small enough to hold for a whole corpus."""
    texts = table["text"].to_pylist()
    wordings = list(map(wording, texts))
    return tables.put(
        table.select([ROW, "id", "source", "speaker", "duration", "length"]),
        **{name: indexed[name] for name in INDEX.names if name != "print"},
        **quality_columns(table),
        **{name: _as_texts(table, column) for name, column in breakdowns.items()},
        tokens=np.nan_to_num(token_counts(table)).astype(np.int32),
        letters=pa.array(map(len, wordings), pa.int32()),
        text_hash=pa.array(map(sentence_key, wordings), pa.int64()),
        characters=pa.array(["".join(set(text)) for text in texts], pa.string()),
    )


def _as_texts(table: pa.Table, column: str) -> pa.Array:
    return pa.array(map(tables.as_text, tables.values(table, column)), pa.string())


def prints_of(job: Job, shard: Shard, rows: np.ndarray) -> pa.ChunkedArray:
    """Of the shard's rows with these numbers, which are in order."""
    if shard.stored_in:
        return read_index(shard)["print"].take(rows)
    table = tables.load(job.file(shard, "prints"))
    return table[PRINT].filter(np.isin(table[ROW].to_numpy(), rows))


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
