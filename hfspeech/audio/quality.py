"""How a clip sounds, measured without a model. docs/check.md says how well each measure does.

Most of it is read off the power of 20 ms frames: the loud ones are speech, and the quietest are the noise under it.
"""

import math
from typing import NamedTuple

import numpy as np

from hfspeech.audio import flat_tops
from hfspeech.compiled import compiled

_STEP_SECONDS = 0.01  # a frame is two steps
_LOUD, _FLOOR = 0.95, 0.05  # quantiles of the frames' power
_NO_SOUND = 1e-12  # the power of padding: far less than 16-bit rounding leaves
_LEAST_SNR, _MOST_SNR = -20.0, 100.0
_SPECTRUM_SIZE, _SPECTRA = 256, 24
_WINDOW = (np.hanning(_SPECTRUM_SIZE) ** 2).astype(np.float32)  # squared, so that nothing leaks over a band's edge
_SPEECH_BAND_HZ, _BAND_EDGE_DB = (300, 3000), -50


class Quality(NamedTuple):
    snr: float  # dB
    bandwidth: float  # Hz
    silence: float  # the seconds of the longest
    silence_start: float
    opening: float  # the level of the first 10 ms in dB, with loud speech at 0; -inf if it is only noise
    closing: float  # the same of the last 20 ms
    flat_top: float  # the share of the samples that are piled up at the peaks


class _Envelope(NamedTuple):
    step: int  # samples
    steps: np.ndarray  # the power of each
    frames: np.ndarray
    mean: float  # these three leave out padding
    loud: float
    floor: float


def measure_quality(samples: np.ndarray, rate: int, *, trimmed: bool = False) -> Quality:
    """With `trimmed`, silence counts only between sounds."""
    envelope = _envelope(samples, rate)
    start, length = _longest_run_below(envelope.frames, _silence_threshold(envelope), trimmed)
    frame_seconds = 2 * envelope.step / rate
    return Quality(
        snr=_snr(envelope),
        bandwidth=_bandwidth(samples, rate, envelope),
        silence=length * frame_seconds,
        silence_start=start * frame_seconds,
        opening=_edge_level(envelope.steps[0], envelope),
        closing=_edge_level(envelope.frames[-1], envelope),
        flat_top=flat_tops.piled_share(samples),
    )


def snr(samples: np.ndarray, rate: int) -> float:
    """The power of the speech over that of the noise, in dB from -20 to 100. It takes the noise from the pauses."""
    return _snr(_envelope(samples, rate))


def bandwidth(samples: np.ndarray, rate: int) -> float:
    """The highest frequency, in Hz, that is within 50 dB of the speech band. 0 for silence."""
    return _bandwidth(samples, rate, _envelope(samples, rate))


def _envelope(samples: np.ndarray, rate: int) -> _Envelope:
    step = max(1, round(rate * _STEP_SECONDS))
    if len(samples) < _SPECTRUM_SIZE + 2 * step:
        samples = np.pad(samples, (0, _SPECTRUM_SIZE + 2 * step - len(samples)))
    steps, frames = _powers(samples, step)
    sounding = np.sort(frames[frames > _NO_SOUND])
    if not len(sounding):
        return _Envelope(step, steps, frames, _NO_SOUND, _NO_SOUND, _NO_SOUND)
    loud, floor = sounding[int(_LOUD * len(sounding))], sounding[int(_FLOOR * len(sounding))]
    return _Envelope(step, steps, frames, float(sounding.sum()) / len(sounding), float(loud), float(floor))


@compiled(fastmath={"reassoc"})
def _powers(samples: np.ndarray, step: int) -> tuple[np.ndarray, np.ndarray]:
    """Of each step and each frame, about the frame's own mean, since an offset is no sound."""
    count = len(samples) // (2 * step)
    steps, frames = np.empty(2 * count), np.empty(count)
    for frame in range(count):
        # The last frame ends where the clip does.
        start = 2 * step * frame if frame < count - 1 else len(samples) - 2 * step
        values = samples[start : start + 2 * step]
        total = np.float32(0)
        for index in range(len(values)):
            total += values[index]
        mean = total / np.float32(len(values))
        for half in range(2):
            part, squares = values[half * step : (half + 1) * step], 0.0
            for index in range(len(part)):
                squares += np.float64(part[index] - mean) ** 2
            steps[2 * frame + half] = squares / step
        frames[frame] = (steps[2 * frame] + steps[2 * frame + 1]) / 2
    return steps, frames


def _ratio(decibels: float) -> float:
    return 10 ** (decibels / 10)


def _snr(envelope: _Envelope) -> float:
    ratio = (envelope.mean - envelope.floor) / envelope.floor
    return min(10 * math.log10(max(ratio, _ratio(_LEAST_SNR))), _MOST_SNR)


def _silence_threshold(envelope: _Envelope) -> float:
    """30 dB under the speech; or, where the noise is louder than that, just over the noise."""
    over_noise = min(envelope.floor * _ratio(8), envelope.loud * _ratio(-10))
    return max(envelope.loud * _ratio(-30), over_noise)


@compiled()
def _longest_run_below(frames: np.ndarray, threshold: float, only_inside: bool) -> tuple[int, int]:
    """Its first frame and its length."""
    start, longest, run_start = 0, 0, 0
    for index in range(len(frames) + 1):
        if index == len(frames) or frames[index] >= threshold:
            is_inside = run_start > 0 and index < len(frames)
            if index - run_start > longest and (is_inside or not only_inside):
                start, longest = run_start, index - run_start
            run_start = index + 1
    return start, longest


def _edge_level(power: float, envelope: _Envelope) -> float:
    return 10 * math.log10(power / envelope.loud) if power > envelope.floor * _ratio(10) else -math.inf


def _bandwidth(samples: np.ndarray, rate: int, envelope: _Envelope) -> float:
    """From the spectra of a few places, spread evenly over the frames that are not silent."""
    sounding = np.flatnonzero(envelope.frames > _silence_threshold(envelope))
    if len(samples) < _SPECTRUM_SIZE or not len(sounding):
        return 0.0
    starts = sounding[:: -(-len(sounding) // _SPECTRA)] * (2 * envelope.step)
    return _band_edge(np.fft.rfft(_windowed(samples, starts, _WINDOW)), rate)


@compiled()
def _windowed(samples: np.ndarray, starts: np.ndarray, window: np.ndarray) -> np.ndarray:
    pieces = np.empty((len(starts), len(window)))
    for row in range(len(starts)):
        start = min(starts[row], len(samples) - len(window))
        for index in range(len(window)):
            pieces[row, index] = samples[start + index] * window[index]
    return pieces


@compiled()
def _band_edge(spectra: np.ndarray, rate: int) -> float:
    power = np.zeros(spectra.shape[1])
    for row in range(len(spectra)):
        for index in range(len(power)):
            power[index] += spectra[row, index].real ** 2 + spectra[row, index].imag ** 2
    bin_hertz = rate / _SPECTRUM_SIZE
    low, high = int(_SPEECH_BAND_HZ[0] / bin_hertz), min(int(_SPEECH_BAND_HZ[1] / bin_hertz) + 1, len(power))
    threshold = 0.0
    for index in range(low, high):
        threshold += power[index] / (high - low) * 10 ** (_BAND_EDGE_DB / 10)
    edge = len(power) - 1
    while edge > 0 and power[edge] <= threshold:
        edge -= 1
    return edge * bin_hertz
