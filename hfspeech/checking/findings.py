"""Findings about the rows that a scan kept. docs/check.md states each threshold."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech.checking import phrases
from hfspeech.checking.kinds import DROPPABLE, severity
from hfspeech.errors import RowError, warn
from hfspeech.limits import NEARLY_ALL
from hfspeech.scan.leaks import same_audio_as
from hfspeech.scan.scanning import Scan
from hfspeech.splits import Role
from hfspeech.stored.sides import has_only_a_role
from hfspeech.text.characters import Style

Finding = dict[str, Any]

_FEWEST_LETTERS_A_SECOND, _MOST_LETTERS_A_SECOND = 0.3, 45
_ROWS_FOR_A_TYPICAL_RATE = 10

_CHARACTERS_FOR_RARITY = 1000
_LETTERS_FOR_A_STYLE = 12
_CUT_SHARE, _MOST_BARE_BY_CHANCE = 0.05, 0.25
_CASES = {
    Style.CAPITALS: "is all in capitals",
    Style.SMALL_LETTERS: "has no capitals",
    Style.CAPITALS | Style.SMALL_LETTERS: "has both capitals and small letters",
}

SILENT_DB = -60
CLIPPED_SHARE = 0.001
NOISY_DB = 13
NARROW_SHARE = 0.6  # of the usual bandwidth
LONG_SILENCE_SECONDS = 2.5
CUT_DB = -14
_UNEVEN_DB = 6
_IN_TURN_SECONDS, _IN_TURN_SHARE = 0.2, 0.03
_SHORTEST_JUDGED_SECONDS = 1.2  # a lone word has no pause to hear the noise in, and is often trimmed tightly


class Group(NamedTuple):
    """One kind's findings. A million may share a kind, so each is put into words only on demand."""

    kind: str
    positions: np.ndarray  # in the scan's table, worst first
    detail: Callable[[int], str]
    by_model: bool = False  # then `prepare` cannot find them all by itself
    fields: Callable[[int], dict[str, Any]] | None = None  # more of a finding, for the JSON
    slight: int = 0  # how many of them say nothing of the corpus as a whole, however common they are


def worst_first(flagged: np.ndarray, badness: np.ndarray) -> np.ndarray:
    positions = np.flatnonzero(flagged)
    return positions[np.argsort(-badness[positions], kind="stable")]


def find(scan: Scan) -> list[Group]:
    finders = [leaks, _durations, levels, different_channels, _uneven_level, quality, _duplicates]
    if is_labelled(scan):
        finders += [_speaking_rates, rare_characters, _mixed_style]
    groups = []
    for finder in finders:
        groups += [group for group in finder(scan) if len(group.positions)]
        pa.default_memory_pool().release_unused()  # or each finder's temporaries add to the peak
    return groups


def is_labelled(scan: Scan) -> bool:
    """Whether the rows have transcripts, with or without tokens."""
    return scan.job.has_text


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


def leaks(scan: Scan) -> Iterator[Group]:
    """Of sentences and speakers. Reported on the training row, which is the one to drop."""
    training, others = scan.training, np.flatnonzero(scan.held_out)
    has_words = scan.table["letters"].to_numpy() > 0
    for kind, column, what in (("text_leak", "text_hash", "sentence"), ("speaker_leak", "speaker", "speaker")):
        if kind == "speaker_leak" and is_one_voice(scan):
            continue
        values = _people(scan) if column == "speaker" else scan.table[column]
        twins = pc.index_in(values, values.take(others).combine_chunks(), skip_nulls=True).fill_null(-1).to_numpy()

        def detail(position: int, twins: np.ndarray = twins, what: str = what) -> str:
            return f"the same {what} as {scan.name_of(others[twins[position]])}"

        yield Group(kind, np.flatnonzero(training & (twins >= 0) & (has_words | (kind != "text_leak"))), detail)


def rows_with_roles(scan: Scan) -> np.ndarray:
    return has_only_a_role(scan.table["speaker"], scan.table["recording"], scan.plan.sides)


def _people(scan: Scan) -> pa.ChunkedArray:
    """Names that are equal only for the same person."""
    speakers = scan.table["speaker"]
    within = pc.binary_join_element_wise(speakers, scan.table["recording"].cast(pa.string()), "\0")
    return pc.if_else(rows_with_roles(scan), within, speakers)


def is_one_voice(scan: Scan) -> bool:
    """A corpus for synthesis whose held-out rows can only be in the voice that is learned."""
    speakers = scan.table["speaker"]
    return scan.job.for_synthesis and not speakers.null_count and pc.count_distinct(speakers).as_py() == 1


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


def _family(character: str) -> tuple[Any, ...]:
    """A rare letter is no surprise among its kin: z in English, or any one hanzi in Chinese."""
    category = unicodedata.category(character)
    if category[0] not in "LM":
        return (category if category == "Nd" else character,)
    return category, character.isascii(), unicodedata.name(character, "").partition(" ")[0]


