"""SpecAugment's masks, by its LibriSpeech policy, scaled to the input."""

import numpy as np

_MASKS = 2  # of each kind
_FREQUENCY_SHARE, _TIME_SHARE = 0.2, 0.05


def mask_at_random(features: np.ndarray, attention_mask: np.ndarray | None, generator: np.random.Generator) -> None:
    """Overwrite bands and stretches of `(rows, frames, bins)` with each row's mean, in place. Padding is left alone."""
    for row, matrix in enumerate(features):
        matrix = matrix if attention_mask is None else matrix[: attention_mask[row].sum()]
        filler = matrix.mean()
        for view, share in ((matrix, _TIME_SHARE), (matrix.T, _FREQUENCY_SHARE)):
            for width in generator.integers(0, int(share * len(view)), _MASKS, endpoint=True):
                start = generator.integers(0, len(view) - width, endpoint=True)
                view[start : start + width] = filler
