"""How a waveform is cut into frames, which mels, pitch and energy must agree on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_BLOCK_FRAMES = 256  # so that a long clip's spectrum is never in memory whole


@dataclass(frozen=True)
class Framing:
    """All sizes are in samples. Each end of the waveform is reflected by `padding`, and a frame starts every `hop`.

    A frame is `span` long, with the window in its middle; by default it is just the window.
    """

    n_fft: int
    win_length: int
    hop: int
    padding: int = 0
    span: int | None = None

    @property
    def _length(self) -> int:
        return self.span or self.win_length

    @property
    def _before_window(self) -> int:
        return (self._length - self.win_length) // 2

    @property
    def min_samples(self) -> int:
        """Enough to reflect, and to fill one frame."""
        return max(self.padding + 1, self._length - 2 * self.padding)

    @property
    def hann(self) -> np.ndarray:
        return np.hanning(self.win_length + 1)[:-1]

    def num_frames(self, num_samples: int) -> int:
        if num_samples < self.min_samples:
            return 0
        return 1 + (num_samples + 2 * self.padding - self._length) // self.hop

    def centres(self, num_samples: int) -> np.ndarray:
        """`(frames,)`: where in the waveform the middle of each window is."""
        first = self._before_window + self.win_length / 2 - self.padding
        return first + self.hop * np.arange(self.num_frames(num_samples))

    def pad(self, samples: np.ndarray) -> np.ndarray:
        """The padded waveform, from the start of the first window to the end of the last."""
        covered = (self.num_frames(len(samples)) - 1) * self.hop + self.win_length
        return np.pad(samples, self.padding, mode="reflect")[self._before_window :][:covered]

    def power_spectra(self, samples: np.ndarray) -> Iterator[np.ndarray]:
        """Blocks of `(frames, n_fft // 2 + 1)` float64: the squared magnitudes of the Hann-windowed frames."""
        frames = np.lib.stride_tricks.sliding_window_view(self.pad(samples), self.win_length)[:: self.hop]
        window = self.hann
        for start in range(0, len(frames), _BLOCK_FRAMES):
            spectra = np.fft.rfft(frames[start : start + _BLOCK_FRAMES] * window, self.n_fft)
            yield spectra.real**2 + spectra.imag**2
