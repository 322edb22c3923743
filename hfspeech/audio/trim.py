"""Finding the silence at a clip's two ends."""

import numpy as np

SILENCE_DECIBELS = 40  # below the clip's loudest stretch
MARGIN_SECONDS = 0.1  # kept on each side, for breaths and the weak edges of consonants
_STRETCH_SECONDS = 0.02


def sounding_span(samples: np.ndarray, sampling_rate: float) -> tuple[int, int]:
    """The start and stop, in samples, of all but the leading and trailing silence. A silent clip is left whole."""
    size = round(_STRETCH_SECONDS * sampling_rate)
    if len(samples) <= size:
        return 0, len(samples)
    stretches = np.pad(samples, (0, -len(samples) % size), mode="edge").reshape(-1, size)
    power = stretches.var(axis=1, dtype=np.float64)  # about the mean, as a constant offset is no sound
    sounding = np.flatnonzero(power >= power.max() * 10 ** (-SILENCE_DECIBELS / 10))
    margin = round(MARGIN_SECONDS * sampling_rate)
    return max(0, int(sounding[0]) * size - margin), min(len(samples), (int(sounding[-1]) + 1) * size + margin)
