"""Findings about the rows that a scan kept. docs/check.md states each threshold."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.audit.kinds import severity
from hfspeech.errors import RowError, warn
from hfspeech.scan.result import Scan

Finding = dict[str, Any]

SILENT_DB = -60
CLIPPED_SHARE = 0.001
_FEWEST_LETTERS_A_SECOND, _MOST_LETTERS_A_SECOND = 0.3, 45
_ROWS_FOR_A_TYPICAL_RATE = 10
_CHARACTERS_FOR_RARITY = 1000


class Group(NamedTuple):
    """One kind's findings. A million may share a kind, so each is put into words only on demand."""

    kind: str
    positions: np.ndarray  # in the scan's table, worst first
    detail: Callable[[int], str]


def find(scan: Scan) -> list[Group]:
    finders = [_leaks, _durations, _levels, _duplicates]
    if scan.job.tokenizer is not None:
        finders += [_speaking_rates, _rare_characters]
    groups = []
    for finder in finders:
        groups += [group for group in finder(scan) if len(group.positions)]
        pa.default_memory_pool().release_unused()  # or each finder's temporaries add to the peak
    return groups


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


def _worst_first(flagged: np.ndarray, badness: np.ndarray) -> np.ndarray:
    positions = np.flatnonzero(flagged)
    return positions[np.argsort(-badness[positions], kind="stable")]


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
    positions = _worst_first(gap > np.maximum(0.1, 0.01 * decoded), gap)
    yield Group(
        "duration_mismatch", positions, lambda at: f"listed as {stated[at]:.2f} s, but lasts {decoded[at]:.2f} s"
    )


def _levels(scan: Scan) -> Iterator[Group]:
    level, clipped = scan.table["level"].to_numpy(), scan.table["clipped"].to_numpy()
    yield Group("silent", _worst_first(level < SILENT_DB, -level), lambda at: f"the level is {level[at]:.0f} dB")
    positions = _worst_first(clipped > CLIPPED_SHARE, clipped)
    yield Group("clipped", positions, lambda at: f"{clipped[at]:.1%} of the samples are at full scale")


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
    positions = _worst_first(unlikely, distance)
    yield Group(
        "speaking_rate", positions, lambda at: f"{rates[at]:.1f} letters a second, where {typical:.1f} is typical"
    )


def _family(character: str) -> tuple[Any, ...]:
    """A rare letter is no surprise among its kin: z in English, or any one hanzi in Chinese."""
    category = unicodedata.category(character)
    if category[0] not in "LM":
        return (category if category == "Nd" else character,)
    return category, character.isascii(), unicodedata.name(character, "").partition(" ")[0]


def training_characters(scan: Scan) -> Counter[str]:
    return sum((scan.characters[split] for split in scan.training_splits), Counter())


def unusual_characters(scan: Scan) -> set[str]:
    trained = training_characters(scan)
    families: Counter[Any] = Counter()
    for character, count in trained.items():
        families[_family(character)] += count
    total = trained.total()
    rare = {character for character in trained if families[_family(character)] <= 3 + total / 100_000}
    unseen = set().union(*scan.characters.values()) - set(trained) if total else set()
    return unseen | (rare - {" "} if total >= _CHARACTERS_FOR_RARITY else set())


def _rare_characters(scan: Scan) -> Iterator[Group]:
    unusual, trained = unusual_characters(scan), training_characters(scan)
    if not unusual:
        return

    def detail(position: int) -> str:
        found = sorted(unusual.intersection(scan.table["characters"][position].as_py()))
        told = [f"{trained[character]} of {character!r} (U+{ord(character):04X})" for character in found[:5]]
        return f"training has {', '.join(told)}"

    pattern = "[" + "".join(f"\\x{{{ord(character):x}}}" for character in unusual) + "]"
    yield Group("rare_character", np.flatnonzero(pc.match_substring_regex(scan.table["characters"], pattern)), detail)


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
    return splits


def _frequencies(column: pa.ChunkedArray) -> dict[str, int]:
    counts = sorted((entry["values"], entry["counts"]) for entry in pc.value_counts(column.drop_null()).to_pylist())
    return {str(value): count for value, count in counts}
