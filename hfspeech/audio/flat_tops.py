"""Clipping below full scale. In sound speech each amplitude is rarer than the one below it; clipping piles them up."""

import numpy as np

from hfspeech.compiled import compiled

_BINS = 1000  # of a histogram from 0 to the peak
_LOWEST = 400  # the bins below this say nothing, and hold most samples
_LEAST_PEAK = 0.01  # under this, rounding to 16 bits makes piles of its own
_LEAST_PILE = 10  # samples
_BLOCK = 64  # samples; most blocks hold no peak, and are passed over at once
_WIDE = 25  # bins
_SIGMAS = 6.0
_LEAST_BLURRED_SHARE = 0.002


def piled_share(samples: np.ndarray) -> float:
    """The share of the samples that lie in a pile at either peak, or 0."""
    least, greatest = _extremes(samples.view(np.int32), samples.view(np.uint32))
    if min(-least, greatest) < _LEAST_PEAK:
        return 0.0
    upper, lower = _histograms(samples, least, greatest)
    sharp = (_sharp_pile(upper) + _sharp_pile(lower)) / len(samples)
    blurred = (_blurred_pile(upper) + _blurred_pile(lower)) / len(samples)
    return max(sharp, blurred if blurred >= _LEAST_BLURRED_SHARE else 0.0)


@compiled()
def _extremes(signed: np.ndarray, unsigned: np.ndarray) -> tuple[float, float]:
    """The least and greatest of the floats with these bits, or 0. Integers compare many at a time; floats do not."""
    most_negative, most_positive = np.uint32(1 << 31), np.int32(0)
    for index in range(len(signed)):
        most_negative, most_positive = max(most_negative, unsigned[index]), max(most_positive, signed[index])
    return float(np.uint32(most_negative).view(np.float32)), float(np.int32(most_positive).view(np.float32))


@compiled()
def _histograms(samples: np.ndarray, least: float, greatest: float) -> np.ndarray:
    """Of the positive samples, and of the negative ones."""
    counts = np.zeros((2, _BINS), np.int32)
    above, below = np.float32(greatest * _LOWEST / _BINS), np.float32(least * _LOWEST / _BINS)
    upwards, downwards = _BINS / greatest, _BINS / least
    for start in range(0, len(samples), _BLOCK):
        block, has_peak = samples[start : start + _BLOCK], False
        for index in range(len(block)):
            has_peak |= (block[index] > above) | (block[index] < below)
        for index in range(len(block) if has_peak else 0):
            if block[index] > above:
                counts[0, min(int(block[index] * upwards), _BINS - 1)] += 1
            elif block[index] < below:
                counts[1, min(int(block[index] * downwards), _BINS - 1)] += 1
    return counts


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
