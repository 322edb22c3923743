"""FastSpeech2Conformer: aligned phones in; their durations, pitch and energy, and normalised log-mel out."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hfspeech.columns import pad
from hfspeech.errors import HfspeechError
from hfspeech.models.checkpoint import Checkpoint
from hfspeech.models.family import IGNORED, Arrays, Choice, Respelling, Row, SynthesisFamily
from hfspeech.text.tokenizer_classes import ToLearn

if TYPE_CHECKING:
    from hfspeech.text.phones import PhoneTokenizer

_END, _COMMA = "<sos/eos>", ","
_PAUSES = ("sil", "sp", "spl")


class FastSpeech2(SynthesisFamily):
    title = "FastSpeech2Conformer"
    model_types = ("fastspeech2_conformer", "fastspeech2_conformer_with_hifigan")
    feature_type = "parallel-wavegan"
    cmvn = "global"
    needs_alignment = True

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.config = self.config.get("model_config", self.config)  # nested when a vocoder comes with it

    @property
    def has_speakers(self) -> bool:
        return (self.config.get("num_speakers") or 1) > 1

    @property
    def added_columns(self) -> list[str]:
        return ["pitch", "energy", "speaker_id"] if self.has_speakers else ["pitch", "energy"]

    def audio_choices(self) -> list[Choice]:
        return [
            Choice("features", self.feature_type, "the log-mel of ESPnet's LJSpeech recipe"),
            Choice("num_mel_bins", self.config.get("num_mel_bins", 80), "the model's width"),
            Choice("add", self.added_columns, "the model trains on them"),
        ]

    def label_choices(self) -> list[Choice]:
        return []

    def tokenizer_choices(self) -> list[Choice]:
        numbered = "as in the model's vocabulary" if self.checkpoint.read("vocab.json") else "as they are found"
        return [Choice("unit", "phone", f"aligned phones, numbered {numbered}")]

    def tokenizer_for(self, wanted: ToLearn) -> "PhoneTokenizer | ToLearn":
        """Our tokenizer with the checkpoint's ids, if it has any. Its own takes words, and knows no alignment."""
        from hfspeech.text.phones import PhoneTokenizer

        ids = self.checkpoint.read("vocab.json")
        if not ids or wanted.unit != "phone" or any(wanted.options.values()):
            return wanted
        phones = sorted(ids, key=ids.__getitem__)[2:]  # after padding and the unknown token, as in ours
        tokenizer = PhoneTokenizer(phones)
        if tokenizer.phones_to_ids(phones) != [ids[phone] for phone in phones]:
            raise HfspeechError(
                f"The ids in the vocab.json of {self.checkpoint.name} do not count from 0 without gaps. "
                "List its phones in a file, and pass that with --vocab."
            )
        return tokenizer

    def respelling(self, tokenizer: Any) -> Respelling | None:
        """For a vocabulary like ESPnet's, which has punctuation and an end token but no aligner's pauses."""
        phones = set(tokenizer.vocab_list) if hasattr(tokenizer, "tone_list") else set()
        return respell_pauses if {_END, _COMMA} <= phones and phones.isdisjoint(_PAUSES) else None

    def batch(self, rows: Sequence[Row]) -> Arrays:
        input_ids, attention_mask = pad(self.column(rows, "phone_ids"), np.int64)
        batch = {
            "input_ids": input_ids,
            "attention_mask": attention_mask,
            "spectrogram_labels": pad(self.column(rows, "input_features"), np.float32, IGNORED)[0],
            "duration_labels": pad(self.column(rows, "duration_labels"), np.int64)[0],
            "pitch_labels": pad(self.column(rows, "pitch"), np.float32)[0][..., None],
            "energy_labels": pad(self.column(rows, "energy"), np.float32)[0][..., None],
        }
        if self.has_speakers:
            batch["speaker_ids"] = np.array(self.column(rows, "speaker_id"), np.int64)
        if width := self.config.get("speaker_embed_dim"):
            batch["speaker_embedding"] = self.speaker_embeddings(rows, width)
        return batch


def respell_pauses(phones: list[str], durations: list[int]) -> tuple[list[str], list[int]]:
    """An aligned row as the model's tokenizer would spell it: a pause is a comma, and the end token comes last.

    The end token takes the final silence, or no frames if there is none.
    """
    if phones[-1] in (*_PAUSES, _END):
        phones = phones[:-1]
    else:
        durations = [*durations, 0]
    return [*(_COMMA if phone in _PAUSES else phone for phone in phones), _END], durations
