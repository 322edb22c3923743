"""Pieces of a recording (sentences, cues or stretches of speech), and packing them into rows."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hfspeech.manifests.timed.cues import Span
from hfspeech.recordings.book import ends_a_clause, ends_a_sentence
from hfspeech.recordings.options import Options

_LONGEST_GAP = 2.0  # seconds inside a row; a longer one may hold music, or speech that nobody wrote down
_CLEAR_PAUSE = 0.25  # seconds; each this much more of a pause divides the cost of cutting there by e
_SHORT_ROW = 100.0  # the cost of a row under --min-duration, where that of any row is 1
_EVENNESS = 0.05  # among packings that are otherwise as good, rows of like length win


@dataclass(frozen=True)
class Piece:
    text: str  # with the space after it, if there is one
    start: float  # seconds, in whole milliseconds
    end: float
    cut_cost: float = 0.0  # of beginning a row with this piece
    follows_on: bool = True  # it may share a row with the piece before
    speaker: str | None = None
    words: tuple[Span, ...] = ()
    confidence: float | None = None


@dataclass(frozen=True)
class Omission:
    """Text or speech that is in no row."""

    reason: str
    detail: str
    text: str = ""
    start: float | None = None
    end: float | None = None
    line: int | None = None


Cutting = tuple[list[Piece], list[Omission]]


def cut_cost(pause: float, text_before: str = "") -> float:
    """How bad a place this is to cut, in rows: one more row is better than a cut in mid-phrase."""
    ending = text_before[-20:]
    grammar = 0.0 if not ending or ends_a_sentence(ending) else 0.3 if ends_a_clause(ending) else 1.0
    return grammar + 3 * math.exp(-max(pause, -_CLEAR_PAUSE) / _CLEAR_PAUSE)


def pack(pieces: Sequence[Piece], options: Options) -> Iterator[Sequence[Piece]]:
    """Each row's pieces. A piece that is too long is a row by itself."""
    breaks = [
        index
        for index, (before, piece) in enumerate(itertools.pairwise(pieces), 1)
        if not piece.follows_on or piece.speaker != before.speaker or piece.start - before.end > _LONGEST_GAP
    ]
    for first, stop in itertools.pairwise([0, *breaks, len(pieces)]):
        run = pieces[first:stop]
        for part in partition([(piece.start, piece.end, piece.cut_cost) for piece in run], options):
            yield run[part]


def partition(units: Sequence[tuple[float, float, float]], options: Options) -> list[slice]:
    """The cheapest way to part `(start, end, cut cost)` units, in order of start, into rows that are not too long."""
    starts, ends, cut_costs = np.array(units).reshape(-1, 3).T
    longest = options.max_duration + 1e-9
    totals, firsts = np.zeros(len(units) + 1), [0]
    for last in range(len(units)):
        earliest = min(last, int(np.searchsorted(starts, ends[last] - longest)))
        window = slice(earliest, last + 1)
        durations = np.maximum.accumulate(ends[window][::-1])[::-1] - starts[window]  # an earlier unit may end later
        costs = totals[window] + 1 + cut_costs[window] + _SHORT_ROW * (durations < options.min_duration)
        costs += _EVENNESS * np.minimum(durations / longest, 1) ** 2
        costs[:-1][durations[:-1] > longest] = np.inf
        firsts.append(earliest + int(costs.argmin()))
        totals[last + 1] = costs.min()
    parts, stop = [], len(units)
    while stop:
        parts.append(slice(firsts[stop], stop))
        stop = firsts[stop]
    return parts[::-1]
