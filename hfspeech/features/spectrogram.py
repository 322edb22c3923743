"""Each kind of feature, defined by its framing, window and filters."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from hfspeech.features.kernel import Plan

NUM_CEPSTRA = 13
_LIFTER = 22
_PCM_SCALE = 32768  # Kaldi works on 16-bit sample values


@dataclass(frozen=True)
class KaldiFeatures:
    """Kaldi's fbank, or its MFCC, at their defaults without dither: 25 ms every 10 ms, whole frames only."""

    sampling_rate: int
    num_mel_bins: int
    cepstral: bool

    @property
    def hop(self) -> int:
        return self.sampling_rate // 100

    @property
    def min_samples(self) -> int:
        return self.sampling_rate // 40

    def num_frames(self, num_samples: int) -> int:
        return max(0, 1 + (num_samples - self.min_samples) // self.hop)

    def compute(self, samples: np.ndarray) -> np.ndarray:
        from hfspeech.features.kernel import log_mel

        if not self.cepstral:
            return log_mel(samples, _kaldi_plan(self))
        # Scaled first, as the energy is taken before the window that otherwise carries the scale.
        mels = log_mel(samples * _PCM_SCALE, _kaldi_plan(self), with_energy=True)
        return (mels @ _cepstrum_matrix(self.num_mel_bins)).astype(np.float32)


@dataclass(frozen=True)
class MelPreset:
    """A synthesis model family's log-mel: periodic Hann window, reflected edges, Slaney filters over magnitudes."""

    sampling_rate: int
    fft_size: int
    window_size: int
    hop: int
    band: tuple[float, float]
    padding: int
    magnitude_epsilon: float
    floor: float
    log_base: float
    cmvn: str  # what the family trains with
    trains_on_audio: bool
    num_mel_bins: int = 80

    @property
    def min_samples(self) -> int:
        return self.padding + 1  # enough to reflect

    def num_frames(self, num_samples: int) -> int:
        return 0 if num_samples < self.min_samples else 1 + (num_samples + 2 * self.padding - self.fft_size) // self.hop

    def compute(self, samples: np.ndarray) -> np.ndarray:
        from hfspeech.features.kernel import log_mel

        # A window shorter than the FFT sits in its middle, so it reaches less far into the padding.
        reach = self.padding - (self.fft_size - self.window_size) // 2
        return log_mel(np.pad(samples, reach, mode="reflect"), _preset_plan(self))


PRESETS = {
    "parakeet": MelPreset(24000, 2048, 1200, 300, (80, 7600), 1024, 0.0, 1e-10, 10, "global", False),
    "parallel-wavegan": MelPreset(22050, 1024, 1024, 256, (80, 7600), 512, 0.0, 1e-10, 10, "global", True),
    "hifigan": MelPreset(22050, 1024, 1024, 256, (0, 8000), 384, 1e-9, 1e-5, math.e, "none", True),
    "vits": MelPreset(22050, 1024, 1024, 256, (0, 11025), 384, 1e-6, 1e-5, math.e, "none", True),
}


def _triangles(edges: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`(len(edges) - 2, len(points))`: filter i rises from edge i to 1 at the next edge, and falls to the one after."""
    left, centre, right = edges[:-2, None], edges[1:-1, None], edges[2:, None]
    return np.maximum(0, np.minimum((points - left) / (centre - left), (right - points) / (right - centre)))


@functools.cache
def _kaldi_plan(settings: KaldiFeatures) -> "Plan":
    from hfspeech.features.kernel import make_plan

    length, nyquist = settings.min_samples, settings.sampling_rate / 2
    fft_size = 1 << (length - 1).bit_length()
    # The mel scale's constant factor cancels, as the triangles are linear in mel.
    edges = np.linspace(math.log1p(20 / 700), math.log1p(nyquist / 700), settings.num_mel_bins + 2)
    filters = _triangles(edges, np.log1p(np.linspace(0, nyquist, fft_size // 2 + 1) / 700))
    filters[:, -1] = 0
    povey = np.hanning(length) ** 0.85 * (1 if settings.cepstral else _PCM_SCALE)
    return make_plan(povey, filters, hop=settings.hop, floor=float(np.finfo(np.float32).eps), preemphasis=0.97)


@functools.cache
def _cepstrum_matrix(bins: int) -> np.ndarray:
    """`(bins + 1, 13)`: the liftered DCT of the mels, with the log energy in place of the first coefficient."""
    order = np.arange(NUM_CEPSTRA)
    matrix = np.zeros((bins + 1, NUM_CEPSTRA))
    matrix[:bins] = math.sqrt(2 / bins) * np.cos(np.pi / bins * np.outer(np.arange(bins) + 0.5, order))
    matrix *= 1 + _LIFTER / 2 * np.sin(np.pi * order / _LIFTER)
    matrix[:, 0] = np.arange(bins + 1) == bins
    return matrix


@functools.cache
def _preset_plan(preset: MelPreset) -> "Plan":
    from hfspeech.features.kernel import make_plan

    # Slaney's scale is linear up to 1 kHz, which is mel 15, and logarithmic above.
    per_mel = math.log(6.4) / 27
    low, high = (3 * hz / 200 if hz < 1000 else 15 + math.log(hz / 1000) / per_mel for hz in preset.band)
    mels = np.linspace(low, high, preset.num_mel_bins + 2)
    edges = np.where(mels < 15, 200 * mels / 3, 1000 * np.exp((mels - 15) * per_mel))
    filters = _triangles(edges, np.linspace(0, preset.sampling_rate / 2, preset.fft_size // 2 + 1))
    return make_plan(
        np.hanning(preset.window_size + 1)[:-1],
        filters * (2 / (edges[2:] - edges[:-2]))[:, None],
        hop=preset.hop,
        floor=preset.floor,
        magnitude_epsilon=preset.magnitude_epsilon,
        log_scale=1 / math.log(preset.log_base),
    )
