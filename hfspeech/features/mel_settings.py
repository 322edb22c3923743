"""A user's own mel settings over a preset. Each is honoured or refused."""

from collections.abc import Mapping
from numbers import Integral, Real

from hfspeech.errors import HfspeechError
from hfspeech.features.spectrogram import PRESETS, MelPreset, slaney_filters

MEL_SETTINGS = ("n_fft", "win_length", "hop_length", "fmin", "fmax")
_FEWEST_SAMPLES = 16  # the kernel reads a window in tiles of this many
_MOST_SAMPLES = 16384


def _flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def checked_settings(feature_type: str, settings: Mapping[str, object]) -> dict[str, float]:
    """Those that are not None, as plain numbers that can be saved."""
    checked = {name: _checked_number(name, value) for name, value in settings.items() if value is not None}
    # Stored features are not computed here, but their hop gives the rows' durations.
    taken = MEL_SETTINGS if feature_type in PRESETS else ("hop_length",) if feature_type == "stored" else ()
    if refused := [name for name in checked if name not in taken]:
        raise HfspeechError(
            f"{_flag(refused[0])} does not apply to --features {feature_type}. Leave it out, or choose a preset to "
            f"adjust: {', '.join(PRESETS)}."
        )
    return checked


def _checked_number(setting: str, value: object) -> float:
    if setting in ("fmin", "fmax"):
        if isinstance(value, Real) and float(value) >= 0:
            return float(value)
        raise HfspeechError(f"{_flag(setting)} is a frequency in Hz, 0 or more, not {value!r}.")
    if isinstance(value, Integral) and _FEWEST_SAMPLES <= int(value) <= _MOST_SAMPLES:
        return int(value)
    raise HfspeechError(
        f"{_flag(setting)} is a whole number of samples from {_FEWEST_SAMPLES} to {_MOST_SAMPLES}, not {value!r}."
    )


def check_preset(preset: MelPreset) -> None:
    """Refuse values that do not go together."""
    sampling_rate, num_mel_bins = preset.sampling_rate, preset.num_mel_bins
    low, high = preset.band
    if preset.win_length > preset.n_fft:
        raise HfspeechError(
            f"A window of {preset.win_length} samples does not fit an FFT of {preset.n_fft}. "
            "Lower --win-length, or raise --n-fft."
        )
    if preset.hop_length > preset.win_length:
        raise HfspeechError(
            f"A hop of {preset.hop_length} samples would skip audio between windows of {preset.win_length}. "
            "Lower --hop-length, or raise --win-length."
        )
    if high > sampling_rate / 2:
        raise HfspeechError(
            f"The mel filters reach {high:g} Hz, but audio at {sampling_rate} Hz ends at {sampling_rate / 2:g}. "
            "Lower --fmax, or raise --sampling-rate."
        )
    if low >= high:
        raise HfspeechError(f"The mel filters would run from {low:g} Hz to {high:g}. Set --fmin below --fmax.")
    if empty := int((~slaney_filters(preset).any(axis=1)).sum()):
        raise HfspeechError(
            f"{empty} of {num_mel_bins} mel filters fall between the frequencies of an FFT of {preset.n_fft}, and "
            "would hold nothing. Lower --num-mel-bins, or raise --n-fft."
        )
