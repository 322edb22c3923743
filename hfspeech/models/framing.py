"""How many output frames a model makes from a waveform, which is the most tokens that CTC can align with it."""

import re
from dataclasses import dataclass

import numpy as np

_USUAL_RATE = 16000
_WRITTEN = re.compile(r"(\d{1,7})/([1-9]\d{0,6})(?:@([1-9]\d{0,6}))?")


@dataclass(frozen=True)
class Subsampling:
    """The first frame needs `window` samples at `sampling_rate`, and each further frame `hop` more.

    Any stack of strided convolutions amounts to one such pair.
    """

    window: int
    hop: int
    sampling_rate: int = _USUAL_RATE

    def then(self, kernel: int, stride: int, padding: int = 0) -> "Subsampling":
        """The framing after one more convolution."""
        return Subsampling(self.window + (kernel - 2 * padding - 1) * self.hop, self.hop * stride, self.sampling_rate)

    def frames(self, samples: np.ndarray) -> np.ndarray:
        return np.maximum(0, (samples - self.window) // self.hop + 1)

    def samples_for(self, frames: int) -> int:
        return self.window + (frames - 1) * self.hop

    def __str__(self) -> str:
        """As `--ctc-subsampling` takes it: a name, or `WINDOW/HOP`, with `@RATE` if that is not 16 kHz."""
        for name, framing in NAMED_FRAMINGS.items():
            if framing == self:
                return name
        rate = "" if self.sampling_rate == _USUAL_RATE else f"@{self.sampling_rate}"
        return f"{self.window}/{self.hop}{rate}"


NAMED_FRAMINGS = {"wav2vec2": Subsampling(400, 320), "w2v-bert": Subsampling(560, 320)}


def parse_framing(text: str) -> Subsampling | None:
    """The reverse of `str(framing)`, or None if the text is no framing."""
    if written := _WRITTEN.fullmatch(text):
        return Subsampling(int(written[1]), int(written[2]), int(written[3] or _USUAL_RATE))
    return NAMED_FRAMINGS.get(text)
