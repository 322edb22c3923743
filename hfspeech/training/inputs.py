"""The audio side of a batch: what the corpus stores, or what a model's own feature extractor makes of its audio."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import soundfile

from hfspeech.audio import waveform
from hfspeech.columns import INPUT_FEATURES
from hfspeech.errors import HfspeechError, warn
from hfspeech.features.extractor import SpeechFeatureExtractor
from hfspeech.features.spectrogram import PRESETS
from hfspeech.models.family import Arrays, Row
from hfspeech.padding import pad, pad_column

if TYPE_CHECKING:
    from transformers import SequenceFeatureExtractor

Augment = Callable[[np.ndarray, int], np.ndarray]  # (samples, sampling rate) to samples


@dataclass(frozen=True)
class StoredInputs:
    """`input_features` and `attention_mask`, or `waveform` and `waveform_mask`; for synthesis, all four."""

    extractor: SpeechFeatureExtractor | None
    augment: Augment | None
    bins_first = False

    def __call__(self, rows: Sequence[Row]) -> Arrays:
        has_features = "input_features" in rows[0]
        for_synthesis = "labels" not in rows[0] or (self.extractor and self.extractor.feature_type in PRESETS)
        # A recogniser with features has no use for the audio, and would refuse the extra arguments.
        gives_audio = "audio" in rows[0] and (for_synthesis or not has_features)
        if self.augment:
            _require_audio(rows, "augment=", "--keep-audio")
        clips = [_read_clip(row, self.augment) for row in rows] if gives_audio or self.augment else []
        batch: Arrays = {}
        if has_features:
            features = list(map(self._recompute, rows, clips)) if self.augment else [r["input_features"] for r in rows]
            batch |= pad_column(INPUT_FEATURES, features)
        if gives_audio:
            batch["waveform"], batch["waveform_mask"] = pad([samples for samples, _ in clips], np.float32)
        return batch

    def _recompute(self, row: Row, clip: tuple[np.ndarray, int]) -> np.ndarray:
        if self.extractor is None:
            raise HfspeechError(
                "With augment=, the features are computed again from the changed audio. "
                "Pass the corpus's processor: Collator(hfspeech.load_processor(CORPUS), augment=...)."
            )
        features = self.extractor(*clip)["input_features"][0]
        if "duration_labels" in row and len(features) != len(row["input_features"]):
            raise HfspeechError("augment= changed a clip's length, so its durations no longer fit. Keep the length.")
        return features


@dataclass(frozen=True)
class StockInputs:
    """Whatever a transformers feature extractor gives, padded to at least `min_samples`."""

    extractor: "SequenceFeatureExtractor"
    augment: Augment | None
    min_samples: int = 0

    @property
    def _window(self) -> int | None:
        """Whisper takes exactly this many samples."""
        return getattr(self.extractor, "n_samples", None)

    @property
    def bins_first(self) -> bool:
        return self._window is not None

    def __call__(self, rows: Sequence[Row]) -> Arrays:
        _require_audio(rows, "A model's own feature extractor", "--model or --features none")
        rate = self.extractor.sampling_rate
        clips = [_read_clip(row, self.augment, rate)[0] for row in rows]
        longest = max(map(len, clips))
        if self._window and longest > self._window:
            warn(
                f"A clip is longer than the model's {self._window / rate:g} s, and only its start is heard. "
                "Leave such rows out with filter_lengths(max_input_len=...)."
            )
        if longest < self.min_samples:
            clips = [np.pad(clip, (0, self.min_samples - longest)) for clip in clips]
        padding = "max_length" if self._window else True
        inputs = self.extractor(clips, sampling_rate=rate, padding=padding, return_tensors="np")
        return {name: np.asarray(array) for name, array in inputs.items()}


def _require_audio(rows: Sequence[Row], user: str, flags: str) -> None:
    if "audio" not in rows[0]:
        raise HfspeechError(
            f"{user} needs the rows' `audio`. Prepare the corpus with {flags}, and give TrainingArguments "
            "remove_unused_columns=False, or Trainer drops that column."
        )


def _read_clip(row: Row, augment: Augment | None, new_rate: int | None = None) -> tuple[np.ndarray, int]:
    """A row's `(samples,)` and their rate, resampled and augmented as asked."""
    if not isinstance(row["audio"], Mapping) or row["audio"].get("bytes") is None:
        raise HfspeechError(
            f"The `audio` of the row {row.get('id')!r} holds no encoded clip. Take the rows of a prepared corpus, and "
            "leave that column as Audio(decode=False)."
        )
    # NumPy formatting drops a byte string's trailing zeros, and a FLAC's checksum may end in them.
    content = bytes(row["audio"]["bytes"]) + b"\0\0"
    decoded, stored_rate = soundfile.read(io.BytesIO(content), dtype="float32")
    rate = new_rate or stored_rate
    samples = waveform.resample(waveform.to_mono_float(decoded), stored_rate, rate)
    if augment is None:
        return samples, rate
    changed = np.asarray(augment(samples, rate))
    if changed.ndim != 1 or changed.dtype.kind != "f" or not len(changed) or not np.isfinite(changed).all():
        raise HfspeechError(
            f"augment= must return finite float samples of the shape (samples,), but gave {changed.dtype} "
            f"{changed.shape} for the row {row.get('id')!r}."
        )
    return changed.astype(np.float32, copy=False), rate
