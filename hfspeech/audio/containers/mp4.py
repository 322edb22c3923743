"""MP4 and M4A: a run of boxes, of which a file's first is `ftyp`."""

from hfspeech.audio.containers.layout import Layout
from hfspeech.audio.locations import Span


def survey(span: Span) -> Layout:
    position = 0
    while len(header := span.at(position, 16)) >= 8:
        if position and header[4:8] == b"ftyp":
            return Layout(joined_at=position)
        size = int.from_bytes(header[:4], "big")
        if size == 1:  # the size follows, in 64 bits
            size = int.from_bytes(header[8:], "big")
        if size < 8:  # 0 runs to the end
            break
        position += size
    return Layout()
