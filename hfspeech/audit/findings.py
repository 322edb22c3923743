"""Findings about the rows that a scan kept. docs/check.md states each threshold."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.audit import characters, sound
from hfspeech.audit.groups import Group, worst_first
from hfspeech.audit.kinds import DROPPABLE, severity
from hfspeech.columns import LABELS, PHONE_IDS
from hfspeech.errors import RowError, warn
from hfspeech.scan.leaks import same_audio_as
from hfspeech.scan.result import Scan
from hfspeech.splits import Role
from hfspeech.stored.figures import hours_by, source_figures

Finding = dict[str, Any]

_FEWEST_LETTERS_A_SECOND, _MOST_LETTERS_A_SECOND = 0.3, 45
_ROWS_FOR_A_TYPICAL_RATE = 10


def find(scan: Scan) -> list[Group]:
    finders = [_leaks, _durations, sound.levels, sound.quality, _duplicates]
    if is_labelled(scan):
        finders += [_speaking_rates, characters.rare_characters]
    groups = []
    for finder in finders:
        groups += [group for group in finder(scan) if len(group.positions)]
        pa.default_memory_pool().release_unused()  # or each finder's temporaries add to the peak
    return groups


def is_labelled(scan: Scan) -> bool:
    """A finished corpus brings its labels, and needs no tokenizer."""
    return scan.job.tokenizer is not None or bool({LABELS.name, PHONE_IDS.name} & set(scan.plan.schema.names))


def drop(scan: Scan, kinds: list[str]) -> Scan:
    """The scan without the new rows, for training or carved from those, that have a finding of these kinds."""
    if not DROPPABLE.intersection(kinds):
        return scan
    faults: dict[int, RowError] = {}
    droppable, is_new = scan.of_shards(lambda shard: shard.droppable), scan.is_new
    for group in (group for group in find(scan) if group.kind in kinds):
        for position in group.positions[droppable[group.positions]].tolist():
            faults.setdefault(position, RowError(group.kind, group.detail(position)))
        if spared := np.count_nonzero((is_new & ~droppable)[group.positions]):
            warn(f"--drop spares the splits that were given for scoring, so {spared} with {group.kind} stay.")
    return scan.without(faults)


def describe(scan: Scan, group: Group, position: int) -> Finding:
    names = {name: scan.table[name][position].as_py() for name in ("id", "source")}
    return finding(group.kind, scan.shard(position).split, names | {"detail": group.detail(position)})


def finding(kind: str, split: str, row: dict[str, Any]) -> Finding:
    return {
        "kind": kind,
        "severity": severity(kind),
        "split": split,
        **{key: row[key] for key in ("id", "source", "detail")},
    }


def _leaks(scan: Scan) -> Iterator[Group]:
    """Of sentences and speakers. Reported on the training row, which is the one to drop."""
    training, others = scan.training, np.flatnonzero(scan.held_out)
    has_words = scan.table["letters"].to_numpy() > 0
    for kind, column, what in (("text_leak", "text_hash", "sentence"), ("speaker_leak", "speaker", "speaker")):
        values = scan.table[column]
        twins = pc.index_in(values, values.take(others).combine_chunks(), skip_nulls=True).fill_null(-1).to_numpy()

        def detail(position: int, twins: np.ndarray = twins, what: str = what) -> str:
            return f"the same {what} as {scan.name_of(others[twins[position]])}"

        yield Group(kind, np.flatnonzero(training & (twins >= 0) & (has_words | (kind != "text_leak"))), detail)


def _durations(scan: Scan) -> Iterator[Group]:
    stated, decoded = scan.table["stated"].to_numpy(), scan.table["duration"].to_numpy()
    gap = np.abs(stated - decoded)
    positions = worst_first(gap > np.maximum(0.1, 0.01 * decoded), gap)
    yield Group(
        "duration_mismatch", positions, lambda at: f"listed as {stated[at]:.2f} s, but lasts {decoded[at]:.2f} s"
    )


def _duplicates(scan: Scan) -> Iterator[Group]:
    """Among the training rows, among the held-out ones, or within another split. A copy at another speed is meant."""
    hashes = scan.table["audio_hash"].fill_null(-1).to_numpy()
    pools = [shard.split if shard.role is Role.NEITHER else f"@{shard.role}" for shard in scan.plan.shards]
    pool_of = np.unique(pools, return_inverse=True)[1][scan.shard_of]
    keys = hashes ^ (scan.table["speed"].fill_null(1).to_numpy().view(np.int32).astype(np.int64) << 20) ^ pool_of
    order = np.argsort(scan.is_new, kind="stable")  # a stored row is the original
    _, first, inverse = np.unique(keys[order], return_index=True, return_inverse=True)
    original = np.empty(len(keys), int)
    original[order] = order[first[inverse]]
    positions = np.flatnonzero((original != np.arange(len(keys))) & (hashes >= 0))
    yield Group("duplicate_audio", positions, lambda at: same_audio_as(scan, original[at]))


def _speaking_rates(scan: Scan) -> Iterator[Group]:
    """Against the corpus's own median, as a letter is a sound in one script and a word in another."""
    if not len(scan.table):
        return
    rates = np.maximum(scan.table["letters"].to_numpy(), 0.01) / scan.table["duration"].to_numpy()
    typical = np.median(rates)
    distance = np.abs(np.log(rates / typical))
    unlikely = (rates < _FEWEST_LETTERS_A_SECOND) | (rates > _MOST_LETTERS_A_SECOND)
    if len(rates) >= _ROWS_FOR_A_TYPICAL_RATE:
        unlikely |= distance > max(np.log(2.5), 4 * 1.4826 * np.median(distance))  # four robust deviations
    positions = worst_first(unlikely, distance)
    yield Group(
        "speaking_rate", positions, lambda at: f"{rates[at]:.1f} letters a second, where {typical:.1f} is typical"
    )


