"""An open audio file whose true length is known, and how its samples are read."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hfspeech.audio.containers import mp3
from hfspeech.audio.libsndfile import Decoder, muted
from hfspeech.audio.span import Span

_BLOCK_VALUES = 1 << 23  # many channels are mixed down block by block
_MP3_PREROLL = 6 * mp3.FRAME_SAMPLES  # a frame borrows bits from those before it


@dataclass(eq=False)
class Recording(contextlib.AbstractContextManager["Recording"]):
    decoder: Decoder
    length: int  # in samples; `decoder.frames` may be an estimate
    is_cut: bool = False  # the file has lost its end
    span: Span | None = None  # the file's bytes; None for a decoded copy in a temporary file

    @property
    def rate(self) -> int:
        return self.decoder.samplerate

    @property
    def channels(self) -> int:
        return self.decoder.channels

    @property
    def slack(self) -> int:
        """How many samples fewer than its length a sound file may give."""
        if self.decoder.format == "FLAC":
            return 0
        return mp3.SLACK_FRAMES * mp3.FRAME_SAMPLES if self.decoder.format == "MP3" else self.rate // 2

    def blocks(self, start: int | None, count: int) -> Iterator[np.ndarray]:
        """Up to `count` samples, as int16 or float32 `(samples,)` or `(samples, channels)`.

        A `start` of None reads a recording that was just opened from its beginning, with no seek.
        """
        decoder = self.decoder
        dtype = "int16" if decoder.subtype == "PCM_16" else "float32"  # libsndfile converts to floats slowly
        if decoder.subtype.startswith("MPEG"):
            preroll, first = min(start or 0, _MP3_PREROLL), min(count, _MP3_PREROLL)
            with muted():
                if start is not None:
                    decoder.seek(start - preroll)
                block = decoder.read(preroll + first, dtype)
            yield block[preroll:]
            count -= first
        elif start is not None:
            decoder.seek(start)
        step = _BLOCK_VALUES // self.channels
        while count > 0 and len(block := decoder.read(min(step, count), dtype)):
            yield block
            count -= len(block)

    def close(self) -> None:
        self.decoder.close()
        if self.span:
            self.span.file.close()

    def __exit__(self, *_: object) -> None:
        self.close()
