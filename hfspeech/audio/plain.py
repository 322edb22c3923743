"""The commonest case, a whole 16-bit WAV or FLAC file with nothing odd about it, read faster than libsndfile can."""

import io
import struct

import numpy as np

from hfspeech.audio.containers import flac
from hfspeech.audio.containers.layout import Layout
from hfspeech.audio.span import Span
from hfspeech.limits import MAX_CHANNELS, MAX_SAMPLING_RATE, MAX_UTTERANCE_SECONDS, MIN_SAMPLING_RATE

_MAX_VALUES = 1 << 23  # longer files are read block by block
_WAV_HEADER = struct.Struct("<4s4x8sIHHI4xHH4sI")


def read_plain(span: Span) -> tuple[np.ndarray, int] | None:
    """int16 `(samples, channels)` and the rate; or None if anything is in doubt, for the general reader to judge."""
    head = span.at(0, _WAV_HEADER.size)
    if len(head) < _WAV_HEADER.size or span.size > 4 * _MAX_VALUES:
        return None
    if head.startswith(b"fLaC"):
        return _read_flac(span, flac.StreamInfo.of(head))
    riff, wave, format_size, coding, channels, rate, frame_bytes, bits, name, size = _WAV_HEADER.unpack(head)
    if (riff, wave, format_size, coding, bits, name) != (b"RIFF", b"WAVEfmt ", 16, 1, 16, b"data"):
        return None
    if not channels or frame_bytes != 2 * channels or size % frame_bytes or size != span.size - len(head):
        return None
    if not _is_within_limits(size // frame_bytes, channels, rate):
        return None
    return _as_samples(span.at(len(head), size), size // frame_bytes, channels, rate)


def _read_flac(span: Span, info: flac.StreamInfo) -> tuple[np.ndarray, int] | None:
    import miniaudio

    if info.bits != 16 or not _is_within_limits(info.samples, info.channels, info.rate):
        return None
    data = span.at(0, span.size)
    if flac.survey(Span(io.BytesIO(data), 0, len(data)), search_all=True) != Layout():
        return None
    try:
        decoded = miniaudio.flac_read_s16(data)
    except miniaudio.DecodeError:
        return None
    return _as_samples(memoryview(decoded.samples).cast("B"), info.samples, info.channels, info.rate)


def _is_within_limits(count: int, channels: int, rate: int) -> bool:
    is_short = 0 < count * channels <= _MAX_VALUES and count <= MAX_UTTERANCE_SECONDS * rate
    return is_short and channels <= MAX_CHANNELS and MIN_SAMPLING_RATE <= rate <= MAX_SAMPLING_RATE


def _as_samples(data: bytes | memoryview, count: int, channels: int, rate: int) -> tuple[np.ndarray, int] | None:
    if len(data) != 2 * count * channels:  # miniaudio drops a damaged frame without a word
        return None
    return np.frombuffer(data, "<i2").reshape(count, channels), rate
