"""Error rates: of one row, with both texts normalised alike, and of many, with how sure those are."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hfspeech.text.characters import single_spaced
from hfspeech.text.comparing import without_tags, written_alike
from hfspeech.text.differences import has_no_spaces
from hfspeech.text.normalize import wording

RATES = ("wer", "cer", "exact_wer", "exact_cer")  # the last two keep case and punctuation
_FEWEST_SPEAKERS = 10  # with fewer, the rows count as the independent draws


class Errors(NamedTuple):
    wrong: int
    among: int  # words or characters of the text

    @property
    def rate(self) -> float:
        return self.wrong / max(1, self.among)


@dataclass(frozen=True)
class Scored:
    text: str  # as they were compared
    heard: str
    errors: dict[str, Errors]  # for each of `RATES`


def score(text: str, heard: str, language: str | None) -> Scored:
    import jiwer

    plain = written_alike(text, heard, language)
    exact = tuple(single_spaced(unicodedata.normalize("NFC", each)) for each in (text, heard))
    counts = [
        count(ours, theirs)
        for ours, theirs in (plain, exact)
        for count in (jiwer.process_words, jiwer.process_characters)
    ]
    errors = (
        Errors(each.substitutions + each.deletions + each.insertions, each.hits + each.substitutions + each.deletions)
        for each in counts
    )
    return Scored(*plain, dict(zip(RATES, errors, strict=True)))


def has_words(text: str) -> bool:
    return bool(wording(without_tags(text)))


def summed(rows: Sequence[Scored], speakers: Sequence[str | None]) -> dict[str, Any]:
    """Each rate, the 95% intervals of the first two, and which of those to go by."""
    counts = {name: np.array([row.errors[name] for row in rows]) for name in RATES}
    figures: dict[str, Any] = {name: Errors(*own.sum(0).tolist()).rate for name, own in counts.items()}
    figures |= {f"{name}_interval": _interval(_by_speaker(counts[name], speakers)) for name in RATES[:2]}
    is_unspaced = 2 * sum(has_no_spaces(row.text) for row in rows) > len(rows)
    return figures | {
        "rows": len(rows),
        "words": int(counts["wer"][:, 1].sum()),
        "lead": "cer" if is_unspaced else "wer",
    }


def _by_speaker(counts: np.ndarray, speakers: Sequence[str | None]) -> np.ndarray:
    """One speaker's rows go well or badly together, so they tell less than as many others would."""
    if None in speakers or len(set(speakers)) < _FEWEST_SPEAKERS:
        return counts
    sums: dict[str | None, np.ndarray] = defaultdict(lambda: np.zeros(2, int))
    for speaker, own in zip(speakers, counts, strict=True):
        sums[speaker] += own
    return np.array([*sums.values()])


def _interval(counts: np.ndarray) -> list[float] | None:
    """From the variance of a ratio of sums. None for a single draw."""
    from scipy.special import stdtrit

    (wrong, among), draws = counts.sum(0), len(counts)
    if draws < 2 or not among:
        return None
    rate = wrong / among
    spread = math.sqrt(np.square(counts[:, 0] - rate * counts[:, 1]).sum() * draws / (draws - 1)) / among
    reach = max(stdtrit(draws - 1, 0.975) * spread, 0 if wrong else min(1, 3 / among))  # seeing no error proves little
    # With few draws the reach is vast. A rate passes 100% only by added words, so only as far as a draw's did.
    ceiling = max(1, rate, (counts[:, 0] / np.maximum(1, counts[:, 1])).max())
    return [float(max(0, rate - reach)), float(min(ceiling, rate + reach))]
