"""A file's channels: their names, and whether they hold different people."""

import numpy as np

MIX = -1  # their mean, asked for outright
NAMES = {"left": 0, "right": 1, "l": 0, "r": 1, "mix": MIX}

_FRAME_SECONDS = 0.05
_ALONE_DB = 10  # over every other channel, and over the channel's own noise
_AUDIBLE_DB = -25  # under the loud speech of the file
_LOUD, _FLOOR = 0.95, 0.05  # quantiles of the frames' power


def frame_powers(block: np.ndarray, rate: int) -> np.ndarray:
    """`(samples, channels)` to `(channels, frames)`."""
    size = round(_FRAME_SECONDS * rate)
    frames = len(block) // size
    by_frame = np.ascontiguousarray(block[: frames * size].T, np.float32).reshape(block.shape[1], frames, size)
    with np.errstate(all="ignore"):
        return np.einsum("cfs,cfs->cf", by_frame, by_frame) / size - by_frame.mean(axis=2) ** 2


def seconds_in_turn(powers: np.ndarray) -> float:
    """For how long the second most talkative channel sounds alone. In plain stereo, at most one of them ever does."""
    if not powers.size or not np.isfinite(powers).all():
        return 0.0
    ranked, margin = np.sort(powers, axis=0), 10 ** (_ALONE_DB / 10)
    audible = np.quantile(ranked[-1], _LOUD) * 10 ** (_AUDIBLE_DB / 10)
    floors = np.quantile(powers, _FLOOR, axis=1, keepdims=True)
    alone = (powers > audible) & (powers / margin > np.maximum(ranked[-2], floors))
    return float(np.sort(alone.sum(axis=1))[-2]) * _FRAME_SECONDS
