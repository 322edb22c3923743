"""Integrated loudness of a mono waveform, by ITU-R BS.1770-4."""

import math

import numpy as np

from hfspeech.compiled import compiled

_BLOCK_SECONDS = 0.4
_STEP = 0.25  # of a block
_OFFSET_DB = -0.691  # cancels the weighting's gain at 997 Hz
_ABSOLUTE_GATE_LUFS = -70.0
_RELATIVE_GATE_DB = -10.0


def integrated_loudness(samples: np.ndarray, rate: int) -> float:
    """LUFS of `(samples,)` float32, or -inf if all is under the gate. A clip shorter than a block is looped."""
    looped = np.resize(samples, max(len(samples), math.ceil(_BLOCK_SECONDS * rate) + 1))
    squares = np.square(_biquad(_biquad(looped, *_head_shelf(rate)), *_high_pass(rate)))

    steps = np.arange(round((len(squares) / rate - _BLOCK_SECONDS) / (_BLOCK_SECONDS * _STEP)) + 1) * _STEP
    starts, stops = ((_BLOCK_SECONDS * edges * rate).astype(int) for edges in (steps, steps + 1))
    sums = np.array([squares[start:stop].sum() for start, stop in zip(starts, stops, strict=True)])
    powers = (sums * (1 / (_BLOCK_SECONDS * rate))).astype(np.float64)

    audible = powers[powers > 10 ** ((_ABSOLUTE_GATE_LUFS - _OFFSET_DB) / 10)]
    if not len(audible):
        return -math.inf
    loud = audible[audible >= audible.mean() * 10 ** (_RELATIVE_GATE_DB / 10)]
    return _OFFSET_DB + 10 * math.log10(loud.mean())


# The standard gives its two filters only at 48 kHz. These are their usual fits for any rate, in the forms of the
# Audio EQ Cookbook: https://www.w3.org/TR/audio-eq-cookbook/
def _head_shelf(rate: int) -> tuple[np.ndarray, np.ndarray]:
    """4 dB more above 1500 Hz."""
    gain = 10 ** (4 / 40)
    cosine, alpha = _corner(1500, rate, quality=1 / math.sqrt(2))
    slope = 2 * math.sqrt(gain) * alpha
    above, below = gain + 1 + (gain - 1) * cosine, gain + 1 - (gain - 1) * cosine
    numerator = gain * np.array([above + slope, -2 * (gain - 1 + (gain + 1) * cosine), above - slope])
    return numerator, np.array([below + slope, 2 * (gain - 1 - (gain + 1) * cosine), below - slope])


def _high_pass(rate: int) -> tuple[np.ndarray, np.ndarray]:
    cosine, alpha = _corner(38, rate, quality=0.5)
    return (1 + cosine) * np.array([0.5, -1, 0.5]), np.array([1 + alpha, -2 * cosine, 1 - alpha])


def _corner(hertz: float, rate: int, quality: float) -> tuple[float, float]:
    angle = 2 * math.pi * (hertz / rate)
    return math.cos(angle), math.sin(angle) / (2 * quality)


@compiled()
def _biquad(samples: np.ndarray, numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    b0, b1, b2 = numerator / denominator[0]
    _, a1, a2 = denominator / denominator[0]
    filtered = np.empty(len(samples), np.float32)
    next_term, later_term = 0.0, 0.0
    for index, sample in enumerate(samples):
        output = next_term + b0 * sample
        next_term = later_term + b1 * sample - a1 * output
        later_term = b2 * sample - a2 * output
        filtered[index] = output
    return filtered