def _training_characters(scan: Scan) -> Counter[str]:
    return sum((scan.characters[split] for split in scan.learned_from), Counter())


def unusual_characters(scan: Scan) -> set[str]:
    trained = _training_characters(scan)
    families: Counter[Any] = Counter()
    for character, count in trained.items():
        families[_family(character)] += count
    total = trained.total()
    rare = {character for character in trained if families[_family(character)] <= 3 + total / 100_000}
    unseen = set().union(*scan.characters.values()) - set(trained) if total else set()
    # A pretrained model knows the letters, and so does a voice trainer with a vocabulary of its own.
    if scan.job.is_pretrained or (scan.job.for_synthesis and scan.job.tokenizer is None):
        unseen = {character for character in unseen if _family(character) not in families}
    return unseen | (rare - {" "} if total >= _CHARACTERS_FOR_RARITY else set())


def rare_characters(scan: Scan) -> Iterator[Group]:
    unusual, trained = unusual_characters(scan), _training_characters(scan)
    if not unusual:
        return

    def detail(position: int) -> str:
        found = sorted(unusual.intersection(scan.table["characters"][position].as_py()))
        told = [f"{trained[character]} of {character!r} (U+{ord(character):04X})" for character in found[:5]]
        return f"training has {', '.join(told)}"

    pattern = "[" + "".join(f"\\x{{{ord(character):x}}}" for character in unusual) + "]"
    yield Group("rare_character", np.flatnonzero(pc.match_substring_regex(scan.table["characters"], pattern)), detail)


def _mixed_style(scan: Scan) -> Iterator[Group]:
    """Against the other rows of the language."""
    styles, judged = scan.table["style"].to_numpy().copy(), scan.table["letters"].to_numpy() >= _LETTERS_FOR_A_STYLE
    inputs = list(_each_value(scan.table["input"], judged))
    for rows in inputs:  # where sentences are cut apart, a row may lack capitals or punctuation by chance
        is_cut = np.mean(styles[rows] & Style.FRAGMENT > 0) >= _CUT_SHARE
        if is_cut and np.mean(styles[rows] == Style.SMALL_LETTERS) < _MOST_BARE_BY_CHANCE:
            styles[rows] |= np.where(styles[rows] & Style.SMALL_LETTERS, Style.CAPITALS | Style.MARKS, 0).astype(
                np.int8
            )
    case, marks = styles & (Style.CAPITALS | Style.SMALL_LETTERS), styles & Style.MARKS
    other_case, other_marks, as_its_input = np.zeros((3, len(styles)), bool)
    has_languages = "language" in scan.table.column_names and pc.count_distinct(scan.table["language"]).as_py() > 1
    for rows in _each_value(scan.table["language"], judged) if has_languages else [np.flatnonzero(judged)]:
        other_case[rows] = (case[rows] != np.bincount(case[rows], minlength=1).argmax()) & (case[rows] > 0)
        other_marks[rows] = marks[rows] != np.bincount(marks[rows], minlength=1).argmax()
    for rows in inputs:
        as_its_input[rows] = np.mean((other_case | other_marks)[rows]) >= NEARLY_ALL

    def detail(at: int) -> str:
        told = [_CASES[Style(int(case[at]))]] if other_case[at] else []
        told += [f"has {'' if marks[at] else 'no '}punctuation"] if other_marks[at] else []
        return f"{'like its whole input and ' if as_its_input[at] else ''}unlike most rows, it {' and '.join(told)}"

    yield Group("mixed_style", worst_first(other_case | other_marks, other_case * 2 + other_marks), detail)


def _each_value(column: pa.ChunkedArray, among: np.ndarray) -> Iterator[np.ndarray]:
    """The positions of those rows that share a value."""
    positions = np.flatnonzero(among)
    values = column.take(positions)
    numbers = pc.index_in(values, values.unique()).to_numpy()
    return (positions[numbers == number] for number in np.unique(numbers))


def has_quality(scan: Scan) -> bool:
    """Whether the scan ran `MeasureQuality`."""
    return "snr" in scan.table.column_names


def levels(scan: Scan) -> Iterator[Group]:
    level, clipped = _measure(scan, "level"), _measure(scan, "clipped")

    def how_quiet(at: int) -> str:
        return f"the level is {level[at]:.0f} dB" if level[at] > phrases.NO_SOUND_DB else "it is wholly silent"

    yield Group("silent", worst_first(level < SILENT_DB, -level), how_quiet)
    positions = worst_first(clipped > CLIPPED_SHARE, clipped)
    yield Group("clipped", positions, lambda at: f"{clipped[at]:.1%} of the samples are at full scale")


def different_channels(scan: Scan) -> Iterator[Group]:
    seconds = _measure(scan, "in_turn")
    flagged = seconds >= np.maximum(_IN_TURN_SECONDS, _IN_TURN_SHARE * _measure(scan, "duration"))
    yield Group(
        "different_channels",
        worst_first(flagged, seconds),
        lambda at: f"its channels take turns, each for {seconds[at]:.1f} s or more",
    )


