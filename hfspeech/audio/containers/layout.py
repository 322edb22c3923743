"""What a survey finds, and the tags that any format may carry."""

from typing import NamedTuple

from hfspeech.audio.locations import Span

TAGS = (b"ID3", b"TAG", b"APETAGEX")


class Layout(NamedTuple):
    """The default is a whole file whose header is true."""

    is_cut: bool = False  # the file has lost its end
    understated: str | None = None  # why audio that the header leaves out cannot be reached
    damage: str | None = None  # what is wrong, where the decoder would not notice
    joined_at: int | None = None  # the byte at which another file begins, as `cat` leaves it
    start: int = 0  # the byte from which to decode, past a header that misleads
    stop: int | None = None  # the byte at which to stop decoding, if not at the file's end
    ending: bytes = b""  # to be decoded after `stop`, in place of an end that the decoder would refuse
    samples: int | None = None  # the true length, where the decoder would only estimate it
    is_bare: bool = False  # from `start` to `stop` lie samples with no header


def after_id3(span: Span, position: int = 0) -> int:
    """The first byte from `position` that is not in an ID3v2 tag."""
    while len(header := span.at(position, 10)) == 10 and header.startswith(b"ID3"):
        size = sum((byte & 0x7F) << shift for byte, shift in zip(header[6:], (21, 14, 7, 0), strict=True))
        has_footer = header[5] & 0x10
        position += size + (20 if has_footer else 10)
    return position
