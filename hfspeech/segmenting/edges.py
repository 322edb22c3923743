"""Where the edges of pieces fall in the speech: whether they cut a word, and moving them to a pause."""

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hfspeech.models import pauses
from hfspeech.segmenting.pieces import Piece
from hfspeech.voices.networks import RATE
from hfspeech.voices.turns import SHORTEST_TURN, Read, Turn

_CUT_OFF = 0.25  # seconds of unbroken speech beyond a cue's edge that show it to be out of place
_SHIFTS = np.arange(0.1, 3.05, 0.1)  # seconds by which a file's cues may all be out
_MOST_LUCK = 0.002
_REACH = 0.5  # the furthest that a cue's edge is moved

# In lively talk the detector of speech hears no pause for many seconds, so a gap between words is told by its level.
_GAP_SECONDS, _GAP_DECIBELS = 0.064, 20  # under the loud parts of the speech beside it
_SEARCHED_SECONDS = 5.0


def are_mistimed(cues: Sequence[Piece], speech: np.ndarray) -> bool:
    """Whether one shift of all the cues makes most of those whole that cut words, and more than luck would.

    Right cues may begin and end in mid-phrase too, and some shift then suits a few of them.
    """
    from scipy.special import bdtrc

    def whole(shift: float) -> int:
        return sum(not _cuts_a_word(speech, cue.start + shift, cue.end + shift) for cue in cues)

    if (cutting := len(cues) - whole(0)) < max(len(cues) / 3, 2):
        return False
    counts = [whole(way * shift) for shift in _SHIFTS for way in (-1, 1)]
    by_luck = bdtrc(max(counts) - 1, len(cues), np.mean(counts) / len(cues))
    return len(cues) - max(counts) <= cutting / 3 and by_luck < _MOST_LUCK


def _cuts_a_word(speech: np.ndarray, start: float, end: float) -> bool:
    frame = pauses.FRAME_SECONDS
    return pauses.is_unbroken(speech, start - _CUT_OFF, start + frame) or pauses.is_unbroken(
        speech, end - frame, end + _CUT_OFF
    )


def widened(cues: Sequence[Piece], speech: np.ndarray, turns: Sequence[Turn], max_duration: float) -> Iterator[Piece]:
    """A cue that cuts a word reaches to the pause, if that is near, and no other cue or voice comes first."""
    taken = 0.0
    for cue, following in zip(cues, [*(cue.start for cue in cues[1:]), math.inf], strict=False):
        earliest = max(cue.start - _REACH, taken, turn_at(turns, cue.start).start)
        latest = min(cue.end + _REACH, following, turn_at(turns, cue.end).end)
        start = pauses.first_pause(speech, cue.start, min(earliest, cue.start))
        end = pauses.first_pause(speech, cue.end, max(latest, cue.end))
        wider = replace(cue, start=cue.start if start is None else start, end=cue.end if end is None else end)
        yield wider if wider.end - wider.start <= max_duration else cue
        taken = max(taken, wider.end)


def trimmed(sentence: Piece, speech: np.ndarray, turns: Sequence[Turn]) -> Piece:
    """The aligner takes a word that it did not hear for a pause, so its padding may reach into another's turn."""
    start, end = turn_at(turns, sentence.words[0].start).start, turn_at(turns, sentence.words[-1].end).end
    if start > sentence.start and not pauses.is_unbroken(speech, start, sentence.words[0].start):
        sentence = replace(sentence, start=start)
    if end < sentence.end and not pauses.is_unbroken(speech, sentence.words[-1].end, end):
        sentence = replace(sentence, end=end)
    return sentence


def with_whole_words(turns: Sequence[Turn], speech: np.ndarray, read: Read) -> list[Turn]:
    """An overlap takes in the speech on each side as far as a gap, or a row would begin or end in mid-word."""
    alone = []
    for place, turn in enumerate(turns):
        if _is_overlap(turn):
            continue
        start, end = turn.start, turn.end
        if place and _is_overlap(turns[place - 1]):
            start = _first_gap(read, speech, start, end)
        if place + 1 < len(turns) and _is_overlap(turns[place + 1]):
            end = _first_gap(read, speech, end, start)
        if end - start >= min(SHORTEST_TURN, turn.end - turn.start):
            alone.append(turn._replace(start=start, end=end))
    filled, now = [], 0.0
    for turn in alone:
        filled += [Turn(now, turn.start, is_mixed=True), turn]
        now = turn.end
    return [turn for turn in [*filled, Turn(now, turns[-1].end, is_mixed=True)] if turn.end > turn.start]


def _first_gap(read: Read, speech: np.ndarray, edge: float, towards: float) -> float:
    """The first moment between words from `edge` on, or else `towards`, which may lie before it."""
    pause = pauses.first_pause(speech, edge, towards)
    furthest, way = towards if pause is None else pause, 1 if towards > edge else -1
    seconds = min(abs(furthest - edge), _SEARCHED_SECONDS)
    if seconds < 2 * _GAP_SECONDS:
        return furthest
    samples, width = read(*sorted((edge, edge + way * seconds)))[::way], round(_GAP_SECONDS * RATE)
    sums = np.cumsum(np.square(samples, dtype=np.float64))
    powers = sums[width:] - sums[:-width]
    quiet = np.flatnonzero(powers < np.percentile(powers, 90) * 10 ** (-_GAP_DECIBELS / 10))
    return round(edge + way * float(quiet[0] + width / 2) / RATE, 3) if len(quiet) else furthest


def _is_overlap(turn: Turn) -> bool:
    return turn.is_mixed and not turn.is_unlisted


def turn_at(turns: Sequence[Turn], time: float) -> Turn:
    return turns_between(turns, time, time)[0]


def turns_between(turns: Sequence[Turn], start: float, end: float) -> Sequence[Turn]:
    first = max(0, bisect.bisect(turns, start, key=lambda turn: turn.start) - 1)
    return turns[first : max(first + 1, bisect.bisect_left(turns, end, key=lambda turn: turn.start))]