def summarize(scan: Scan) -> dict[str, dict[str, Any]]:
    """The figures of each split. read + added = written + rejected."""
    splits = {}
    for split in scan.splits:
        table = scan.table[scan.in_split(split)]
        unindexed = scan.plan.corpus.unindexed_figures.get(split, {})
        figures: dict[str, Any] = {
            key: dict(Counter(counts) + unindexed.get(key, Counter())) for key, counts in source_figures(table).items()
        }
        figures |= {f"hours_by_{name}": hours_by(table, name) for name in scan.job.breakdowns}
        new = scan.reasons[split] - scan.plan.earlier_reasons.get(split, Counter())
        counted_twice = new & scan.plan.unlisted.get(split, Counter())
        reasons = scan.reasons[split] - counted_twice
        splits[split] = {
            "role": scan.plan.roles[split].value,
            "read": scan.plan.read[split] - counted_twice.total(),
            "added": scan.plan.added[split],
            "written": len(table),
            "rejected": reasons.total(),
            "hours": float(tables.numbers(table, "duration").sum() / 3600),
            "speakers": pc.count_distinct(table["speaker"]).as_py(),
            "unknown_rate": _unknown_rate(scan, split),
            "reasons": dict(reasons.most_common()),
            **{key: counts for key, counts in figures.items() if counts or not key.startswith("hours")},
        }
    return splits


def _unknown_rate(scan: Scan, split: str) -> float:
    """That of the stored rows is in the corpus's summary."""
    rows = scan.in_split(split)
    tokens, rate = scan.table["tokens"][rows].to_numpy(), scan.counts[split].unknown_rate
    stored_share = tokens[~scan.is_new[rows]].sum() / max(tokens.sum(), 1)
    return (
        float(rate + stored_share * (scan.plan.corpus.splits[split]["unknown_rate"] - rate)) if stored_share else rate
    )
