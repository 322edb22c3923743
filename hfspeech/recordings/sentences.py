"""From placed words to the sentences worth keeping, with an account of the text and the speech that are left out."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hfspeech.errors import RowError
from hfspeech.manifests.timed.cues import TimedPhrase
from hfspeech.models.pauses import partition
from hfspeech.recordings.book import Word
from hfspeech.recordings.emissions import WRONG_LETTER, Emissions
from hfspeech.recordings.options import SegmentOptions
from hfspeech.recordings.pieces import Omission, Piece, PiecesAndOmissions, cut_cost
from hfspeech.recordings.placing import SpelledText, WordPlace, place

# A few words of any sentence can be found in any speech. So a part counts only if it is long, or most was found.
_LONG_PART_LETTERS = 40
_MOST_OF_A_SENTENCE = 0.7
_RUN_ON_SECONDS = 0.2  # speech that the text lacks, this close to an edge, counts as two wrong letters
_MATCHING_SHARE = 0.05  # of the text or of the speech, whichever is shorter; what is under it is chance
_STRAY_LETTERS = 5  # fewer are a breath or a noise, and are not reported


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
                omissions.append(Omission("low_confidence", detail, piece.text, piece.start, piece.end))

    if not pieces or kept_letters < _MATCHING_SHARE * min(sum(letters), len(emissions.letter_frames())):
        detail = "the text does not match the speech; check that it is this recording's, in the aligner's language"
        raise RowError("not_spoken", detail)
    return pieces, [*omissions, *_unspoken(spelled, spoken), *_unwritten([*pieces, *omissions], emissions, seconds)]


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
        for index in range(first, stop):
            if where := places[index]:
                goes_on = parts and parts[-1].stop == index and not where.stray_before
                parts.append(range(parts.pop().start if goes_on else index, index + 1))
        sizes = [sum(letters[part.start : part.stop]) for part in parts]
        is_mostly_found = sum(sizes) >= _MOST_OF_A_SENTENCE * sum(letters[first:stop])
        yield from (
            part for part, size in zip(parts, sizes, strict=True) if is_mostly_found or size >= _LONG_PART_LETTERS
        )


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
    for is_spoken, run in itertools.groupby(zip(spelled.words, spoken, strict=True), lambda pair: pair[1]):
        if not is_spoken:
            yield Omission("not_spoken", "this text was not found in the speech", "".join(word.text for word, _ in run))


def _unwritten(covered: Sequence[Piece | Omission], emissions: Emissions, seconds: float) -> Iterator[Omission]:
    letter_times = emissions.letter_frames() * emissions.frame_seconds
    edges = [0.0, *sorted(time for span in covered for time in (span.start, span.end) if time is not None), seconds]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        if letter_times.searchsorted(end) - letter_times.searchsorted(start) >= _STRAY_LETTERS:
            yield Omission("empty_text", "the text lacks this speech", start=start, end=end)
