"""Scanning every shard, and what that found."""

import copy
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from hfspeech import tables
from hfspeech.columns import ROW
from hfspeech.errors import RowError, RunError
from hfspeech.plan.planner import Plan
from hfspeech.pool import CRASHED, RESUME, Pool
from hfspeech.progress import progress_bar
from hfspeech.scan.job import Job
from hfspeech.scan.shard import Tally, scan_shard, try_rows
from hfspeech.splits import Role, learned_from
from hfspeech.stages.batch import TokenCounts
from hfspeech.stored.corpus import Shard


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
    if pool.is_local:
        job.leave_to_forks()
    pending = [shard for shard in plan.shards if not job.file(shard, "tally").exists()]
    list(pool.each(scan_shard, [(job, shard) for shard in pending if shard.stored_in]))
    pending = [shard for shard in pending if not shard.stored_in]
    if plan.new_shards:
        _decode(job, pending, sum(shard.rows for shard in plan.new_shards), pool)

    reasons: dict[str, Counter[str]] = defaultdict(Counter, copy.deepcopy(plan.earlier_reasons))
    characters: dict[str, Counter[str]] = defaultdict(Counter)
    counts: dict[str, TokenCounts] = defaultdict(TokenCounts)
    portable = True
    for shard in plan.shards:
        tally = Tally.load(job, shard)
        reasons[shard.split].update(reject["reason"] for reject in tally.rejects)
        characters[shard.split].update(tally.characters)
        counts[shard.split].add(tally.counts)
        portable &= tally.portable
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