def fills_an_input(scan: Scan, group: Group, among: np.ndarray) -> bool:
    """Whether most of those rows that come from some one input have the finding."""
    return any(np.isin(rows, group.positions).mean() > 0.5 for rows in _each_value(scan.table["input"], among))


def _uneven_level(scan: Scan) -> Iterator[Group]:
    """Under --level, rows differ only by the gain that their peaks left no room for."""
    audible = _measure(scan, "level") >= SILENT_DB
    if not scan.job.for_synthesis or not audible.any():
        return
    level = -_measure(scan, "short_of_level") if scan.job.front_end.level else _measure(scan, "level")
    above = level - np.median(level[audible])
    yield Group(
        "uneven_level",
        worst_first(audible & (np.abs(above) > _UNEVEN_DB), np.abs(above)),
        lambda at: f"it is {abs(above[at]):.0f} dB {'louder' if above[at] > 0 else 'quieter'} than the middle row",
    )


def quality(scan: Scan) -> Iterator[Group]:
    if not has_quality(scan):
        return
    audible = _measure(scan, "level") >= SILENT_DB  # a silent row needs no second finding
    long_enough = _measure(scan, "duration") * _measure(scan, "speed") >= _SHORTEST_JUDGED_SECONDS
    yield _narrow_band(scan, audible)
    yield _long_silence(scan, audible)
    for finder in (_noisy, _cut_off, _flat_topped):
        yield finder(scan, audible & long_enough)


def narrow_corpus(scan: Scan) -> str | None:
    """What to say if nearly all the audio falls far short of the target rate, as telephone speech does."""
    rate = scan.job.front_end.sampling_rate
    if not has_quality(scan) or (usual := _usual_bandwidth(scan)) >= NARROW_SHARE * rate / 2:
        return None
    return (
        f"Most of the audio holds nothing above {phrases.kilohertz(usual)}, "
        f"though a rate of {rate} Hz has room for {phrases.kilohertz(rate / 2)}."
    )


def _measure(scan: Scan, name: str) -> np.ndarray:
    """NaN for a row without audio, so that no comparison flags it."""
    return scan.table[name].to_numpy()


def _usual_bandwidth(scan: Scan) -> float:
    """What nearly all rows stay within, or else what the target rate holds: resampling removes the rest anyway."""
    bandwidths = _measure(scan, "bandwidth")[_measure(scan, "level") >= SILENT_DB]
    bandwidths = bandwidths[~np.isnan(bandwidths)]  # those of rows that were stored before
    usual = np.quantile(bandwidths, NEARLY_ALL, method="higher") if len(bandwidths) else np.inf
    return min(float(usual), scan.job.front_end.sampling_rate / 2)


def _narrow_band(scan: Scan, judged: np.ndarray) -> Group:
    bandwidth, usual = _measure(scan, "bandwidth"), _usual_bandwidth(scan)
    return Group(
        "narrow_band",
        worst_first(judged & (bandwidth < NARROW_SHARE * usual), -bandwidth),
        lambda at: f"nothing above {phrases.kilohertz(bandwidth[at])}, where others reach {phrases.kilohertz(usual)}",
    )


def _long_silence(scan: Scan, judged: np.ndarray) -> Group:
    length, start = _measure(scan, "silence"), _measure(scan, "silence_start")
    positions = worst_first(judged & (length > LONG_SILENCE_SECONDS), length)
    return Group("long_silence", positions, lambda at: f"{length[at]:.1f} s of silence from {start[at]:.1f} s on")


def _noisy(scan: Scan, judged: np.ndarray) -> Group:
    snr = _measure(scan, "snr")
    positions = worst_first(judged & (snr < NOISY_DB), -snr)
    return Group("noisy", positions, lambda at: f"the signal-to-noise ratio is about {round(snr[at])} dB")


def _cut_off(scan: Scan, judged: np.ndarray) -> Group:
    opening, closing = _measure(scan, "opening"), _measure(scan, "closing")
    starts, ends = opening > CUT_DB, closing > CUT_DB

    def detail(at: int) -> str:
        edges = [verb for verb, is_cut in (("starts", starts[at]), ("ends", ends[at])) if is_cut]
        return f"it {' and '.join(edges)} in the middle of a sound"

    return Group("cut_off", worst_first(judged & (starts | ends), np.maximum(opening, closing)), detail)


def _flat_topped(scan: Scan, judged: np.ndarray) -> Group:
    share = _measure(scan, "flat_top")
    positions = worst_first(judged & (share > 0) & (_measure(scan, "clipped") <= CLIPPED_SHARE), share)
    return Group("flat_topped", positions, lambda at: f"{share[at]:.2%} of the samples are piled up at the peaks")
