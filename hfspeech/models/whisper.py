"""Whisper: a fixed window of log-mel in, and labels that begin with a prompt. `text/whisper.py` makes the labels."""

from hfspeech.models.checkpoint import Json
from hfspeech.models.family import Choice, Recognizer

_POSITIONS_A_SECOND = 50


class Whisper(Recognizer):
    title = "Whisper"
    model_types = ("whisper",)
    processor_class = "WhisperProcessor"

    @property
    def window_seconds(self) -> float:
        return self.config.get("max_source_positions", 1500) / _POSITIONS_A_SECOND

    @property
    def start_token(self) -> int | None:
        return self.config.get("decoder_start_token_id")

    def default_extractor(self) -> Json:
        return {
            "feature_extractor_type": "WhisperFeatureExtractor",
            "sampling_rate": 16000,
            "feature_size": self.config.get("num_mel_bins", 80),
            "chunk_length": round(self.window_seconds),
        }

    def audio_choices(self) -> list[Choice]:
        return [*super().audio_choices(), Choice("max_input_len", self.window_seconds, "seconds in the model's window")]

    def label_choices(self) -> list[Choice]:
        return [Choice("max_output_len", self.config.get("max_target_positions", 448), "the decoder's positions")]

    def tokenizer_choices(self) -> list[Choice]:
        return [self.own_tokenizer()]
