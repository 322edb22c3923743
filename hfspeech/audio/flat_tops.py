"""Clipping below full scale. In sound speech each amplitude is rarer than the one below it; clipping piles them up."""

import numpy as np

from hfspeech.compiled import compiled

_BINS = 1000  # of a histogram from 0 to the peak
_LOWEST = 300  # the bins below this say nothing, and hold most samples
_LEAST_PEAK = 0.01  # under this, rounding to 16 bits makes piles of its own
_LEAST_PILE = 10  # samples
_WIDE = 25  # bins
_SIGMAS = 6.0


def piled_share(samples: np.ndarray) -> float:
    """The share of the samples that lie in a pile at either peak, or 0."""
    return _piled(samples, float(samples.min(initial=0)), float(samples.max(initial=0))) / max(len(samples), 1)


@compiled()
def _piled(samples: np.ndarray, least: float, greatest: float) -> int:
    if min(-least, greatest) < _LEAST_PEAK:
        return 0
    counts = np.zeros((2, _BINS), np.int64)
    above, below = np.float32(greatest * _LOWEST / _BINS), np.float32(least * _LOWEST / _BINS)
    for index in range(len(samples)):
        value = samples[index]
        if value > above:
            counts[0, min(int(value * (_BINS / greatest)), _BINS - 1)] += 1
        elif value < below:
            counts[1, min(int(value * (_BINS / least)), _BINS - 1)] += 1
    return max(_sharp_pile(counts[0]) + _sharp_pile(counts[1]), _blurred_pile(counts[0]) + _blurred_pile(counts[1]))


@compiled()
def _total(counts: np.ndarray, start: int, stop: int) -> int:
    total = 0
    for index in range(start, stop):
        total += counts[index]
    return total


@compiled()
def _sharp_pile(counts: np.ndarray) -> int:
    """The samples at the very peak, if they are many beside the tenth below it. A pure tone's are not."""
    top = counts[_BINS - 1]
    return top if top >= _LEAST_PILE and 3 * top >= _total(counts, _BINS - _BINS // 10, _BINS - 1) else 0


@compiled()
def _blurred_pile(counts: np.ndarray) -> int:
    """Resampling or lossy coding spreads a pile out. Then the histogram, having fallen, rises again beyond chance."""
    pile, valley = 0, _total(counts, _LOWEST, _LOWEST + 2 * _WIDE)
    for start in range(_LOWEST + _WIDE, _BINS - _WIDE, _WIDE):
        count = _total(counts, start, start + 2 * _WIDE)
        if count - valley > _SIGMAS * np.sqrt(count + valley) and count > 2 * valley:
            pile = max(pile, count - valley)
        valley = min(valley, count)
    return pile
