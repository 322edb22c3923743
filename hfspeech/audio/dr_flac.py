"""Decoding whole 16-bit FLAC files with dr_flac, which is faster than libsndfile but passes over damage in silence."""

import numpy as np

from hfspeech.audio.span import Span
from hfspeech.limits import MAX_DOCUMENT_BYTES


def decode(span: Span, count: int, channels: int) -> np.ndarray | None:
    """int16 `(count,)` or `(count, channels)`; or None if anything is amiss, for libsndfile to say what."""
    import miniaudio

    if span.size > MAX_DOCUMENT_BYTES:
        return None
    try:
        decoded = miniaudio.flac_read_s16(span.at(0, span.size))
    except miniaudio.DecodeError:
        return None
    if len(decoded.samples) != count * channels:  # it has dropped a frame
        return None
    samples = np.frombuffer(decoded.samples, np.int16)
    return samples if channels == 1 else samples.reshape(count, channels)
