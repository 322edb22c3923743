"""Two short cuts for whole 16-bit FLAC files."""

import numpy as np

from hfspeech.audio.span import Span


def decode(span: Span, count: int, channels: int) -> np.ndarray | None:
    return None
