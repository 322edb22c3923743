"""Where a clip's spectrum ends, which tells the rate that it was really recorded at."""

import math

import numpy as np

from hfspeech.compiled import compiled

_SIZE, _SPECTRA = 256, 16
_WINDOW = np.hanning(_SIZE) ** 2  # squared, so that nothing leaks over the edge
_SPEECH_BAND_HZ, _EDGE_DB = (300, 3000), -50


def highest_frequency(samples: np.ndarray, rate: int, sounding: np.ndarray) -> float:
    """In Hz, from a few spectra spread evenly over `sounding`, the offsets of the frames that are not silent."""
    if len(samples) < _SIZE or not len(sounding):
        return 0.0
    pieces = _windowed(samples, sounding, math.ceil(len(sounding) / _SPECTRA), _WINDOW)
    return _edge(np.fft.rfft(pieces), rate)


@compiled()
def _windowed(samples: np.ndarray, offsets: np.ndarray, stride: int, window: np.ndarray) -> np.ndarray:
    pieces = np.empty(((len(offsets) - 1) // stride + 1, _SIZE))
    for row in range(len(pieces)):
        piece = samples[min(offsets[row * stride], len(samples) - _SIZE) :]
        for index in range(_SIZE):
            pieces[row, index] = piece[index] * window[index]
    return pieces


@compiled()
def _edge(spectra: np.ndarray, rate: int) -> float:
    power = np.zeros(spectra.shape[1])
    for row in range(len(spectra)):
        for index in range(len(power)):
            value = spectra[row, index]
            power[index] += value.real * value.real + value.imag * value.imag
    bin_hertz = rate / _SIZE
    low, high = int(_SPEECH_BAND_HZ[0] / bin_hertz), min(int(_SPEECH_BAND_HZ[1] / bin_hertz) + 1, len(power))
    in_band = 0.0
    for index in range(low, high):
        in_band += power[index]
    threshold = in_band / (high - low) * 10 ** (_EDGE_DB / 10)
    edge = len(power) - 1
    while edge > 0 and power[edge] <= threshold:
        edge -= 1
    return edge * bin_hertz
