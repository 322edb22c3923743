"""Which word of a text each frame belongs to. Anchors narrow the search, so its cost is in step with the length."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hfspeech.compiled import compiled
from hfspeech.segmenting.emissions import BLANK, OTHER_SPEECH, STEPS_PER_NAT, WILDCARD, Emissions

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

_LETTERS = 12  # in an anchor
_MOST_OCCURRENCES = 3  # in the text: a refrain may anchor, a stock phrase may not
_NEIGHBOURHOOD = 200  # letters within which another anchor must agree
_DRIFT = 0.25  # how far the counts of heard and of written letters between the two may differ

_UNREACHED = 1 << 60
_HOP = 4  # as a back-pointer; 0 to 3 say how many states back the previous frame was
_STRETCH_CELLS = 64 << 20


class Graph(NamedTuple):
    columns: np.ndarray  # (states,) which column of the costs each state reads
    gaps: np.ndarray  # (words + 2,) each word's first state; then the last gap; then the number of states
    gap_costs: np.ndarray  # (words + 1,) of entering the gap before a word, and again of leaving it
    skip_costs: np.ndarray  # (words,)


class Band(NamedTuple):
    """The frames to search, and for each the words `first <= word < stop`. Neither falls, and neighbours overlap."""

    frames: np.ndarray
    first: np.ndarray
    stop: np.ndarray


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


# Places where what the model heard is, letter for letter, a part of the text. They tell the search where to look.


def find_anchors(heard: np.ndarray, written: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positions in two arrays of letters at which they agree. Both rise."""
    in_heard, in_written = _matches(_hashes(heard), _hashes(written))
    chain = _longest_rising(in_written)
    in_heard, in_written = in_heard[chain], in_written[chain]
    supported = _has_support(in_heard, in_written)
    return in_heard[supported] + _LETTERS // 2, in_written[supported] + _LETTERS // 2


def _hashes(letters: np.ndarray) -> np.ndarray:
    hashes = np.zeros(max(0, len(letters) - _LETTERS + 1), np.uint64)
    for shift in range(_LETTERS):
        hashes = hashes * np.uint64(1_000_003) + letters[shift : shift + len(hashes)].astype(np.uint64)
    return hashes


