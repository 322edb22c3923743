"""The two loops over every feature value that CMVN needs, in float64 without a float64 copy."""

import numpy as np

from hfspeech.compiled import compiled


@compiled()
def sum_frames(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's sum and sum of squares, taken about the first frame so that a constant gathers no rounding."""
    count, width = frames.shape
    origin = frames[0].astype(np.float64)
    sums, squares = np.zeros(width), np.zeros(width)
    for frame in range(count):
        for column in range(width):
            value = frames[frame, column] - origin[column]
            sums[column] += value
            squares[column] += value * value
    return sums + count * origin, squares + 2 * origin * sums + count * (origin * origin)


@compiled()
def normalize_frames(frames: np.ndarray, mean: np.ndarray, istd: np.ndarray) -> np.ndarray:
    normalized = np.empty(frames.shape, np.float32)
    for frame in range(frames.shape[0]):
        for column in range(frames.shape[1]):
            normalized[frame, column] = (frames[frame, column] - mean[column]) * istd[column]
    return normalized
