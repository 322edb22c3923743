"""Pitch and energy, as the FastSpeech2 checkpoints of ESPnet and PaddleSpeech define them."""

import math
from collections.abc import Sequence
from types import ModuleType

import numpy as np

from hfspeech.errors import RowError, import_extra
from hfspeech.features.framing import Framing

# Hz: the checkpoints' 80 to 400, with a semitone to spare, as Praat misses a pitch at the very ends of its range.
LOWEST_PITCH, HIGHEST_PITCH = 75.0, 425.0
_PRAAT_WINDOW_SECONDS = 3 / LOWEST_PITCH
_POWER_FLOOR = 1e-10


def praat() -> ModuleType:
    return import_extra("parselmouth", "tts", "Measuring pitch")


def log_pitch(samples: np.ndarray, sampling_rate: int, framing: Framing) -> np.ndarray:
    """`(frames,)` float64: ln Hz at each frame's centre. A clip with no voiced frame is an error.

    Unvoiced stretches are bridged linearly in Hz, and the first and last voiced values are held to the edges.
    """
    # Praat analyses whole windows only, so half of one is added at each end.
    margin = math.ceil(_PRAAT_WINDOW_SECONDS / 2 * sampling_rate)
    sound = praat().Sound(np.pad(samples.astype(np.float64), margin), sampling_rate)
    centres = (margin + framing.centres(len(samples)) + 0.5) / sampling_rate  # Praat's sample 0 is half a period in
    track = sound.to_pitch_ac(framing.hop / sampling_rate, pitch_floor=LOWEST_PITCH, pitch_ceiling=HIGHEST_PITCH)
    hertz = track.selected_array["frequency"]
    voiced = hertz > 0
    if not voiced.any():
        raise RowError("unvoiced", f"no frame has a pitch from {LOWEST_PITCH:g} to {HIGHEST_PITCH:g} Hz")
    return np.log(np.interp(centres, track.xs()[voiced], hertz[voiced]))


def energy(samples: np.ndarray, framing: Framing) -> np.ndarray:
    """`(frames,)` float64: the length of each frame's one-sided spectrum, as a vector."""
    power = np.concatenate([spectra.sum(axis=1) for spectra in framing.power_spectra(samples)])
    return np.sqrt(np.maximum(power, _POWER_FLOOR))


def phone_means(values: np.ndarray, durations: Sequence[int]) -> np.ndarray:
    """`(frames,)` to `(phones,)`, for durations that sum to the frame count. A phone of no frames gets 0."""
    phone_of_frame = np.repeat(np.arange(len(durations)), durations)
    return np.bincount(phone_of_frame, values, len(durations)) / np.maximum(durations, 1)
