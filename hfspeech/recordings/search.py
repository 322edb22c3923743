"""Which word of a text each frame belongs to. Anchors narrow the search, so its cost is in step with the length."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hfspeech.recordings.anchors import find_anchors
from hfspeech.recordings.emissions import BLANK, OTHER_SPEECH, STEPS_PER_NAT, WILDCARD, Emissions
from hfspeech.recordings.viterbi import Band, Graph, best_path

Spelling = Sequence[int]  # columns of the emissions
NO_WORD = -1

# In nats. Text and speech part ways between sentences far more often than within one.
_GAP_BETWEEN_SENTENCES = 1.5
_GAP_WITHIN_A_SENTENCE = 12.0
_SKIPPED_LETTER = 1.0
_SKIPPED_WILDCARD = 17.0

_WHOLE_SEARCH_CELLS = 20_000_000  # frames times states: about a minute and a half of speech needs no anchors
_BAND_SECONDS, _BAND_WORDS = 1.0, 4  # a frame may be in any word between the anchors this far before and after it
_REACH_SECONDS, _REACH_LETTERS = 30.0, 400  # speech and text further than this from every anchor are not searched


class FramePath(NamedTuple):
    """For each frame."""

    words: np.ndarray  # the index of its word, or NO_WORD
    columns: np.ndarray  # what it is taken for: a letter, BLANK, WILDCARD or OTHER_SPEECH


def find_path(emissions: Emissions, spellings: Sequence[Spelling], starts_sentence: np.ndarray) -> FramePath:
    count = len(emissions.heard)
    path = FramePath(np.full(count, NO_WORD), np.full(count, OTHER_SPEECH))
    if count * 2 * sum(map(len, spellings)) <= _WHOLE_SEARCH_CELLS:
        words = np.arange(len(spellings))
        band = Band(np.arange(count), np.zeros(count, np.int64), np.full(count, len(words) + 1))
    else:
        words, band = _near_anchors(emissions, spellings)
    if len(words) and len(band.frames):
        follows_a_cut = np.diff(words, prepend=-1) > 1
        graph = _graph([spellings[word] for word in words.tolist()], starts_sentence[words] | follows_a_cut)
        states = best_path(emissions.costs, graph, band)
        word_of_state = np.repeat(np.append(words, NO_WORD), np.diff(graph.gaps))
        word_of_state[graph.gaps[:-1]] = NO_WORD
        path.words[band.frames], path.columns[band.frames] = word_of_state[states], graph.columns[states]
    return path


def _graph(spellings: Sequence[Spelling], starts_sentence: np.ndarray) -> Graph:
    letters, lengths = _flattened(spellings)
    gaps = np.concatenate([[0], np.cumsum(np.append(2 * lengths + 1, 1))])
    columns = np.full(gaps[-1], BLANK)
    columns[gaps[:-1]] = OTHER_SPEECH
    columns[2 * np.arange(len(letters)) + np.repeat(np.arange(len(lengths)), lengths) + 1] = letters
    gap_costs = np.where(np.append(starts_sentence, True), _GAP_BETWEEN_SENTENCES, _GAP_WITHIN_A_SENTENCE)
    skip_costs = np.where(columns[gaps[:-2] + 1] == WILDCARD, _SKIPPED_WILDCARD, _SKIPPED_LETTER * lengths)
    return Graph(columns, gaps, _in_steps(gap_costs), _in_steps(skip_costs))


def _near_anchors(emissions: Emissions, spellings: Sequence[Spelling]) -> tuple[np.ndarray, Band]:
    """The words worth searching, and a band that counts in those."""
    letters, lengths = _flattened(spellings)
    letter_frames = emissions.letter_frames()
    in_heard, in_written = find_anchors(emissions.heard[letter_frames], letters)
    if not len(in_heard):
        return in_heard, Band(in_heard, in_heard, in_heard)
    word_of_letter = np.repeat(np.arange(len(lengths)), lengths)
    words = np.unique(word_of_letter[_within(_REACH_LETTERS, in_written, len(letters))])
    anchor_frames, anchor_words = letter_frames[in_heard], np.searchsorted(words, word_of_letter[in_written])
    frames = _within(round(_REACH_SECONDS / emissions.frame_seconds), anchor_frames, len(emissions.heard))

    margin = round(_BAND_SECONDS / emissions.frame_seconds)
    bounds = np.concatenate([[0], anchor_words, [len(words)]])
    first = bounds[np.searchsorted(anchor_frames, frames - margin)] - _BAND_WORDS
    stop = bounds[np.searchsorted(anchor_frames, frames + margin) + 1] + _BAND_WORDS + 1
    return words, Band(frames, np.maximum(first, 0), np.minimum(stop, len(words) + 1))


def _within(reach: int, anchors: np.ndarray, count: int) -> np.ndarray:
    positions = np.arange(count)
    return np.flatnonzero(np.searchsorted(anchors, positions - reach) < np.searchsorted(anchors, positions + reach))


def _flattened(spellings: Sequence[Spelling]) -> tuple[np.ndarray, np.ndarray]:
    return np.fromiter(itertools.chain(*spellings), np.int64), np.fromiter(map(len, spellings), np.int64)


def _in_steps(nats: np.ndarray) -> np.ndarray:
    return np.rint(nats * STEPS_PER_NAT).astype(np.int64)
