"""MP3: a run of frames. An optional first frame, "Xing", counts the others; without it, libsndfile estimates."""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from hfspeech.audio.containers.layout import Layout, after_id3
from hfspeech.audio.locations import Span

FRAME_SAMPLES = 1152  # half as many below 32 kHz
MAX_FRAME_BYTES = 1441
SLACK_FRAMES = 2  # encoders differ on what they count

# Layer III, by the header's version field: 3 is MPEG-1, 2 is MPEG-2 and 0 is MPEG-2.5.
_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_FRAME_OR_TAG = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|ID3[\2\3\4]\0")
_XING = (b"Xing", b"Info")
_BLOCK_BYTES = 1 << 20


class _FrameHeader(NamedTuple):
    size: int
    samples: int
    format: tuple[int, bool]  # the rate, and whether it is mono
    xing_at: int


def survey(span: Span) -> Layout:
    frames = _frames(span)
    position, first, is_xing = next(frames, (0, None, False))
    if first is None:  # another layer of MPEG audio, or a free bit rate
        return Layout()
    stated = _stated_frames(span.at(position + first.xing_at, 12)) if is_xing else 0
    audio_start = end = position + first.size
    count, joined_at = 0 if is_xing else 1, None
    for position, header, is_xing in frames:
        if is_xing or header.format != first.format:
            joined_at = position
            break
        count, end = count + 1, position + header.size
    if stated and count <= stated + SLACK_FRAMES:
        return Layout(joined_at=joined_at, is_cut=count < stated - SLACK_FRAMES)
    start = audio_start if stated else 0
    return Layout(joined_at=joined_at, is_cut=end > span.size, start=start, samples=count * first.samples)


def _stated_frames(xing: bytes) -> int:
    has_count = int.from_bytes(xing[4:8], "big") & 1
    return int.from_bytes(xing[8:], "big") if has_count else 0


def _frames(span: Span) -> Iterator[tuple[int, _FrameHeader, bool]]:
    """Each frame's position and header, and whether it is a Xing frame. Tags and junk are passed over."""
    position: int | None = after_id3(span)
    in_step = True
    while position is not None and position < span.size:
        if not in_step and not _starts_frames(span, position):
            after = after_id3(span, position)
            position = after if after > position else span.find(_FRAME_OR_TAG, position + 1)
            continue
        block, offset = span.at(position, _BLOCK_BYTES + MAX_FRAME_BYTES), 0
        while offset < _BLOCK_BYTES and (header := _parse(block[offset : offset + 4])):
            yield position + offset, header, block.startswith(_XING, offset + header.xing_at)
            offset += header.size
        position, in_step = position + offset, offset >= _BLOCK_BYTES


def _starts_frames(span: Span, position: int) -> bool:
    """One header can occur by chance in a picture or a tag; four in step do not."""
    for _ in range(4):
        header = _parse(span.at(position, 4))
        if header is None:
            return False
        position += header.size
    return True


@functools.lru_cache(4096)
def _parse(data: bytes) -> _FrameHeader | None:
    if len(data) < 4 or data[0] != 0xFF or data[1] & 0xE6 != 0xE2:
        return None
    version, rate_index, padding = data[1] >> 3 & 3, data[2] >> 2 & 3, data[2] >> 1 & 1
    kilobits = (_MPEG1_KILOBITS if version == 3 else _MPEG2_KILOBITS)[data[2] >> 4]
    if version == 1 or rate_index == 3 or not kilobits:
        return None
    rate, is_mono = _RATES[version][rate_index], data[3] >> 6 == 3
    if version == 3:
        samples, side_bytes = FRAME_SAMPLES, 17 if is_mono else 32
    else:
        samples, side_bytes = FRAME_SAMPLES // 2, 9 if is_mono else 17
    return _FrameHeader(samples * 125 * kilobits // rate + padding, samples, (rate, is_mono), 4 + side_bytes)
