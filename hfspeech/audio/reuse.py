"""Storing a FLAC file's own frames, where encoding its samples again would give nothing new."""

import contextlib

import fastcrc
import numpy as np

from hfspeech.audio.containers import flac
from hfspeech.audio.containers.layout import after_id3
from hfspeech.audio.decode import Clip
from hfspeech.audio.opening import AudioSource, open_span
from hfspeech.audio.span import Span

_LAST_BLOCK = 0x80  # a flag in a metadata block's first byte


def own_flac(source: AudioSource, clip: Clip, samples: np.ndarray, rate: int) -> bytes | None:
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
    """Each frame ends with a CRC-16 that makes its own zero, and so that of any run of sound frames is zero."""
    return data.startswith(b"\xff") and fastcrc.crc16.umts(data) == 0
