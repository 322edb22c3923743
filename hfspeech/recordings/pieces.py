"""Pieces of a recording (sentences, cues or stretches of speech), and packing them into rows."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hfspeech.manifests.timed.cues import TimedPhrase
from hfspeech.models import pauses
from hfspeech.recordings.book import ends_a_clause, ends_a_sentence
from hfspeech.recordings.options import SegmentOptions


@dataclass(frozen=True)
class Piece:
    text: str  # with the space after it, if there is one
    start: float  # seconds, in whole milliseconds
    end: float
    cut_cost: float = 0.0  # of beginning a row with this piece
    follows_on: bool = True  # it may share a row with the piece before
    speaker: str | None = None
    words: tuple[TimedPhrase, ...] = ()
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


PiecesAndOmissions = tuple[list[Piece], list[Omission]]


def cut_cost(pause: float, text_before: str = "") -> float:
    """How bad a place this is to cut, in rows: one more row is better than a cut in mid-phrase."""
    ending = text_before[-20:]
    grammar = 0.0 if not ending or ends_a_sentence(ending) else 0.3 if ends_a_clause(ending) else 1.0
    return grammar + pauses.pause_cost(pause)


def pack(pieces: Sequence[Piece], options: SegmentOptions) -> Iterator[Sequence[Piece]]:
    """Each row's pieces. A piece that is too long is a row by itself."""
    units = [(piece.start, piece.end, piece.cut_cost) for piece in pieces]
    breaks = {
        index
        for index, (before, piece) in enumerate(itertools.pairwise(pieces), 1)
        if not piece.follows_on or piece.speaker != before.speaker
    }
    return (pieces[row] for row in pauses.pack_units(units, options.max_duration, options.min_duration, breaks))
