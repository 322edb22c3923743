"""Storing a FLAC file's own frames, where encoding its samples again would give nothing new."""

import contextlib

import numpy as np

from hfspeech.audio.containers import flac
from hfspeech.audio.containers.layout import after_id3
from hfspeech.audio.decode import Clip
from hfspeech.audio.opening import Source, open_span
from hfspeech.audio.span import Span

_LAST_BLOCK = 0x80  # a flag in a metadata block's first byte
_CRC16_PERIOD = 32767


def own_flac(source: Source, clip: Clip, samples: np.ndarray, rate: int) -> bytes | None:
    """`source`'s bytes without its metadata, if they can stand for `waveform.encode(samples, rate)`; else None.

    `clip` is what `AudioReader.read` gave from `source`, which shows that it is undamaged. They can if it is the whole
    of a mono 16-bit FLAC file at `rate`, and `samples` is that very array, neither resampled, scaled nor cut.
    Tags, pictures and cue sheets may hold names and local paths, so only the stream's description is kept.
    """
    if samples is not clip.samples or (clip.rate, clip.channels) != (rate, 1):
        return None
    whole = open_span(source)
    with contextlib.closing(whole.file):
        span = whole.part(after_id3(whole))
        head = span.at(0, flac.STREAM_INFO_END)
        info = flac.StreamInfo.of(head)
        if not head.startswith(b"fLaC") or (info.bits, info.samples) != (16, len(samples)):
            return None
        frames = span.at(_first_frame(span), span.size)
    return b"fLaC" + bytes([_LAST_BLOCK]) + head[5:] + frames if _holds_only_frames(frames) else None


def _first_frame(span: Span) -> int:
    position = 4
    while header := span.at(position, 4):
        position += 4 + int.from_bytes(header[1:], "big")
        if header[0] & _LAST_BLOCK:
            break
    return min(position, span.size)


def _holds_only_frames(data: bytes) -> bool:
    """Each frame ends with a CRC-16 that makes its own zero, and so that of any run of sound frames is zero.

    That is, the bits are a multiple of x^16 + x^15 + x^2 + 1, which is (x + 1)(x^15 + x + 1). A loop over the bytes
    would take longer than decoding them, so the number is folded on to itself.
    """
    folded = np.zeros(_CRC16_PERIOD, np.uint8)  # x^32767 leaves the remainder 1, so rows of this length can be added
    for position in range(0, len(data), _CRC16_PERIOD):
        row = np.frombuffer(data, np.uint8)[position:][:_CRC16_PERIOD]
        folded[: len(row)] ^= row
    bits = int.from_bytes(folded.tobytes(), "big")
    if bits.bit_count() % 2 or not data.startswith(b"\xff"):
        return False
    while bits >> 15:  # x^15 leaves x + 1, and so x^(15 n) leaves x^n + 1 where n is a power of two
        n = 1 << ((bits.bit_length() - 1) // 15).bit_length() - 1
        high = bits >> 15 * n
        bits ^= high << 15 * n ^ high << n ^ high
    return not bits
