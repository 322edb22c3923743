"""A range of a file's bytes, which reads like a file of its own."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

_BLOCK_BYTES = 1 << 20
_LONGEST_MATCH = 16


@dataclass(slots=True)
class Span:
    """`size` bytes of `file` from `start`. Whoever opened the file closes it."""

    file: BinaryIO
    start: int
    size: int

    def at(self, position: int, count: int) -> bytes:
        """Up to `count` bytes from `position`; fewer at the end."""
        if position >= self.size:
            return b""
        self.file.seek(self.start + position)
        return self.file.read(min(count, self.size - position))

    def find(self, pattern: re.Pattern[bytes], position: int) -> int | None:
        """Where a short pattern next occurs."""
        count = io.DEFAULT_BUFFER_SIZE  # most searches end soon
        while position < self.size:
            if match := pattern.search(self.at(position, count + _LONGEST_MATCH)):
                return position + match.start()
            position, count = position + count, min(4 * count, _BLOCK_BYTES)
        return None

    def find_all(self, pattern: re.Pattern[bytes], position: int) -> Iterator[tuple[int, bytes]]:
        """Each place where a short pattern occurs, and the 16 bytes from there."""
        for start in range(position, self.size, _BLOCK_BYTES):
            block = self.at(start, _BLOCK_BYTES + _LONGEST_MATCH)
            for match in pattern.finditer(block):
                if (found := match.start()) < _BLOCK_BYTES:
                    yield start + found, block[found : found + _LONGEST_MATCH]

    def part(self, start: int, stop: int | None = None) -> "Span":
        return Span(self.file, self.start + start, (self.size if stop is None else stop) - start)


class SpanReader(io.RawIOBase):
    """A span as a file, for a library to read. `ending` follows it, and then `zeros` bytes of zero."""

    def __init__(self, span: Span, *, ending: bytes = b"", zeros: int = 0, closes_file: bool = False) -> None:
        self._span, self._ending, self._closes_file = span, ending, closes_file
        self._size = span.size + len(ending) + zeros
        self._position = 0

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        count = max(0, min(len(target), self._size - self._position))
        data = self._span.at(self._position, count)
        if (beyond := self._position + len(data) - self._span.size) >= 0:
            data = (data + self._ending[beyond:])[:count].ljust(count, b"\0")
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origin = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if origin + offset >= 0:  # a damaged header can ask for less, and a C caller cannot catch an exception
            self._position = origin + offset
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        if self._closes_file:
            self._span.file.close()
        super().close()
