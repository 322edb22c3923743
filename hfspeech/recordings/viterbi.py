"""The cheapest path through a text, frame by frame, when text and speech may each have what the other lacks.

A word's states are a gap, then each letter followed by a blank. The gap takes in speech that the text lacks, and a hop
from one gap to the next skips a word that nobody spoke. One more gap follows the last word.
Each frame is searched only within a band of words. Back-pointers are held for one stretch of frames at a time, and
computed again on the way back, so that memory does not grow with the recording.
"""

import itertools
from typing import NamedTuple

import numpy as np

from hfspeech.compiled import compiled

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
