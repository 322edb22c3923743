"""Ogg: a run of pages, each of which states its own size (RFC 3533)."""

import re
import zlib

from hfspeech.audio.containers.layout import TAGS, Layout
from hfspeech.audio.locations import Span

_PAGE = re.compile(b"OggS\0")
_HEADER_BYTES = 27
_FLAGS, _CHECKSUM = 5, slice(22, 26)
_BEGINS_STREAM, _ENDS_STREAM = 2, 4
_MIRRORED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def survey(span: Span) -> Layout:
    """Not every writer flags its last page, so a file is whole if it ends with a whole page and a whole packet."""
    last_page, end, flags, ends_packet, joined_at = 0, 0, _BEGINS_STREAM, True, None
    while end < span.size:
        header = span.at(end, _HEADER_BYTES + 255)
        if not _PAGE.match(header) or len(header) < _HEADER_BYTES:
            if not (flags & _ENDS_STREAM or header.startswith(TAGS)):
                return Layout(is_cut=True)
            joined_at = span.find(_PAGE, end + 1)
            break
        if header[_FLAGS] & _BEGINS_STREAM and not flags & _BEGINS_STREAM:
            joined_at = end
            break
        flags, segments = header[_FLAGS], header[_HEADER_BYTES - 1]
        sizes = header[_HEADER_BYTES:][:segments]
        ends_packet = not sizes.endswith(b"\xff")
        last_page, end = end, end + _HEADER_BYTES + segments + sum(sizes)
    if end > span.size or not ends_packet:
        return Layout(is_cut=True)
    if flags & _ENDS_STREAM and end == span.size:
        return Layout()
    # libsndfile calls Opus malformed unless the file ends with a flagged page.
    page = bytearray(span.at(last_page, end - last_page))
    is_damaged = page[_CHECKSUM] != _checksum(page)
    page[_FLAGS] |= _ENDS_STREAM
    page[_CHECKSUM] = _checksum(page)
    return Layout(is_cut=is_damaged, joined_at=joined_at, stop=last_page, ending=bytes(page))


def _checksum(page: bytearray) -> bytes:
    """Ogg's CRC is zlib's with the bits of each byte mirrored, and without its inversions."""
    blanked = page[: _CHECKSUM.start] + bytes(4) + page[_CHECKSUM.stop :]
    mirrored = zlib.crc32(blanked.translate(_MIRRORED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return mirrored.to_bytes(4, "big").translate(_MIRRORED_BITS)
