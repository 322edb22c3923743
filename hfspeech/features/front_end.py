"""From a waveform to features. The stages and `SpeechFeatureExtractor` both call this."""

from dataclasses import dataclass

import numpy as np

from hfspeech.audio import waveform
from hfspeech.errors import HfspeechError, RowError
from hfspeech.features.spectrogram import NUM_CEPSTRA, PRESETS, KaldiFeatures, MelPreset
from hfspeech.limits import MAX_MEL_BINS

FEATURE_TYPES = ("fbank", "mfcc", "none", "stored", *PRESETS)


@dataclass(frozen=True)
class FrontEnd:
    """All that follows from the type of features, so that nothing else need ask which it is."""

    feature_type: str
    sampling_rate: int
    num_mel_bins: int
    level: str | None

    @property
    def has_features(self) -> bool:
        """False if the waveform itself is the input."""
        return self.feature_type != "none"

    @property
    def reads_audio(self) -> bool:
        return self.feature_type != "stored"

    @property
    def reads_stored_features(self) -> bool:
        """Whether a row's feature file may stand in for its audio."""
        return not self.reads_audio or self.preset is not None

    @property
    def preset(self) -> MelPreset | None:
        return PRESETS.get(self.feature_type)

    @property
    def trains_on_audio(self) -> bool:
        return self.preset.trains_on_audio if self.preset else not self.has_features

    @property
    def usual_cmvn(self) -> str:
        if self.preset:
            return self.preset.cmvn
        return "global" if self.has_features else "none"

    @property
    def spectrogram(self) -> KaldiFeatures | MelPreset:
        return self.preset or KaldiFeatures(self.sampling_rate, self.num_mel_bins, self.feature_type == "mfcc")

    @property
    def width(self) -> int:
        if not self.has_features:
            return 1
        return NUM_CEPSTRA if self.feature_type == "mfcc" else self.num_mel_bins

    @property
    def hop_length(self) -> int:
        return self.spectrogram.hop if self.has_features else 1

    def condition(self, samples: np.ndarray, rate: float) -> np.ndarray:
        """Resample and level. This is the waveform that features are computed from, and that a corpus keeps."""
        samples = waveform.resample(samples, rate, self.sampling_rate)
        return waveform.set_level(samples, self.sampling_rate, self.level) if self.level else samples

    def num_frames(self, num_samples: int) -> int:
        """A row's `length`. Raises if there is not even one frame."""
        spectrogram = self.spectrogram
        if num_samples < spectrogram.min_samples:
            detail = f"{num_samples} samples at {self.sampling_rate} Hz; one frame needs {spectrogram.min_samples}"
            raise RowError("too_short", detail)
        return spectrogram.num_frames(num_samples) if self.has_features else num_samples


def make_front_end(
    feature_type: str, sampling_rate: int | None = None, num_mel_bins: int | None = None, level: str | None = None
) -> FrontEnd:
    """Check the settings, and fill in the type's own defaults."""
    if feature_type not in FEATURE_TYPES:
        raise HfspeechError(f"Unknown features {feature_type!r}. Choose from: {', '.join(FEATURE_TYPES)}.")
    if preset := PRESETS.get(feature_type):
        if sampling_rate not in (None, preset.sampling_rate) or num_mel_bins not in (None, preset.num_mel_bins):
            raise HfspeechError(
                f"The preset {feature_type} is defined at {preset.sampling_rate} Hz with {preset.num_mel_bins} "
                "bins. Leave out the sampling rate and the number of bins."
            )
        sampling_rate = preset.sampling_rate
    sampling_rate = 16000 if sampling_rate is None else sampling_rate
    waveform.check_rate(sampling_rate)
    fewest, usual = (NUM_CEPSTRA, 23) if feature_type == "mfcc" else (1, 80)
    num_mel_bins = usual if num_mel_bins is None else num_mel_bins
    if feature_type != "stored" and not fewest <= num_mel_bins <= MAX_MEL_BINS:
        raise HfspeechError(f"{feature_type} takes {fewest} to {MAX_MEL_BINS} mel bins, not {num_mel_bins}.")
    if level is not None:
        waveform.parse_level(level)
    return FrontEnd(feature_type, int(sampling_rate), int(num_mel_bins), level)
