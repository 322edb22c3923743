"""Each word's place in a recording, and from that the sentences worth keeping and an account of the rest."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hfspeech.errors import RowError
from hfspeech.manifests.timed.cues import TimedPhrase
from hfspeech.models.pauses import LONGEST_GAP, partition
from hfspeech.segmenting.emissions import (
    BLANK,
    FIRST_LETTER,
    STEPS_PER_NAT,
    WILDCARD,
    WRONG_LETTER,
    Alphabet,
    Emissions,
)
from hfspeech.segmenting.pieces import Omission, Piece, PiecesAndOmissions, Word, cut_cost
from hfspeech.segmenting.search import NO_WORD, FramePath, Spelling, find_path
from hfspeech.segmenting.segment_options import SegmentOptions

_EARLIER = 0.04  # seconds; CTC marks a word's first letter this long after it begins
_JOINED = 0.2  # a shorter gap before the next word is the end of this one
_PADDING = 0.35  # the most silence that a cut leaves beside a word
_LONGEST_REMNANT = 0.3  # of a heard word that the text spells shorter
_LONGEST_PAUSE_IN_A_WORD = 0.6
_LETTERS_PER_SIGN = 12  # the most that each character of a wildcard may stand for

# A few words of any sentence can be found in any speech. So a part counts only if it is long, or most was found.
_LONG_PART_LETTERS = 40
_MOST_OF_A_SENTENCE = 0.7
_CHANCE_LETTERS = 8  # so few, far from the rest of their sentence, may be found in music or noise
_RUN_ON_SECONDS = 0.2  # speech that the text lacks, this close to an edge, counts as two wrong letters
_MATCHING_SHARE = 0.05  # of the text or of the speech, whichever is shorter; what is under it is chance
_STRAY_LETTERS = 5  # fewer are a breath or a noise, and are not reported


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
            text, labels = previous.text + word.text, previous.label_length + word.label_length
            spelled.words[-1] = replace(previous, text=text, ends_sentence=word.ends_sentence, label_length=labels)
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
    _disown_far_letters(spelled, emissions, path, frames, owners)
    is_letter = (owners != NO_WORD) | (emissions.heard[frames] != BLANK)
    frames, owners = frames[is_letter], owners[is_letter]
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


def _disown_far_letters(
    spelled: SpelledText, emissions: Emissions, path: FramePath, frames: np.ndarray, owners: np.ndarray
) -> None:
    """Waiting is free, so a sentence's first or last word finds the letters that it lacks anywhere in the pause.

    It keeps those that lie together, if they are most of it.
    """
    letters = np.flatnonzero(path.columns[frames] >= FIRST_LETTER)
    words = owners[letters]
    is_far = np.diff(frames[letters]) * emissions.frame_seconds > _LONGEST_PAUSE_IN_A_WORD
    for word in np.unique(words[1:][is_far & (np.diff(words) == 0)]).tolist():
        if word and not (spelled.words[word - 1].ends_sentence or spelled.words[word].ends_sentence):
            continue
        first, stop = np.searchsorted(words, [word, word + 1])
        groups = np.split(letters[first:stop], np.flatnonzero(is_far[first : stop - 1]) + 1)
        owners[letters[first] : letters[stop - 1] + 1] = NO_WORD
        for group in groups:
            own = frames[group]
            count = 1 + np.count_nonzero((np.diff(own) > 1) | (np.diff(path.columns[own]) != 0))
            if 2 * count > len(spelled.spellings[word]):
                owners[group[0] : group[-1] + 1] = word


def _disown_doubtful_wildcards(
    spelled: SpelledText, emissions: Emissions, path: FramePath, frames: np.ndarray, owners: np.ndarray
) -> None:
    """A wildcard fits anything, so next to speech that the text lacks it takes that in as well."""
    for run in _runs(np.flatnonzero(path.columns[frames] == WILDCARD), owners):
        letters = 1 + np.count_nonzero(np.diff(emissions.heard[frames[run]]))
        longest_pause = np.diff(frames[run]).max(initial=0) * emissions.frame_seconds
        parts = spelled.words[owners[run[0]]].text.split()
        most_pause = _LONGEST_PAUSE_IN_A_WORD * len(parts)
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


# From placed words to the sentences worth keeping, with an account of the text and the speech that are left out.


class _Placed(NamedTuple):
    word: Word
    letters: int  # none in a wildcard
    place: WordPlace


def align_sentences(
    spelled: SpelledText, emissions: Emissions, seconds: float, options: SegmentOptions
) -> PiecesAndOmissions:
    letters = _letter_counts(spelled)
    places = place(spelled, emissions, seconds)
    pieces: list[Piece] = []
    omissions: list[Omission] = []
    spoken = [False] * len(places)
    kept_letters, previous_stop = 0, None
    for part in _parts(spelled, letters, places):
        spoken[part.start : part.stop] = [True] * len(part)
        words = [_Placed(spelled.words[index], letters[index], found) for index in part if (found := places[index])]
        for cut in _within_bounds(words, options):
            first = part.start + cut.start
            is_next = previous_stop is not None and not any(places[previous_stop:first])
            piece = _piece(words[cut], pieces[-1].text if pieces else "", is_next)
            if (piece.confidence or 0) >= options.min_confidence:
                pieces.append(piece)
                kept_letters += sum(word.letters for word in words[cut])
                previous_stop = part.start + cut.stop
            else:
                detail = f"the confidence is {piece.confidence}, under --min-confidence {options.min_confidence:g}"
                omissions.append(doubted(piece, detail))

    if not pieces or kept_letters < _MATCHING_SHARE * min(sum(letters), len(emissions.letter_frames())):
        detail = "the text does not match the speech; check that it is this recording's, and that --language is right"
        raise RowError("not_spoken", detail)
    return pieces, [*omissions, *_unspoken(spelled, spoken), *_unwritten([*pieces, *omissions], emissions, seconds)]


def doubted(piece: Piece, detail: str) -> Omission:
    return Omission("low_confidence", detail, piece.text, piece.start, piece.end, confidence=piece.confidence)


def align_clip(spelled: SpelledText, emissions: Emissions, seconds: float) -> tuple[tuple[TimedPhrase, ...], float]:
    """Every word's times, and the confidence in the whole. A word that nobody spoke takes no time."""
    letters, places = _letter_counts(spelled), place(spelled, emissions, seconds)
    found = [where for where in places if where]
    wrong = sum(count or 1 for count, where in zip(letters, places, strict=True) if not where)
    wrong += sum(where.stray_before for where in found) + (found[-1].stray_after if found else 0)
    spans, now = [], 0.0
    for word, where in zip(spelled.words, places, strict=True):
        spans.append(TimedPhrase(word.text.strip(), where.start if where else now, now := where.end if where else now))
    return tuple(spans), _confidence(sum(where.loss for where in found) + WRONG_LETTER * wrong, sum(letters))


