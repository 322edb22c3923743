"""Each word's place in a recording, and how well what was heard there bears it out."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hfspeech.errors import RowError
from hfspeech.recordings.book import Word
from hfspeech.recordings.emissions import BLANK, FIRST_LETTER, STEPS_PER_NAT, WILDCARD, Alphabet, Emissions
from hfspeech.recordings.search import NO_WORD, FramePath, Spelling, find_path

_EARLIER = 0.04  # seconds; CTC marks a word's first letter this long after it begins
_JOINED = 0.2  # a shorter gap before the next word is the end of this one
_PADDING = 0.35  # the most silence that a cut leaves beside a word
_LONGEST_REMNANT = 0.3  # of a heard word that the text spells shorter
_LONGEST_PAUSE_IN_A_WILDCARD = 0.6
_LETTERS_PER_SIGN = 12  # the most that each character of a wildcard may stand for


class SpelledText(NamedTuple):
    words: list[Word]
    spellings: list[Spelling]


@dataclass(slots=True)
class WordPlace:
    start: float  # seconds
    end: float
    cut_before: float  # where a row that begins with this word would begin
    cut_after: float
    pause_before: float  # since the last letter, whether in the text or not
    pause_after: float
    stray_before: int  # letters heard since the last placed word, which the text lacks
    stray_after: int
    loss: float  # nats


def spell(words: Sequence[Word], alphabet: Alphabet) -> SpelledText:
    """Neighbouring wildcards become one word, as nothing tells where one ends and the next begins."""
    spelled = SpelledText([], [])
    spell_once = functools.cache(alphabet.spell)
    known, unknown, example = 0, 0, ""
    for word in words:
        columns, lacking = ([], 0) if word.is_wildcard else spell_once(word.text)
        known, unknown = known + len(columns), unknown + lacking
        if lacking and len(example) < 20:
            example += word.text
        previous = spelled.words[-1] if spelled.words else None
        if len(columns) > lacking:
            spelled.words.append(word)
            spelled.spellings.append(columns)
        elif previous and previous.is_wildcard and previous.speaker == word.speaker and not word.starts_turn:
            spelled.words[-1] = replace(previous, text=previous.text + word.text, ends_sentence=word.ends_sentence)
        else:
            spelled.words.append(replace(word, is_wildcard=True))
            spelled.spellings.append([WILDCARD])
    if unknown > known:
        detail = (
            f"the aligner lacks the script of the text ({example[:40].strip()}); name one that has it with --aligner"
        )
        raise RowError("unknown_token", detail)
    return spelled


def place(spelled: SpelledText, emissions: Emissions, seconds: float) -> list[WordPlace | None]:
    """None for a word that nobody spoke."""
    starts_sentence = np.array([True] + [word.ends_sentence for word in spelled.words[:-1]])
    path = find_path(emissions, spelled.spellings, starts_sentence)
    in_words = np.flatnonzero(path.words != NO_WORD)
    costs = emissions.costs[in_words, path.columns[in_words]] * (path.columns[in_words] != WILDCARD)
    losses = np.bincount(path.words[in_words], costs / STEPS_PER_NAT, len(spelled.words))

    # From here on only frames that hold a letter count, whether the model heard it or the path put it there.
    frames = np.flatnonzero((emissions.heard != BLANK) | (path.columns >= FIRST_LETTER))
    owners = path.words[frames]
    _disown_doubtful_wildcards(spelled, emissions, path, frames, owners)
    is_stray = (owners == NO_WORD) & np.isin(frames, emissions.letter_frames(), kind="table")
    _disown_trailing_letters(path, frames, owners)
    _adopt_remnants(emissions, frames, owners)
    owned = np.flatnonzero(owners != NO_WORD)
    placed, first, counts = np.unique(owners[owned], return_index=True, return_counts=True)
    first, last = owned[first], owned[first + counts - 1]

    times = frames * emissions.frame_seconds
    start, end = times[first], times[last] + emissions.frame_seconds
    pause_before = start - np.append(-np.inf, times + emissions.frame_seconds)[first]
    pause_after = np.append(times, np.inf)[last + 1] - end
    cut_before, cut_after = start - np.minimum(pause_before / 2, _PADDING), end + np.minimum(pause_after / 2, _PADDING)
    word_end = np.where(pause_after < _JOINED, end + pause_after - _EARLIER, end + _EARLIER)
    moments = np.clip([start - _EARLIER, word_end, cut_before, cut_after], 0, np.floor(seconds * 1000) / 1000).round(3)
    strays_before = np.cumsum(np.append(0, is_stray))
    strays = strays_before[np.append(first, len(frames))] - strays_before[np.append(0, last + 1)]

    places: list[WordPlace | None] = [None] * len(spelled.words)
    columns = *moments, pause_before, pause_after, strays[:-1], strays[1:], losses[placed]
    for word, *values in zip(placed.tolist(), *(column.tolist() for column in columns), strict=True):
        places[word] = WordPlace(*values)
    return places


def _disown_doubtful_wildcards(
    spelled: SpelledText, emissions: Emissions, path: FramePath, frames: np.ndarray, owners: np.ndarray
) -> None:
    """A wildcard fits anything, so next to speech that the text lacks it takes that in as well."""
    for run in _runs(np.flatnonzero(path.columns[frames] == WILDCARD), owners):
        letters = 1 + np.count_nonzero(np.diff(emissions.heard[frames[run]]))
        longest_pause = np.diff(frames[run]).max(initial=0) * emissions.frame_seconds
        parts = spelled.words[owners[run[0]]].text.split()
        most_pause = _LONGEST_PAUSE_IN_A_WILDCARD * len(parts)
        if letters > _LETTERS_PER_SIGN * sum(map(len, parts)) or longest_pause > most_pause:
            owners[run] = NO_WORD


def _disown_trailing_letters(path: FramePath, frames: np.ndarray, owners: np.ndarray) -> None:
    """The blank after a word's last letter may pass over a faint letter, which can be a whole pause away."""
    letters = np.flatnonzero(path.columns[frames] != BLANK)
    next_owners = np.append(owners[letters], NO_WORD)[np.searchsorted(letters, np.arange(len(frames)))]
    owners[owners != next_owners] = NO_WORD


def _adopt_remnants(emissions: Emissions, frames: np.ndarray, owners: np.ndarray) -> None:
    """Where the model heard `walked` for `walk`, give the word its `ed`, or the cut would fall inside it."""
    heard_words = np.cumsum(emissions.spaces)[frames]
    longest = _LONGEST_REMNANT / emissions.frame_seconds
    for run in _runs(np.flatnonzero(owners == NO_WORD), heard_words):
        for neighbour in (run[0] - 1, run[-1] + 1):
            is_same_word = 0 <= neighbour < len(frames) and heard_words[neighbour] == heard_words[run[0]]
            if is_same_word and np.abs(frames[run] - frames[neighbour]).max() <= longest:
                owners[run] = owners[neighbour]
                break


def _runs(indices: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """`indices`, parted wherever they skip one or their label changes."""
    breaks = np.flatnonzero((np.diff(indices) > 1) | (np.diff(labels[indices]) != 0)) + 1
    return np.split(indices, breaks) if len(indices) else []
