"""How a clip sounds, measured without a model. docs/check.md says how well each measure does.

Most of it is read off the power of 20 ms frames: the loud ones are speech, and the quietest are the noise under it.
"""

import math
from typing import NamedTuple

import numpy as np

from hfspeech.audio import band_edge, flat_tops
from hfspeech.compiled import compiled

_FRAME_SECONDS = 0.02
_LOUD, _FLOOR = 0.95, 0.05  # quantiles of the frames' power
_NO_SOUND, _OVERFLOW = 1e-12, 1e30  # padding has far less power than 16-bit rounding leaves
_LEAST_SNR, _MOST_SNR = -20.0, 100.0
_EDGE_FRAMES = 6
_QUIET_START_DB, _QUIET_END_DB = -20, -24  # speech starts more suddenly than it ends


class Quality(NamedTuple):
    snr: float  # dB
    bandwidth: float  # Hz
    silence: float  # the seconds of the longest
    silence_start: float
    opening: float  # the level of the first 120 ms in dB, with loud speech at 0; -inf if the very start is quiet
    closing: float  # the same of the end
    flat_top: float  # the share of the samples that are piled up at the peaks


class _Envelope(NamedTuple):
    frame_size: int
    frames: np.ndarray  # the power of each
    mean: float  # these three leave out padding
    loud: float
    floor: float

    @property
    def silence_threshold(self) -> float:
        """30 dB under the speech; or, where the noise is louder than that, just over the noise."""
        over_noise = min(self.floor * _ratio(8), self.loud * _ratio(-10))
        return max(self.loud * _ratio(-30), over_noise)


def measure_quality(samples: np.ndarray, rate: int, *, trimmed: bool = False) -> Quality:
    """Of a `(samples,)` float32 waveform. With `trimmed`, silence counts only between sounds."""
    envelope = _envelope(samples, rate)
    start, length = _longest_run_below(envelope.frames, envelope.silence_threshold, trimmed)
    size, frames = envelope.frame_size, envelope.frames
    return Quality(
        snr=_snr(envelope),
        bandwidth=_bandwidth(samples, rate, envelope),
        silence=length * size / rate,
        silence_start=start * size / rate,
        opening=_edge_level(_power(samples[: size // 2]), _QUIET_START_DB, frames[:_EDGE_FRAMES], envelope),
        closing=_edge_level(frames[-1], _QUIET_END_DB, frames[-_EDGE_FRAMES:], envelope),
        flat_top=flat_tops.piled_share(samples),
    )


def snr(samples: np.ndarray, rate: int) -> float:
    """The power of the speech over that of the noise, in dB from -20 to 100. It takes the noise from the pauses."""
    return _snr(_envelope(samples, rate))


def bandwidth(samples: np.ndarray, rate: int) -> float:
    """The highest frequency, in Hz, that is within 50 dB of the speech band. 0 for silence."""
    return _bandwidth(samples, rate, _envelope(samples, rate))


def _envelope(samples: np.ndarray, rate: int) -> _Envelope:
    size = round(rate * _FRAME_SECONDS)
    frames = _frame_powers(samples, size)
    sounding = frames[frames > _NO_SOUND]
    sounding.sort()
    if not (count := len(sounding)):
        return _Envelope(size, frames, _NO_SOUND, _NO_SOUND, _NO_SOUND)
    loud, floor = float(sounding[int(_LOUD * count)]), float(sounding[int(_FLOOR * count)])
    return _Envelope(size, frames, float(sounding.sum()) / count, loud, floor)


@compiled(fastmath={"reassoc"})
def _power(samples: np.ndarray) -> float:
    """About their own mean, since an offset is no sound."""
    count, total, squares = np.float32(max(len(samples), 1)), np.float32(0), np.float32(0)
    for index in range(len(samples)):
        total += samples[index]
    mean = total / count
    for index in range(len(samples)):
        deviation = samples[index] - mean
        squares += deviation * deviation
    return float(squares / count) if squares < _OVERFLOW else _OVERFLOW


@compiled()
def _frame_powers(samples: np.ndarray, size: int) -> np.ndarray:
    """There is always a last frame, which ends where the clip does."""
    frames = np.empty(max(len(samples) // size, 1))
    for frame in range(len(frames) - 1):
        frames[frame] = _power(samples[frame * size : (frame + 1) * size])
    frames[-1] = _power(samples[-size:])
    return frames


def _ratio(decibels: float) -> float:
    return 10 ** (decibels / 10)


def _snr(envelope: _Envelope) -> float:
    ratio = (envelope.mean - envelope.floor) / envelope.floor
    return min(10 * math.log10(max(ratio, _ratio(_LEAST_SNR))), _MOST_SNR)


def _bandwidth(samples: np.ndarray, rate: int, envelope: _Envelope) -> float:
    (sounding,) = (envelope.frames > envelope.silence_threshold).nonzero()
    return band_edge.highest_frequency(samples, rate, sounding * envelope.frame_size)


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


def _edge_level(at_edge: float, quiet_db: float, near_edge: np.ndarray, envelope: _Envelope) -> float:
    """A click is loud only at the edge, and a prompt start only near it. A cut word is both."""
    if at_edge <= max(envelope.loud * _ratio(quiet_db), envelope.floor * _ratio(6)):
        return -math.inf
    return 10 * math.log10(max(near_edge.mean(), _NO_SOUND) / envelope.loud)
