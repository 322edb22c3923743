"""What `check` needs to know of a clip, in one pass over its samples."""

from typing import NamedTuple

import numpy as np
import xxhash

from hfspeech.audio.decode import Clip
from hfspeech.compiled import compiled
from hfspeech.level import rms_to_db

_FULL_SCALE = np.float32(0.999)


class Measures(NamedTuple):
    level: float  # RMS about the mean, in dB re full scale
    clipped: float  # the share of samples at full scale
    audio_hash: int  # of the decoded samples, so the same in any lossless container
    rate: int
    channels: int


@compiled(fastmath={"reassoc"})
def _scan(samples: np.ndarray) -> tuple[float, float]:
    total, squares, clipped = 0.0, 0.0, 0
    for index in range(len(samples)):
        value = np.float64(samples[index])
        total += value
        squares += value * value
        clipped += abs(samples[index]) >= _FULL_SCALE
    count = max(len(samples), 1)
    return np.sqrt(max(squares / count - (total / count) ** 2, 0.0)), clipped / count


def measure(clip: Clip) -> Measures:
    rms, clipped = _scan(clip.samples)
    audio_hash = xxhash.xxh3_64_intdigest(clip.samples.data, clip.rate) >> 1  # fits int64
    return Measures(rms_to_db(rms), clipped, audio_hash, clip.rate, clip.channels)
