"""From a waveform to features. The stages and `SpeechFeatureExtractor` both call this."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hfspeech.audio import waveform
from hfspeech.audio.trim import sounding_span
from hfspeech.errors import HfspeechError, RowError
from hfspeech.features.mel_settings import check_preset, checked_settings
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
    trim_silence: bool = False
    mel_settings: Mapping[str, Any] = field(default_factory=dict, hash=False)  # those that the user gave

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
        """With the user's values in place of its own. The rest stay as they are, in samples and in Hz."""
        preset = PRESETS.get(self.feature_type)
        return preset and replace(
            preset, sampling_rate=self.sampling_rate, num_mel_bins=self.num_mel_bins, **self.mel_settings
        )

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
        return self.mel_settings.get("hop_length", self.spectrogram.hop) if self.has_features else 1

    def trim(self, samples: np.ndarray, rate: float) -> tuple[np.ndarray, int]:
        """The samples that are kept, and how many frames were cut off before them.

        The cut falls on a whole frame, so that the frames which remain are those that an alignment counted.
        """
        if not self.trim_silence:
            return samples, 0
        start, stop = sounding_span(samples, rate)
        hop = self.hop_length * rate / self.sampling_rate
        frames = int(start / hop)
        return samples[round(frames * hop) : stop], frames

    def condition(self, samples: np.ndarray, rate: float, new_rate: int | None = None) -> np.ndarray:
        """Trim, resample and level. This is the waveform that features are computed from, and that a corpus keeps."""
        new_rate = new_rate or self.sampling_rate
        samples = waveform.resample(self.trim(samples, rate)[0], rate, new_rate)
        return waveform.set_level(samples, new_rate, self.level) if self.level else samples

    def num_frames(self, num_samples: int) -> int:
        """A row's `length`. Raises if there is not even one frame."""
        spectrogram = self.spectrogram
        if num_samples < spectrogram.min_samples:
            detail = f"{num_samples} samples at {self.sampling_rate} Hz; one frame needs {spectrogram.min_samples}"
            raise RowError("too_short", detail)
        return spectrogram.num_frames(num_samples) if self.has_features else num_samples


def make_front_end(
    feature_type: str,
    sampling_rate: int | None = None,
    num_mel_bins: int | None = None,
    level: str | None = None,
    *,
    trim_silence: bool = False,
    mel_settings: Mapping[str, object] | None = None,
) -> FrontEnd:
    """Check the settings, and fill in the type's own defaults."""
    if feature_type not in FEATURE_TYPES:
        raise HfspeechError(f"Unknown features {feature_type!r}. Choose from: {', '.join(FEATURE_TYPES)}.")
    if sampling_rate is None:
        sampling_rate = PRESETS[feature_type].sampling_rate if feature_type in PRESETS else 16000
    waveform.check_rate(sampling_rate)
    fewest, usual = (NUM_CEPSTRA, 23) if feature_type == "mfcc" else (1, 80)
    num_mel_bins = usual if num_mel_bins is None else num_mel_bins
    if feature_type != "stored" and not fewest <= num_mel_bins <= MAX_MEL_BINS:
        raise HfspeechError(f"{feature_type} takes {fewest} to {MAX_MEL_BINS} mel bins, not {num_mel_bins}.")
    if level is not None:
        waveform.parse_level(level)
    if trim_silence and feature_type == "stored":
        raise HfspeechError("Stored features have no audio to trim. Leave out --trim-silence.")
    settings = checked_settings(feature_type, mel_settings or {})
    front_end = FrontEnd(feature_type, int(sampling_rate), int(num_mel_bins), level, bool(trim_silence), settings)
    if preset := front_end.preset:
        check_preset(preset)
    return front_end