def _matches(heard: np.ndarray, written: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In the order heard. One position's matches come last first, so that a rising chain takes only one of them."""
    order = np.argsort(written, kind="stable")
    distinct, of_heard = np.unique(heard, return_inverse=True)  # sorted keys are looked up far faster
    first = np.searchsorted(written[order], distinct, "left")[of_heard]
    stop = np.searchsorted(written[order], distinct, "right")[of_heard]
    counts = np.where(stop - first <= _MOST_OCCURRENCES, stop - first, 0)
    in_heard = np.repeat(np.arange(len(heard)), counts)
    nth = np.arange(len(in_heard)) - np.repeat(np.cumsum(counts) - counts, counts)
    return in_heard, order[stop[in_heard] - 1 - nth]


def _longest_rising(values: np.ndarray) -> np.ndarray:
    """The indices of a longest strictly increasing subsequence, by patience sorting."""
    tails: list[int] = []
    lengths = []
    for value in values.tolist():
        length = bisect.bisect_left(tails, value)
        tails[length : length + 1] = [value]
        lengths.append(length)
    chain: list[int] = []
    for index in reversed(range(len(lengths))):
        if lengths[index] == len(tails) - 1 - len(chain):
            chain.append(index)
    return np.array(chain[::-1], np.int64)


def _has_support(in_heard: np.ndarray, in_written: np.ndarray) -> np.ndarray:
    """Any two books share phrases, but seldom two in a row at the same distance."""
    supported = np.zeros(len(in_heard), bool)
    following = np.searchsorted(in_written, in_written + _LETTERS)  # the next that does not overlap
    first = np.flatnonzero(following < len(in_written))
    second = following[first]
    heard_gap, written_gap = in_heard[second] - in_heard[first], in_written[second] - in_written[first]
    agree = (written_gap <= _NEIGHBOURHOOD) & (np.abs(heard_gap - written_gap) <= _DRIFT * written_gap)
    supported[first[agree]] = supported[second[agree]] = True
    return supported


# The cheapest path through a text, frame by frame, when text and speech may each have what the other lacks.
#
# A word's states are a gap, then each letter followed by a blank. The gap takes in speech that the text lacks, and a
# hop from one gap to the next skips a word that nobody spoke. One more gap follows the last word.
# Each frame is searched only within a band of words. Back-pointers are held for one stretch of frames at a time, and
# computed again on the way back, so that memory does not grow with the recording.


def best_path(costs: np.ndarray, graph: Graph, band: Band) -> np.ndarray:
    """The state at each frame of the band, from `(frames, columns)` uint8 costs."""
    # One more frame, in which the path must reach the last gap.
    frames, first = np.append(band.frames, band.frames[-1]), np.append(band.first, band.first[-1])
    stop = np.append(band.stop, len(graph.gap_costs))
    offsets = np.concatenate([[0], np.cumsum(graph.gaps[stop] - graph.gaps[first])])
    edges = np.unique([*np.searchsorted(offsets[:-1], np.arange(0, offsets[-1], _STRETCH_CELLS)), len(frames)])
    stretches = list(itertools.pairwise(edges))
    pointers = np.empty(np.diff(offsets[edges]).max(), np.uint8)

    scores = np.full(len(graph.columns), _UNREACHED)
    scores[graph.gaps[: stop[0]]] = np.concatenate([[0], np.cumsum(graph.skip_costs)])[: stop[0]]
    checkpoints = []
    for begin, end in stretches:
        low = graph.gaps[first[max(begin - 1, 0)]]
        checkpoints.append((low, scores[low : graph.gaps[stop[begin]]].copy()))
        _advance(costs, graph, frames, first, stop, begin, end, scores, pointers)

    path, state = np.empty(len(frames), np.int64), len(graph.columns) - 1
    for (begin, end), (low, saved) in zip(reversed(stretches), reversed(checkpoints), strict=True):
        if end < len(frames):
            scores[:] = _UNREACHED
            scores[low : low + len(saved)] = saved
            _advance(costs, graph, frames, first, stop, begin, end, scores, pointers)
        bases = offsets[begin:end] - offsets[begin] - graph.gaps[first[begin:end]]
        state = _trace(graph.gaps, pointers, bases, state, path[begin:end])
    return path[:-1]


@compiled()
def _advance(
    costs: np.ndarray,
    graph: Graph,
    frames: np.ndarray,
    first: np.ndarray,
    stop: np.ndarray,
    begin: int,
    end: int,
    scores: np.ndarray,
    pointers: np.ndarray,
) -> None:
    """Update `scores` in place for the frames from `begin` to `end`: last state first, as each reads earlier ones."""
    columns, gaps, gap_costs, skip_costs = graph
    used = 0
    for step in range(begin, end):
        frame_costs = costs[frames[step]]
        low, high = gaps[first[step]], gaps[stop[step]]
        base = used - low
        used += high - low
        for word in range(stop[step] - 1, first[step] - 1, -1):
            gap = gaps[word]
            for state in range(gaps[word + 1] - 1, gap + 1, -1):
                # Unsigned, or Numba would spend time testing each index for being negative.
                here, previous, second = np.uint64(state), np.uint64(state - 1), np.uint64(state - 2)
                best, back = scores[here], 0
                if scores[previous] < best:
                    best, back = scores[previous], 1
                # A letter may follow another directly. Blanks never differ, and the first has no letter to jump from.
                if (state > gap + 2) & (columns[here] != columns[second]) & (scores[second] < best):
                    best, back = scores[second], 2
                scores[here] = best + frame_costs[np.uint64(columns[here])]
                pointers[np.uint64(base + state)] = back

            last_blank = scores[gap - 1] if word else _UNREACHED
            last_letter = scores[gap - 2] if word else _UNREACHED
            if gap + 1 < gaps[word + 1]:
                best, back = scores[gap + 1], 0
                if last_blank < best:
                    best, back = last_blank, 2
                if last_letter < best and columns[gap + 1] != columns[gap - 2]:
                    best, back = last_letter, 3
                if scores[gap] + gap_costs[word] < best:
                    best, back = scores[gap] + gap_costs[word], 1
                scores[gap + 1], pointers[base + gap + 1] = best + frame_costs[columns[gap + 1]], back
            best, back = scores[gap], 0
            if last_blank + gap_costs[word] < best:
                best, back = last_blank + gap_costs[word], 1
            if last_letter + gap_costs[word] < best:
                best, back = last_letter + gap_costs[word], 2
            scores[gap], pointers[base + gap] = best + frame_costs[columns[gap]], back

        for word in range(first[step] + 1, stop[step]):
            hopped = scores[gaps[word - 1]] + skip_costs[word - 1]
            if hopped < scores[gaps[word]]:
                scores[gaps[word]], pointers[base + gaps[word]] = hopped, _HOP
        scores[max(low - 2, 0) : low] = _UNREACHED  # they have left the band, so their scores are stale


@compiled()
def _trace(gaps: np.ndarray, pointers: np.ndarray, bases: np.ndarray, state: int, path: np.ndarray) -> int:
    """Fill `path` backwards from `state`. Returns the state of the frame before it."""
    for step in range(len(path) - 1, -1, -1):
        while pointers[bases[step] + state] == _HOP:
            state = gaps[np.searchsorted(gaps, state) - 1]
        path[step] = state
        state -= pointers[bases[step] + state]
    return state
