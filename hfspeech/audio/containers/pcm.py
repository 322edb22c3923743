"""WAV, RF64, Wave64, AIFF, CAF, AU and SPHERE: one run of samples, whose size in bytes the header states."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from hfspeech.audio.containers.layout import TAGS, Layout, after_id3
from hfspeech.audio.locations import Span

_PIPED_SIZE = 0x7F000000  # a writer that cannot seek back states 0, or a size of this or more
_WRAP = 1 << 32  # a 32-bit size starts again from 0 here
_STRAY_BYTES = 1024  # so few after the samples are a writer's litter, not speech
_MAX_PADDING = 16 << 20
_MAX_CHUNKS = 1000
_CHUNK_NAME = re.compile(rb"[ -~]{4}")
_SPHERE_FIELD = re.compile(rb"(sample_count|channel_count|sample_n_bytes) -\w+ (\d{1,18})\s")


class _Chunks(NamedTuple):
    """How a format lays out its chunks: a name, a size, the content, and padding."""

    first: int
    samples_name: bytes
    byte_order: Literal["little", "big"]
    name_bytes: int = 4
    size_bytes: int = 4
    alignment: int = 2
    counts_header: bool = False


_WAV = _Chunks(12, b"data", "little")
_CHUNKS = {
    b"RIFF": _WAV,
    b"RF64": _WAV,
    b"RIFX": _Chunks(12, b"data", "big"),
    b"FORM": _Chunks(12, b"SSND", "big"),
    b"caff": _Chunks(8, b"data", "big", size_bytes=8, alignment=1),
    b"riff": _Chunks(40, b"data", "little", name_bytes=16, size_bytes=8, alignment=8, counts_header=True),
}
SIGNATURES = (*_CHUNKS, b".snd", b"NIST")


def survey(span: Span) -> Layout:
    signature = span.at(0, 4)
    found = _find_samples(span, signature)
    if found is None:
        return Layout()
    start, stated = found
    present = span.size - start
    is_placeholder = stated == 0 or _PIPED_SIZE <= stated < _WRAP or stated >= 1 << 62
    if stated > present:
        return Layout(is_cut=stated > present + 1 and not is_placeholder)

    size = stated + (present - stated) // _WRAP * _WRAP
    rest = _after_metadata(span, start + size, _CHUNKS.get(signature, _WAV))
    if span.at(rest, 4) == signature and size == stated:
        return Layout(joined_at=rest)
    if rest < span.size and (is_placeholder or size > stated):
        size = present
    elif _is_litter(span, rest):
        pass
    elif signature in (b"riff", b"NIST"):  # libsndfile reads these to the file's end
        return Layout()
    else:
        return Layout(understated=f"its header states {stated:,} bytes of audio, and {span.size - rest:,} more follow")

    if size > stated and signature == b"RIFF":
        return Layout(start=start, stop=start + size, is_bare=True)
    if size > stated > 0:
        return Layout(understated=f"its header states {stated:,} bytes of audio, and it holds {size:,}")
    return Layout()


def _find_samples(span: Span, signature: bytes) -> tuple[int, int] | None:
    """Where the samples start, and their stated size."""
    if signature == b".snd":
        return int.from_bytes(span.at(4, 4), "big"), int.from_bytes(span.at(8, 4), "big")
    if signature == b"NIST":
        header = span.at(0, 1024)
        fields = {name: int(value) for name, value in _SPHERE_FIELD.findall(header)}
        if b"embedded" in header or not header[8:15].strip().isdigit():  # compressed, or not SPHERE
            return None
        values = fields.get(b"sample_count", 0) * fields.get(b"channel_count", 1)
        return int(header[8:15]), values * fields.get(b"sample_n_bytes", 1)
    chunks = _CHUNKS[signature]
    for name, start, size in _walk(span, chunks.first, chunks):
        if name == chunks.samples_name:
            return start, int.from_bytes(span.at(28, 8), "little") if signature == b"RF64" else size
    return None


def _walk(span: Span, position: int, chunks: _Chunks) -> Iterator[tuple[bytes, int, int]]:
    """Each chunk's name, and the start and size of its content."""
    header_bytes = chunks.name_bytes + chunks.size_bytes
    for _ in range(_MAX_CHUNKS):
        header = span.at(position, header_bytes)
        if len(header) < header_bytes:
            return
        size = int.from_bytes(header[chunks.name_bytes :], chunks.byte_order)
        if chunks.counts_header:
            size = max(0, size - header_bytes)
        yield header[:4], position + header_bytes, size
        position += header_bytes + size + -size % chunks.alignment


def _after_metadata(span: Span, position: int, chunks: _Chunks) -> int:
    """The first byte from `position` that is in no chunk of metadata and no tag."""
    for _ in range(_MAX_CHUNKS):
        padding = span.at(position, -position % chunks.alignment)
        if not any(padding):  # not every writer pads
            position += len(padding)
        name, start, size = next(_walk(span, position, chunks), (b"", 0, 0))
        if name in (chunks.samples_name, *SIGNATURES):
            break
        if _CHUNK_NAME.fullmatch(name) and start + size <= span.size:
            position = start + size
        elif name.startswith(b"ID3"):
            position = after_id3(span, position)
        else:
            return (
                span.size if span.at(position, 8).startswith(TAGS) and span.size - position < _MAX_PADDING else position
            )
    return position


def _is_litter(span: Span, position: int) -> bool:
    count = span.size - position
    return count <= _STRAY_BYTES or (count <= _MAX_PADDING and not span.at(position, count).strip(b"\0"))
