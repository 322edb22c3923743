"""Signal levels, in PaddleSpeech's convention: dBFS is dB less 3.0103, so a full-scale peak reads -3.0103.

Samples may have any shape; all channels are pooled, and integers are not rescaled.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from hfspeech.errors import HfspeechError

__all__ = ["gain_db_to_ratio", "max_dbfs", "mean_dbfs", "normalize_audio", "rms_to_db", "rms_to_dbfs"]

_FULL_SCALE_DBFS = -3.0103


def rms_to_db(rms: float) -> float:
    """`rms_to_db(0.1)` is -20; zero and below read -320."""
    return 20.0 * math.log10(max(rms, 1e-16))


def rms_to_dbfs(rms: float) -> float:
    """`rms_to_dbfs(0.1)` is -23.0103."""
    return rms_to_db(rms) + _FULL_SCALE_DBFS


def gain_db_to_ratio(gain_db: float) -> float:
    """What to multiply samples by: `gain_db_to_ratio(20)` is 10."""
    return math.pow(10.0, gain_db / 20.0)


def max_dbfs(samples: ArrayLike) -> float:
    """The level of the largest magnitude."""
    magnitudes = np.abs(np.asarray(samples, np.float64))
    if not magnitudes.size:
        raise HfspeechError("Empty audio has no peak level. Pass at least one sample.")
    return rms_to_dbfs(float(magnitudes.max()))


def mean_dbfs(samples: ArrayLike) -> float:
    """The level of the root mean square. Empty audio reads as silence."""
    squares = np.square(samples, dtype=np.float64)
    return rms_to_dbfs(math.sqrt(squares.mean()) if squares.size else 0.0)


def normalize_audio(samples: ArrayLike, dbfs: float = _FULL_SCALE_DBFS) -> np.ndarray:
    """A copy with its peak at `dbfs`, clipped to -1..1. The default puts the peak at 1."""
    return np.clip(np.asarray(samples) * gain_db_to_ratio(dbfs - max_dbfs(samples)), -1.0, 1.0)
