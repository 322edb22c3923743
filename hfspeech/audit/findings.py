"""Findings about the rows that a scan kept. docs/check.md states each threshold."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.audit import characters, sound
from hfspeech.audit.groups import Group, worst_first
from hfspeech.audit.kinds import severity
from hfspeech.columns import LABELS, PHONE_IDS
from hfspeech.errors import RowError, warn
from hfspeech.scan.result import Scan

Finding = dict[str, Any]

_FEWEST_LETTERS_A_SECOND, _MOST_LETTERS_A_SECOND = 0.3, 45
_ROWS_FOR_A_TYPICAL_RATE = 10
_BREAKDOWNS = {"corpus": "hours_by_corpus", "language": "hours_by_language", "transcribed_by": "hours_by_transcriber"}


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
    """The scan without the training rows that have a finding of these kinds."""
    if not kinds:
        return scan
    faults: dict[int, RowError] = {}
    filtered = np.array([shard.filtered for shard in scan.plan.shards])[scan.shard_of]
    for group in (group for group in find(scan) if group.kind in kinds):
        for position in group.positions[filtered[group.positions]].tolist():
            faults.setdefault(position, RowError(group.kind, group.detail(position)))
        if spared := np.count_nonzero(~filtered[group.positions]):
            warn(
                f"--drop takes only training rows, so {spared} with {group.kind} stay in other splits. See the report."
            )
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


def _name(scan: Scan, position: int) -> str:
    return f"{scan.table['id'][position]} in {scan.shard(position).split}"


def _leaks(scan: Scan) -> Iterator[Group]:
    """Reported on the training row, which is the one to drop."""
    training = scan.training
    others = np.flatnonzero(~training)
    has_words = scan.table["letters"].to_numpy() > 0
    for kind, column, what in (
        ("audio_leak", "audio_hash", "audio"),
        ("text_leak", "text_hash", "sentence"),
        ("speaker_leak", "speaker", "speaker"),
    ):
        values = scan.table[column]
        held_out = values.filter(~training).combine_chunks()
        twins = pc.index_in(values, held_out, skip_nulls=True).fill_null(-1).to_numpy()

        def detail(position: int, twins: np.ndarray = twins, what: str = what) -> str:
            return f"the same {what} as {_name(scan, others[twins[position]])}"

        yield Group(kind, np.flatnonzero(training & (twins >= 0) & (has_words | (kind != "text_leak"))), detail)


def _durations(scan: Scan) -> Iterator[Group]:
    stated, decoded = scan.table["stated"].to_numpy(), scan.table["duration"].to_numpy()
    gap = np.abs(stated - decoded)
    positions = worst_first(gap > np.maximum(0.1, 0.01 * decoded), gap)
    yield Group(
        "duration_mismatch", positions, lambda at: f"listed as {stated[at]:.2f} s, but lasts {decoded[at]:.2f} s"
    )


def _duplicates(scan: Scan) -> Iterator[Group]:
    """Between a training split and another it is a leak instead, and a copy at another speed is meant."""
    hashes = scan.table["audio_hash"].fill_null(-1).to_numpy()
    keys = hashes ^ (scan.table["speed"].to_numpy().view(np.int32).astype(np.int64) << 1) ^ scan.training
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    original = first[inverse]
    positions = np.flatnonzero((original != np.arange(len(keys))) & (hashes >= 0))
    yield Group("duplicate_audio", positions, lambda at: f"the same audio as {_name(scan, original[at])}")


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
        splits[split] = {
            "read": scan.plan.read[split],
            "added": scan.plan.added[split],
            "written": len(table),
            "rejected": scan.reasons[split].total(),
            "hours": float(tables.numbers(table, "duration").sum() / 3600),
            "speakers": pc.count_distinct(table["speaker"]).as_py(),
            "unknown_rate": scan.counts[split].unknown_rate,
            "reasons": dict(scan.reasons[split].most_common()),
            "sampling_rates": _frequencies(table["rate"]),
            "channels": _frequencies(table["channels"]),
        }
        for column, key in _BREAKDOWNS.items():
            if column in table.column_names and (hours := hours_by(table, column)):
                splits[split][key] = hours
    return splits


def hours_by(table: pa.Table, column: str) -> dict[str, float]:
    """The hours under each name in a column, most first. Rows that have none are left out."""
    named = table.select([column, "duration"]).drop_null()
    encoded = named[column].cast(pa.string()).combine_chunks().dictionary_encode()
    hours = np.bincount(encoded.indices.to_numpy(), named["duration"].to_numpy()) / 3600
    return dict(sorted(zip(encoded.dictionary.to_pylist(), hours.tolist(), strict=True), key=lambda pair: -pair[1]))


def _frequencies(column: pa.ChunkedArray) -> dict[str, int]:
    counts = sorted((entry["values"], entry["counts"]) for entry in pc.value_counts(column.drop_null()).to_pylist())
    return {str(value): count for value, count in counts}
