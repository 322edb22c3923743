"""Running the stages on every shard, and what that leaves: the rows, their sums, and a few measurements of each."""

import copy
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from hfspeech import tables
from hfspeech.audio.decode import AudioReader
from hfspeech.audio.video import warn_of_track
from hfspeech.columns import CORRECTED, INPUT_FEATURES, ROW, ROW_INPUT, SPEED
from hfspeech.errors import RowError, RunError
from hfspeech.features.cmvn import Cmvn, cmvn_from_dict, cmvn_to_dict
from hfspeech.files import write_text
from hfspeech.plan.planner import Plan
from hfspeech.plan.spool import DETAIL, REASON
from hfspeech.pool import CRASHED, RESUME, Pool
from hfspeech.progress import progress_bar
from hfspeech.scan.job import Job
from hfspeech.splits import Role, learned_from
from hfspeech.stages import normalizing
from hfspeech.stages.batch import Batch, TokenCounts, ids_of, run_stages, token_counts
from hfspeech.stages.segments import CLIP, RECORDING
from hfspeech.stages.waveforms import PRINT, SHORT_OF_LEVEL, STATED, UNTRIMMED, quality_columns
from hfspeech.stored.corpus import INDEX, Shard, read_index
from hfspeech.text import portable
from hfspeech.text.characters import styles_of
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
    track_choices: dict[str, str] = field(default_factory=dict)  # as in `AudioReader`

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
            tally.track_choices = batch.reader.track_choices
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
            lost = tables.positions(table[REASON].is_valid())
            faults = {row: RowError(table[REASON][row].as_py(), table[DETAIL][row].as_py()) for row in lost}
            for row in np.flatnonzero(np.isin(table[ROW].to_numpy(), list(crashing))).tolist():
                faults[row] = RowError("decoder_crash", "decoding this row's audio killed the process")
            renamed = table if shard.stored_in else table.rename_columns(job.renamed)
            yield run_stages(stages, Batch(renamed, reader).rejecting(faults))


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
        "short_of_level": np.nan_to_num(tables.numbers(table, SHORT_OF_LEVEL)),
        "recording": table[RECORDING],
        "clip": table[CLIP],
        "input": table[ROW_INPUT],
        "corrected": pa.array(tables.values(table, CORRECTED), pa.bool_()),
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
        style=styles_of(table["text"]),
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
        parts = normalizing.sum_column(table, name, by_speaker=job.by_speaker and name == INPUT_FEATURES.name)
        normalizing.accumulate(sums, (((name, group), part) for group, part in parts))


def _save_sums(path: Path, sums: Sums) -> None:
    rows = [{"column": name, "group": group, **cmvn_to_dict(part)} for (name, group), part in sums.items()]
    tables.save(path, pa.Table.from_pylist(rows))


def load_sums(path: Path) -> Sums:
    return {(row["column"], row["group"]): cmvn_from_dict(row) for row in tables.load(path).to_pylist()}


