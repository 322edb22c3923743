"""Places where what the model heard is, letter for letter, a part of the text. They tell the search where to look."""

import bisect

import numpy as np

_LETTERS = 12  # in an anchor
_MOST_OCCURRENCES = 3  # in the text: a refrain may anchor, a stock phrase may not
_NEIGHBOURHOOD = 200  # letters within which another anchor must agree
_DRIFT = 0.25  # how far the counts of heard and of written letters between the two may differ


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
