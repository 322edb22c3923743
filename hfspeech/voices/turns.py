"""Where the voice changes and where voices overlap, by the votes of windows that overlap one another."""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from hfspeech.models import pauses
from hfspeech.progress import unseen
from hfspeech.voices.networks import RATE, Segmentation
from hfspeech.voices.timbre import changing_pauses

Read = Callable[[float, float], np.ndarray]  # the samples at `RATE` between two times

FRAME_SECONDS = Segmentation.HOP / RATE
_STEP = 148  # frames from one window to the next: 2.5 s, so four windows hear each moment
_WINDOWS_AT_ONCE = 8
_NOBODY, _FIRST_PAIR = 0, 4  # among the classes

_CHANGE_SHARE, _OVERLAP_SHARE = 0.2, 0.3  # of the windows, that must hear it. A false overlap costs speech.
_SHORTEST_HEARD = 2.0  # seconds; in less, the model takes a lone word for an overlap
_BLIP = 0.1  # seconds; a shorter voice is noise
_AGREEMENT = 0.15  # seconds within which two windows hear the same change
_MARGIN = 0.15  # kept clear of an overlap
_WIDEST_CUT = 0.8  # seconds of speech among which a change is put at the quietest frame; more is left out
SHORTEST_TURN = 0.5  # beside an overlap; a shorter one is a part of it


class Turn(NamedTuple):
    """A stretch with one voice, or with several. A recording's turns follow one another from its start to its end."""

    start: float
    end: float
    is_mixed: bool = False
    voice: str | None = None
    is_unlisted: bool = False  # a list of turns lacks it, so it counts as mixed


class _Votes:
    def __init__(self, frames: int) -> None:
        self.windows, self.change, self.overlap = np.zeros((3, frames), np.uint8)
        self.quiet = np.zeros(frames, np.float32)

    def add(self, first: int, classes: np.ndarray) -> None:
        classes = classes[: max(0, len(self.windows) - first)]
        here, best = slice(first, first + len(classes)), classes.argmax(1)
        self.windows[here] += 1
        self.overlap[here] += best >= _FIRST_PAIR
        self.quiet[here] += classes[:, _NOBODY]
        edges = itertools.pairwise([*np.flatnonzero(np.diff(best, prepend=-1)).tolist(), len(best)])
        alone = [(a, b) for a, b in edges if _NOBODY < best[a] < _FIRST_PAIR and b - a >= _frames(_BLIP)]
        changes = np.zeros(len(best), bool)
        for (before, end), (start, _) in itertools.pairwise(alone):
            if best[before] != best[start]:
                changes[max(0, end - _frames(_AGREEMENT)) : start + _frames(_AGREEMENT)] = True
        self.change[here] += changes


def find_turns(
    model: Segmentation, read: Read, seconds: float, speech: np.ndarray, on_progress: Callable[[float], None] = unseen
) -> list[Turn]:
    """`speech` has the probabilities of `pauses`."""
    if pauses.seconds_spoken(speech, 0, seconds) < _SHORTEST_HEARD:
        return [Turn(0.0, seconds)]
    votes, step = _Votes(math.ceil(seconds / FRAME_SECONDS)), _STEP * model.HOP
    count = 1 + max(0, math.ceil((seconds * RATE - model.WINDOW) / step))
    for first in range(0, count, _WINDOWS_AT_ONCE):
        length = (min(_WINDOWS_AT_ONCE, count - first) - 1) * step + model.WINDOW
        samples = read(first * step / RATE, (first * step + length) / RATE)[:length]
        windows = np.lib.stride_tricks.sliding_window_view(np.pad(samples, (0, length - len(samples))), model.WINDOW)
        for number, classes in enumerate(model.classes(windows[::step]), first):
            votes.add(number * _STEP, classes)
        on_progress(min(1, (first + _WINDOWS_AT_ONCE) / count))
    partings = [(start, end) if start < end else (_in_a_pause(speech, start),) * 2 for start, end in _partings(votes)]
    ends = [end for _, end in partings]
    for start, end in changing_pauses(read, speech):
        following = bisect.bisect_left(ends, start - _AGREEMENT)
        if following == len(ends) or partings[following][0] > end + _AGREEMENT:
            partings.append((middle := round((start + end) / 2, 3), middle))
    return _turns(sorted(partings), seconds)


def _in_a_pause(speech: np.ndarray, change: float) -> float:
    """Nobody's turn is as short as what lies between a change and a pause this near: it is the end of a word."""
    found = (pauses.first_pause(speech, change, max(0, change + way * _AGREEMENT)) for way in (-1, 1))
    return min((pause for pause in found if pause is not None), key=lambda pause: abs(pause - change), default=change)


def _partings(votes: _Votes) -> Iterator[tuple[float, float]]:
    """Each stretch between two turns. It has no length where one voice simply follows another."""
    windows = np.maximum(votes.windows, 1)
    speech = 1 - votes.quiet / windows
    overlaps = np.zeros(len(speech), bool)
    for first, stop in _runs(votes.overlap >= _OVERLAP_SHARE * windows):
        if stop - first >= _frames(_BLIP):
            overlaps[max(0, first - _frames(_MARGIN)) : stop + _frames(_MARGIN)] = True
    for first, stop in _runs(overlaps | (votes.change >= _CHANGE_SHARE * windows)):
        here = speech[first:stop]
        if overlaps[first:stop].any() or here.sum() * FRAME_SECONDS > _WIDEST_CUT:
            yield _seconds(first), _seconds(stop)
        else:
            quietest = np.flatnonzero(here <= here.min() + 0.05)
            cut = _seconds(first + int(quietest[np.abs(quietest - len(here) / 2).argmin()]))
            yield cut, cut


def _turns(partings: list[tuple[float, float]], seconds: float) -> list[Turn]:
    turns, now = list[Turn](), 0.0
    for start, end in [*partings, (seconds, seconds)]:
        start, end = min(start, seconds), min(end, seconds)
        follows_an_overlap = bool(turns) and turns[-1].is_mixed
        if start - now < SHORTEST_TURN and (follows_an_overlap or end > start):
            turns.append(Turn(turns.pop().start if follows_an_overlap else now, end, is_mixed=True))
        else:
            turns += [Turn(now, start), *([Turn(start, end, is_mixed=True)] if end > start else [])]
        now = end
    return [turn for turn in turns if turn.end > turn.start]


def _runs(flags: np.ndarray) -> list[list[int]]:
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()


def _frames(seconds: float) -> int:
    return round(seconds / FRAME_SECONDS)


def _seconds(frame: int) -> float:
    return round(((frame - 0.5) * Segmentation.HOP + Segmentation.CENTRE) / RATE, 3) if frame else 0.0