def _letter_counts(spelled: SpelledText) -> list[int]:
    return [0 if word.is_wildcard else len(spelling) for word, spelling in zip(*spelled, strict=True)]


def _parts(spelled: SpelledText, letters: list[int], places: list[WordPlace | None]) -> Iterator[range]:
    """Each sentence that was spoken or, where text and speech differ within one, its parts in which they agree."""
    stops = [index for index, word in enumerate(spelled.words, 1) if word.ends_sentence]
    for first, stop in itertools.pairwise([0, *stops]):
        parts: list[range] = []
        for stretch in _stretches(range(first, stop), letters, places):
            for index, where in stretch:
                goes_on = index > stretch[0][0] and parts[-1].stop == index and not where.stray_before
                parts.append(range(parts.pop().start if goes_on else index, index + 1))
        sizes = [sum(letters[part.start : part.stop]) for part in parts]
        is_mostly_found = sum(sizes) >= _MOST_OF_A_SENTENCE * sum(letters[first:stop])
        yield from (
            part for part, size in zip(parts, sizes, strict=True) if is_mostly_found or size >= _LONG_PART_LETTERS
        )


def _stretches(
    sentence: range, letters: list[int], places: list[WordPlace | None]
) -> list[list[tuple[int, WordPlace]]]:
    """Its placed words, parted at each gap that is too long for a row."""
    stretches: list[list[tuple[int, WordPlace]]] = []
    for index in sentence:
        if where := places[index]:
            if not stretches or where.start - stretches[-1][-1][1].end > LONGEST_GAP:
                stretches.append([])
            stretches[-1].append((index, where))
    return [own for own in stretches if sum(letters[index] for index, _ in own) > _CHANCE_LETTERS] or stretches


def _within_bounds(words: Sequence[_Placed], options: SegmentOptions) -> list[slice]:
    """A long sentence is cut at its best pauses."""
    if words[-1].place.cut_after - words[0].place.cut_before <= options.max_duration:
        return [slice(0, len(words))]
    texts_before = ["", *(placed.word.text for placed in words)]
    units = [
        (where.cut_before, where.cut_after, cut_cost(where.pause_before, text))
        for (_, _, where), text in zip(words, texts_before, strict=False)
    ]
    return partition(units, options.max_duration, options.min_duration)


def _piece(words: Sequence[_Placed], text_before: str, is_next: bool) -> Piece:
    opening, first, last = words[0].word, words[0].place, words[-1].place
    edges = (first.stray_before, first.pause_before), (last.stray_after, last.pause_after)
    run_ons = sum(1 for strays, pause in edges if strays and pause < _RUN_ON_SECONDS)
    loss = sum(placed.place.loss for placed in words) + 2 * WRONG_LETTER * run_ons
    start, end = first.cut_before, last.cut_after
    return Piece(
        "".join(placed.word.text for placed in words),
        start,
        end,
        cut_cost(first.pause_before, text_before),
        follows_on=is_next and not first.stray_before and not opening.starts_turn,
        speaker=opening.speaker,
        words=tuple(
            TimedPhrase(word.text.strip(), max(where.start, start), min(where.end, end)) for word, _, where in words
        ),
        confidence=_confidence(loss, sum(placed.letters for placed in words)),
    )


def _confidence(loss: float, letters: int) -> float:
    """The geometric mean of how likely each letter is, beside the likeliest. Wildcards alone prove nothing."""
    return round(math.exp(-loss / letters), 3) if letters else 0.0


def _unspoken(spelled: SpelledText, spoken: list[bool]) -> Iterator[Omission]:
    stop = 0
    for is_spoken, run in itertools.groupby(zip(spelled.words, spoken, strict=True), lambda pair: pair[1]):
        words = [word for word, _ in run]
        text = "".join(word.text for word in words)
        start, stop = stop, stop + len(text) + sum(word.label_length for word in words)
        if not is_spoken:
            yield Omission("not_spoken", "this text was not found in the speech", text, characters=(start, stop))


def _unwritten(covered: Sequence[Piece | Omission], emissions: Emissions, seconds: float) -> Iterator[Omission]:
    letter_times = emissions.letter_frames() * emissions.frame_seconds
    edges = [0.0, *sorted(time for span in covered for time in (span.start, span.end) if time is not None), seconds]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if letter_times.searchsorted(end) - letter_times.searchsorted(start) >= _STRAY_LETTERS:
            yield Omission("empty_text", "the text lacks this speech", start=start, end=end)
