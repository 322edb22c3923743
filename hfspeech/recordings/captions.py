"""Timed text as pieces, with its times taken on trust; or as words for the aligner, which finds them afresh."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hfspeech.audio.decode import MAX_OVERSHOOT_SECONDS
from hfspeech.errors import RowError
from hfspeech.manifests.timed.cues import Cue, Entry, TimedPhrase
from hfspeech.models.pauses import partition
from hfspeech.recordings.book import Word, split_words
from hfspeech.recordings.options import SegmentOptions
from hfspeech.recordings.pieces import Omission, Piece, PiecesAndOmissions, cut_cost
from hfspeech.text.normalize import normalizer, wording

_without_tags = normalizer(["tags"])


def spoken_cues(entries: Sequence[Entry]) -> tuple[list[tuple[int, Cue]], list[Omission]]:
    """The cues that hold words, with their lines, in order of time. No row reaches across one that is left out."""
    cues, omissions = [], []
    follows_a_hole = False
    for line, cue in entries:
        if isinstance(cue, RowError):
            omissions.append(Omission(cue.reason, cue.detail, line=line))
        elif not wording(_without_tags(cue.text)):
            omissions.append(
                Omission("not_spoken", "the cue only describes a sound", cue.text, cue.start, cue.end, line)
            )
        else:
            cues.append((line, replace(cue, starts_turn=True) if follows_a_hole else cue))
        follows_a_hole = not cues or cues[-1][0] != line
    return sorted(cues, key=lambda entry: entry[1].start), omissions


def cue_words(cues: Sequence[tuple[int, Cue]]) -> list[Word]:
    """Each cue ends a sentence. Tags such as `[laughs]` are dropped, as nobody says them."""
    return [
        replace(word, speaker=cue.speaker, starts_turn=cue.starts_turn and index == 0)
        for _, cue in cues
        for index, word in enumerate(split_words(_without_tags(cue.text)))
    ]


def cue_pieces(cues: Sequence[tuple[int, Cue]], seconds: float, options: SegmentOptions) -> PiecesAndOmissions:
    pieces: list[Piece] = []
    omissions = []
    last_moment = math.floor(seconds * 1000) / 1000
    for line, cue in cues:
        start, end = round(cue.start, 3), round(min(cue.end, last_moment), 3)
        if start >= end or cue.end > seconds + MAX_OVERSHOOT_SECONDS:
            detail = f"the cue is not within the {seconds:.3f} s of the audio"
            omissions.append(Omission("bad_segment", detail, cue.text, cue.start, cue.end, line))
            continue
        for index, (span, words) in enumerate(_within_bounds(TimedPhrase(cue.text, start, end), cue.words, options)):
            cost = cut_cost(span.start - pieces[-1].end, pieces[-1].text) if pieces else 0.0
            follows_on = index > 0 or not cue.starts_turn
            pieces.append(Piece(f"{span.text} ", span.start, span.end, cost, follows_on, cue.speaker, words))
    return sorted(pieces, key=lambda piece: piece.start), omissions


def _within_bounds(
    cue: TimedPhrase, words: tuple[TimedPhrase, ...], options: SegmentOptions
) -> Iterator[tuple[TimedPhrase, tuple[TimedPhrase, ...]]]:
    """A long cue is cut between its words, if they have times of their own and make up its text."""
    joiner = " " if " " in cue.text else ""
    edges = [cue.start, *(time for word in words for time in (word.start, word.end)), cue.end]
    can_be_cut = joiner.join(word.text for word in words) == cue.text and edges == sorted(edges)
    if cue.end - cue.start <= options.max_duration or not can_be_cut:
        yield cue, words
        return
    costs = [0.0, *(cut_cost(word.start - before.end, before.text) for before, word in itertools.pairwise(words))]
    units = [(word.start, word.end, cost) for word, cost in zip(words, costs, strict=True)]
    for part in partition(units, options.max_duration, options.min_duration):
        text = joiner.join(word.text for word in words[part])
        yield TimedPhrase(text, round(words[part][0].start, 3), round(words[part][-1].end, 3)), words[part]
