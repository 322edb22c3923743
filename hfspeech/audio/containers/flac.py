"""FLAC: blocks of metadata, the first of which counts the samples, then numbered frames (RFC 9639)."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import fastcrc

from hfspeech.audio.containers.layout import Layout
from hfspeech.audio.locations import Span

STREAM_INFO_END = 42
_STREAM = re.compile(rb"fLaC[\0\x80]\0\0\x22")
_SYNC = re.compile(rb"\xff[\xf8\xf9]")
_MAX_HEADER_BYTES = 16
_USUAL_FRAME_BYTES = 1 << 15
_BLOCK_SIZES = (0, 192, 576, 1152, 2304, 4608, 0, 0, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768)


class StreamInfo(NamedTuple):
    block_size: int
    max_frame_bytes: int  # 0 if unknown
    rate: int
    channels: int
    bits: int
    samples: int  # 0 if unknown

    @classmethod
    def of(cls, head: bytes) -> "StreamInfo":
        packed = int.from_bytes(head[18:26], "big")
        return cls(
            block_size=int.from_bytes(head[10:12], "big"),
            max_frame_bytes=int.from_bytes(head[15:18], "big"),
            rate=packed >> 44,
            channels=(packed >> 41 & 7) + 1,
            bits=(packed >> 36 & 31) + 1,
            samples=packed & (1 << 36) - 1,
        )


class _Frame(NamedTuple):
    position: int
    first_sample: int
    stop_sample: int


def survey(span: Span, *, search_all: bool) -> Layout:
    """Compare the header with the last frame.

    Only `search_all` finds frames out of order, and two joined files of one length, as it reads the whole file.
    """
    info = StreamInfo.of(span.at(0, STREAM_INFO_END))
    last = _last_frame(span, info)
    if last and last.stop_sample == info.samples and not search_all:
        return Layout()
    joined_at = span.find(_STREAM, STREAM_INFO_END)
    if search_all and (sound := _samples_before_disorder(span.part(0, joined_at), info)):
        return Layout(damage=f"after its first {sound:,} samples, frames are missing, repeated or out of order")
    if joined_at:
        return Layout(joined_at=joined_at)
    if last and last.stop_sample > info.samples > 0:
        return Layout(understated=f"its header states {info.samples:,} samples, and it holds {last.stop_sample:,}")
    return Layout()


def _samples_before_disorder(span: Span, info: StreamInfo) -> int | None:
    """Where the frames' numbers first go wrong. The decoders play frames as they come, and fill a gap with silence.

    Samples can look like a header, so a stray frame is believed when it is of the stream's kind, and the next frame or
    the stream's length bears it out.
    """
    due, stray_stop, kind = 0, None, None
    for _, header in span.find_all(_SYNC, STREAM_INFO_END):
        if not (samples := _parse(header, info)) or kind not in (None, _kind(header)):
            continue
        first, stop = samples
        if first == stray_stop:
            return due
        if first == due:
            due, stray_stop, kind = stop, None, _kind(header)
        elif due:  # a stream that was joined midway has no frame 0, and is left to the decoder
            stray_stop = stop
    return due if stray_stop == info.samples else None


def _kind(header: bytes) -> tuple[int, ...]:
    """What all the frames of a stream share: how they are numbered, and their rate, channels and bits."""
    channel_code = header[3] >> 4
    return header[1], header[2] & 15, channel_code + 1 if channel_code < 8 else 2, header[3] & 15


def _last_frame(span: Span, info: StreamInfo) -> _Frame | None:
    """Samples can look like a header, so a frame is believed when the stream's length or its neighbour bears it out."""
    start = max(0, span.size - 2 * max(info.max_frame_bytes, _USUAL_FRAME_BYTES))
    later: dict[int, _Frame] = {}
    for frame in _headers_backwards(span.at(start, span.size), start, info):
        if frame.stop_sample in later:
            return later[frame.stop_sample]
        if frame.stop_sample == info.samples:
            return frame
        later[frame.first_sample] = frame
    return None


def _headers_backwards(data: bytes, start: int, info: StreamInfo) -> Iterator[_Frame]:
    position = len(data)
    while (position := data.rfind(b"\xff", 0, position)) >= 0:
        is_sync = data.startswith((b"\xf8", b"\xf9"), position + 1)
        if is_sync and (samples := _parse(data[position:][:_MAX_HEADER_BYTES], info)):
            yield _Frame(start + position, *samples)


def _parse(header: bytes, info: StreamInfo) -> tuple[int, int] | None:
    """A frame's first sample and the one after its last, if the header's checksum holds."""
    header = header.ljust(_MAX_HEADER_BYTES, b"\0")
    size_code, rate_code = header[2] >> 4, header[2] & 15
    # The number is coded as in UTF-8: the first byte's leading ones count its bytes.
    ones = 8 - (header[4] ^ 0xFF).bit_length()
    if ones in (1, 8):
        return None
    number, end = header[4] & 0x7F >> ones, 4 + max(ones, 1)
    for byte in header[5:end]:
        number = number << 6 | byte & 0x3F
    size = _BLOCK_SIZES[size_code]
    if size_bytes := {6: 1, 7: 2}.get(size_code, 0):
        size = int.from_bytes(header[end : end + size_bytes], "big") + 1
    end += size_bytes + {12: 1, 13: 2, 14: 2}.get(rate_code, 0)
    if not size or fastcrc.crc8.smbus(header[: end + 1]):
        return None
    counts_samples = header[1] & 1
    first = number if counts_samples else number * info.block_size
    return first, first + size
