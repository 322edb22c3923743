"""Where stored data lies: a file, or `archive:offset:length` for a member of a tar or an uncompressed zip."""

import io
import os
import re
import stat
from pathlib import Path
from typing import BinaryIO

from hfspeech.audio.span import Span, SpanReader
from hfspeech.errors import RowError

AUDIO_SUFFIXES = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac", ".webm", ".mka", ".wma", ".amr"),
    *(".sph", ".wv1", ".wv2", ".shn", ".aif", ".aiff", ".au", ".caf", ".w64"),
)

# What may follow a file's name: an archive's byte range, an ark's offset, a range of rows and columns.
_SELECTION = re.compile(r"(?::\d{1,18}){0,2}(?:\[[\d:,]*\])?\Z")
_BYTE_RANGE = re.compile(r":(\d{1,18}):(\d{1,18})\Z")


def file_of(location: str) -> str:
    """`file_of("a.ark:24[0:51]")` is `"a.ark"`."""
    if ":" not in location and not location.endswith("]"):
        return location
    return _SELECTION.sub("", location, count=1)


def name_of(location: str) -> str:
    """What a saved message may say of a location."""
    return location.rpartition("/")[2]


def stamp(location: str) -> tuple[int, int]:
    """Size and modification time, which tell that a file was replaced. Zeros for anything but a regular file."""
    try:
        status = os.stat(file_of(location))  # noqa: PTH116 - called for every row, and Path is 3x slower
    except (OSError, ValueError):
        return 0, 0
    return (status.st_size, status.st_mtime_ns or 1) if stat.S_ISREG(status.st_mode) else (0, 0)


def require_file(location: str) -> None:
    # Opening a pipe or a device could block for ever.
    if stamp(location) == (0, 0):
        raise RowError("missing_audio", f"there is no file {name_of(file_of(location))}")


def member_size(location: str) -> int | None:
    match = _BYTE_RANGE.search(location) if ":" in location else None
    return int(match[2]) if match else None


def open_span(location: str) -> Span:
    """The caller closes the span's `file`."""
    match = _BYTE_RANGE.search(location) if ":" in location else None
    file = open(location[: match.start()] if match else location, "rb")  # noqa: PTH123, SIM115 - for every row
    size = os.fstat(file.fileno()).st_size
    if not match:
        return Span(file, 0, size)
    start = min(int(match[1]), size)
    return Span(file, start, min(int(match[2]), size - start))


def open_binary(location: str) -> BinaryIO:
    if member_size(location) is None:
        return Path(location).open("rb")
    return io.BufferedReader(SpanReader(open_span(location), closes_file=True))
