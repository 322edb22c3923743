"""The feature extractor: from a waveform to what a model is fed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from transformers import BatchFeature, SequenceFeatureExtractor

from hfspeech.audio import waveform
from hfspeech.auto import registered
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.features.cmvn import Cmvn
from hfspeech.features.spectrogram import NUM_CEPSTRA, PRESETS, KaldiFeatures, MelPreset
from hfspeech.limits import MAX_CHANNELS, MAX_MEL_BINS
from hfspeech.version import FORMAT_VERSION, check_format_version

FEATURE_TYPES = ("fbank", "mfcc", "none", "stored", *PRESETS)


@registered("AutoFeatureExtractor")
class SpeechFeatureExtractor(SequenceFeatureExtractor):
    """Resamples, levels, computes features and normalises them.

    `feature_type` is `fbank` or `mfcc` (Kaldi's); a synthesis preset (`parakeet`, `parallel-wavegan`, `hifigan`,
    `vits`), which sets the rate and the bins; `none` for the waveform itself; or `stored` for features that another
    toolkit computed. `level` is `peak:DB`, `rms:DB` or `lufs:DB`. `cmvn` is statistics, `"utterance"`, or `"speaker"`
    to have them passed with each call.
    """

    model_input_names = ["input_features", "attention_mask"]  # noqa: RUF012 - declared by the base class

    def __init__(
        self,
        feature_type: str = "fbank",
        sampling_rate: int | None = None,
        num_mel_bins: int | None = None,
        *,
        level: str | None = None,
        cmvn: Cmvn | Mapping[str, Any] | str | None = None,
        format_version: int = FORMAT_VERSION,
        **kwargs: Any,
    ) -> None:
        check_format_version(format_version, "This feature extractor")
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
        width = {"mfcc": NUM_CEPSTRA, "none": 1}.get(feature_type, num_mel_bins)
        if (saved := kwargs.pop("feature_size", width)) != width:
            raise HfspeechError(f"feature_size is {saved}, but {feature_type} with this num_mel_bins gives {width}.")
        if level is not None:
            waveform.parse_level(level)
        kwargs.pop("feature_extractor_type", None)
        super().__init__(width, int(sampling_rate), kwargs.pop("padding_value", 0.0), **kwargs)
        self.feature_type, self.num_mel_bins, self.level = feature_type, int(num_mel_bins), level
        self.format_version = FORMAT_VERSION
        self.cmvn = self._checked(cmvn)

    def _checked(self, cmvn: Cmvn | Mapping[str, Any] | str | None) -> Cmvn | str | None:
        if cmvn is None or cmvn in ("speaker", "utterance"):
            return cmvn
        if isinstance(cmvn, str):
            raise HfspeechError(f"cmvn={cmvn!r} is not 'speaker' or 'utterance'. For a file, pass load_cmvn(path).")
        statistics = Cmvn._from_dict(cmvn)
        statistics._check_width(self.feature_size)
        return statistics

    @property
    def _spectrogram(self) -> KaldiFeatures | MelPreset:
        cepstral = self.feature_type == "mfcc"
        return PRESETS.get(self.feature_type) or KaldiFeatures(self.sampling_rate, self.num_mel_bins, cepstral)

    @property
    def hop_length(self) -> int:
        """Samples from one frame to the next."""
        return 1 if self.feature_type == "none" else self._spectrogram.hop

    def _condition(self, samples: np.ndarray, rate: float) -> np.ndarray:
        """The waveform that features are computed from, and that a corpus keeps."""
        samples = waveform.resample(samples, rate, self.sampling_rate)
        return waveform.set_level(samples, self.sampling_rate, self.level) if self.level else samples

    def _num_frames(self, num_samples: int) -> int:
        spectrogram = self._spectrogram
        if num_samples < spectrogram.min_samples:
            detail = f"{num_samples} samples at {self.sampling_rate} Hz; one frame needs {spectrogram.min_samples}"
            raise RowError("too_short", detail)
        return num_samples if self.feature_type == "none" else spectrogram.num_frames(num_samples)

    def _normalize(self, features: np.ndarray, cmvn: Cmvn | str | None) -> np.ndarray:
        if cmvn == "speaker":
            raise HfspeechError(
                "These features are normalised for each speaker. Pass cmvn= with that speaker's statistics: an entry "
                "of the corpus's speaker_cmvn.json, or hfspeech.compute_cmvn over their rows."
            )
        statistics = Cmvn._of(features) if cmvn == "utterance" else cmvn
        return statistics._apply(features) if isinstance(statistics, Cmvn) else features

    def _extract(self, audio: Any, rate: float, cmvn: Cmvn | str | None) -> np.ndarray:
        samples = waveform.to_mono_float(np.asarray(audio))
        if not np.isfinite(samples).all():
            raise HfspeechError("The audio holds NaN or infinite samples.")
        samples = self._condition(samples, rate)
        self._num_frames(len(samples))
        return samples if self.feature_type == "none" else self._normalize(self._spectrogram.compute(samples), cmvn)

    def __call__(
        self,
        audio: Any,
        sampling_rate: int | None = None,
        *,
        cmvn: Cmvn | Mapping[str, Any] | None = None,
        padding: bool | str = True,
        return_tensors: str | None = None,
        **pad_options: Any,
    ) -> BatchFeature:
        """One waveform, `(samples,)` or `(samples, channels)`, or a list of them; floats in -1..1, or int16.

        Gives `input_features`, `(batch, frames, width)`, and `attention_mask`. Other options are those of `pad`.
        """
        if self.feature_type == "stored":
            raise HfspeechError("These features came from another toolkit. Compute new ones with it, then apply .cmvn.")
        if sampling_rate is None:
            warn(
                f"The audio is taken to be at {self.sampling_rate} Hz. Pass sampling_rate= to have it resampled if not."
            )
        rate = self.sampling_rate if sampling_rate is None else sampling_rate
        waveform.check_rate(rate)
        statistics = self.cmvn if cmvn is None else self._checked(cmvn)
        features = [self._extract(clip, rate, statistics) for clip in _as_batch(audio)]
        batch = BatchFeature({"input_features": features})
        return self.pad(
            batch, padding=padding, return_tensors=return_tensors or ("np" if padding else None), **pad_options
        )

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"cmvn": self.cmvn._to_dict() if isinstance(self.cmvn, Cmvn) else self.cmvn}

    def _with_cmvn(self, cmvn: Cmvn | str | None) -> "SpeechFeatureExtractor":
        settings: dict[str, Any] = self.to_dict() | {"cmvn": cmvn}
        return type(self)(**settings)


def _as_batch(audio: Any) -> list[Any]:
    if isinstance(audio, list | tuple):
        return list(audio) if audio and np.ndim(audio[0]) else [audio]
    if np.ndim(audio) not in (1, 2):
        raise HfspeechError("Pass audio as an array of samples, or a list of such arrays. Read files with soundfile.")
    # No clip is as short as the most channels, so a narrow array is soundfile's (samples, channels).
    return list(audio) if audio.ndim == 2 and audio.shape[1] > MAX_CHANNELS else [audio]