@dataclass
class Scan:
    plan: Plan
    job: Job
    table: pa.Table  # the measurements of every kept row, in order
    shard_of: np.ndarray  # each row's position in `plan.shards`
    reasons: dict[str, Counter[str]]  # these three by split
    counts: dict[str, TokenCounts]  # of the new rows
    characters: dict[str, Counter[str]]
    portable: bool
    dropped: dict[Shard, dict[int, tables.Reject]] = field(default_factory=dict)  # after the scan, by row

    @property
    def splits(self) -> list[str]:
        """A corpus may have one whose every row was rejected by an earlier run."""
        planned = {shard.split for shard in self.plan.shards}
        return [split for split in self.plan.roles if split in planned or self.plan.read[split]]

    @property
    def learned_from(self) -> list[str]:
        return learned_from(self.plan.roles)

    @property
    def training(self) -> np.ndarray:
        return self.of_shards(lambda shard: shard.role is Role.TRAINING)

    @property
    def held_out(self) -> np.ndarray:
        return self.of_shards(lambda shard: shard.role is Role.HELD_OUT)

    @property
    def is_new(self) -> np.ndarray:
        return self.of_shards(lambda shard: not shard.stored_in)

    @property
    def loses_stored_rows(self) -> bool:
        return int((~self.is_new).sum()) < sum(shard.rows for shard in self.plan.corpus.shards)

    def of_shards(self, test: Callable[[Shard], bool]) -> np.ndarray:
        """For each row, whether its shard passes."""
        return np.array(list(map(test, self.plan.shards)), bool)[self.shard_of]

    def by_shard(self) -> Iterator[tuple[Shard, slice]]:
        bounds = np.searchsorted(self.shard_of, np.arange(len(self.plan.shards) + 1)).tolist()
        return zip(self.plan.shards, itertools.starmap(slice, itertools.pairwise(bounds)), strict=True)

    def in_split(self, split: str) -> slice:
        """A split's shards are consecutive, so its rows need no copy."""
        shards = [index for index, shard in enumerate(self.plan.shards) if shard.split == split]
        return slice(*np.searchsorted(self.shard_of, [shards[0], shards[-1] + 1]).tolist()) if shards else slice(0, 0)

    def numbers(self, positions: np.ndarray) -> np.ndarray:
        """Each of these rows' number in its shard."""
        return self.table[ROW].take(positions).to_numpy()

    def name_of(self, position: int) -> str:
        return f"{self.table['id'][position]} in {self.shard(position).split}"

    def shard(self, position: int) -> Shard:
        return self.plan.shards[self.shard_of[position]]

    def rejects(self) -> Iterator[tuple[Shard, tables.Reject]]:
        for shard in self.plan.shards:
            rejects = [*Tally.load(self.job, shard).rejects, *self.dropped.get(shard, {}).values()]
            yield from ((shard, reject) for reject in sorted(rejects, key=lambda reject: reject[ROW]))

    def without(self, faults: dict[int, RowError]) -> "Scan":
        """As if these rows of `table` had been rejected too."""
        if not faults:
            return self
        kept, rejects = tables.partition(self.table, faults)
        reasons, characters = copy.deepcopy((self.reasons, self.characters))
        dropped = {shard: dict(rows) for shard, rows in self.dropped.items()}
        for (position, row), reject in zip(self.originals(np.array([*faults])), rejects, strict=True):
            shard = self.shard(position)
            dropped.setdefault(shard, {})[reject[ROW]] = reject
            reasons[shard.split][reject["reason"]] += 1
            characters[shard.split].subtract(row["text"][0].as_py())
        characters = {split: +counts for split, counts in characters.items()}
        shard_of = np.delete(self.shard_of, [*faults])
        return replace(self, table=kept, shard_of=shard_of, reasons=reasons, characters=characters, dropped=dropped)

    def originals(self, positions: np.ndarray) -> Iterator[tuple[int, pa.Table]]:
        """For rows of `table`, each one's position and its row as the manifest gave it, in the corpus's order."""
        positions = np.sort(positions)
        rows = self.table[ROW].to_numpy()[positions]
        for index in np.unique(self.shard_of[positions]):
            here = self.shard_of[positions] == index
            wanted = dict(zip(rows[here].tolist(), positions[here].tolist(), strict=True))
            for batch in tables.load_batches(self.plan.shards[index].path):
                first = batch[ROW][0].as_py()
                for row in sorted(wanted.keys() & range(first, first + len(batch))):
                    yield wanted[row], batch.slice(row - first, 1)


def run_scan(job: Job, plan: Plan, pool: Pool) -> Scan:
    if pool.forks:
        job.leave_to_forks()
        pool.restart()  # new workers also inherit the kernels that are loaded by now
    pending = [shard for shard in plan.shards if not job.file(shard, "tally").exists()]
    list(pool.each(scan_shard, [(job, shard) for shard in pending if shard.stored_in]))
    pending = [shard for shard in pending if not shard.stored_in]
    if plan.new_shards:
        _decode(job, pending, sum(shard.rows for shard in plan.new_shards), pool)

    reasons: dict[str, Counter[str]] = defaultdict(Counter, copy.deepcopy(plan.earlier_reasons))
    characters: dict[str, Counter[str]] = defaultdict(Counter)
    counts: dict[str, TokenCounts] = defaultdict(TokenCounts)
    portable = True
    track_choices: dict[str, str] = {}
    for shard in plan.shards:
        tally = Tally.load(job, shard)
        reasons[shard.split].update(reject["reason"] for reject in tally.rejects)
        characters[shard.split].update(tally.characters)
        counts[shard.split].add(tally.counts)
        portable &= tally.portable
        track_choices = tally.track_choices | track_choices
    for choice, example in sorted(track_choices.items()):
        warn_of_track(choice, example)
    measures = [tables.load(job.file(shard, "measures")) for shard in plan.shards]
    shard_of = np.repeat(np.arange(len(measures), dtype=np.int32), [len(table) for table in measures])
    table = pa.concat_tables(measures, promote_options="default")  # stored rows' sound is not judged again
    return Scan(plan, job, table, shard_of, reasons, counts, characters, portable)


def _decode(job: Job, pending: list[Shard], total: int, pool: Pool) -> None:
    with progress_bar("Decoding", total) as advance:
        advance(total - sum(shard.rows for shard in pending))
        crashed = []
        for index, result in pool.results(scan_shard, [(job, shard) for shard in pending]):
            if result is CRASHED:
                crashed.append(pending[index])
            else:
                advance(pending[index].rows)
        for shard in crashed:
            if pool.run(scan_shard, job, shard, _crashing_rows(job, shard, range(shard.rows), pool)) is CRASHED:
                raise RunError(
                    f"Workers keep dying on no row in particular. Is memory short? Try fewer --workers. {RESUME}"
                )
            advance(shard.rows)


def _crashing_rows(job: Job, shard: Shard, rows: range, pool: Pool) -> list[int]:
    """Find them by halving."""
    if pool.run(try_rows, job, shard, rows) is not CRASHED:
        return []
    if len(rows) == 1:
        return [*rows]
    half = len(rows) // 2
    return _crashing_rows(job, shard, rows[:half], pool) + _crashing_rows(job, shard, rows[half:], pool)
