"""FastSpeech2Conformer: aligned phones in; their durations, pitch and energy, and normalised log-mel out."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from hfspeech import tables
from hfspeech.errors import HfspeechError
from hfspeech.models.checkpoint import Checkpoint
from hfspeech.models.family import Arrays, Choice, Row, Synthesizer, pad
from hfspeech.text.base import LABEL_PADDING
from hfspeech.text.phones import PhoneTokenizer

_END, _COMMA = "<sos/eos>", ","
_PAUSES = ("sil", "sp", "spl")


class FastSpeech2(Synthesizer):
    title = "FastSpeech2Conformer"
    model_types = ("fastspeech2_conformer", "fastspeech2_conformer_with_hifigan")
    feature_type = "parallel-wavegan"
    cmvn = "global"

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.config = self.config.get("model_config", self.config)  # nested when a vocoder comes with it

    def audio_choices(self) -> list[Choice]:
        return [
            Choice("features", self.feature_type, "the log-mel of ESPnet's LJSpeech recipe"),
            Choice("num_mel_bins", self.config.get("num_mel_bins", 80), "the model's width"),
            Choice("add", ["pitch", "energy"], "the model predicts them for each phone"),
        ]

    def label_choices(self) -> list[Choice]:
        return []

    def tokenizer_choices(self) -> list[Choice]:
        numbered = "as in the model's vocabulary" if self.checkpoint.read("vocab.json") else "as they are found"
        return [Choice("unit", "phone", f"aligned phones, numbered {numbered}")]

    def phone_tokenizer(self) -> PhoneTokenizer | None:
        """Our tokenizer with the checkpoint's ids, if it has any. Its own takes words, and knows no alignment."""
        ids = self.checkpoint.read("vocab.json")
        if not ids:
            return None
        phones = sorted(ids, key=ids.__getitem__)[2:]  # after padding and the unknown token, as in ours
        tokenizer = PhoneTokenizer(phones)
        if tokenizer.phones_to_ids(phones) != [ids[phone] for phone in phones]:
            raise HfspeechError(
                f"The ids in the vocab.json of {self.checkpoint.name} do not count from 0 without gaps. "
                "List its phones in a file, and pass that with --vocab."
            )
        return tokenizer

    def batch(self, rows: Sequence[Row]) -> Arrays:
        input_ids, attention_mask = pad(self.column(rows, "phone_ids"), np.int64)
        batch = {
            "input_ids": input_ids,
            "attention_mask": attention_mask,
            "spectrogram_labels": pad(self.column(rows, "input_features"), np.float32, LABEL_PADDING)[0],
            "duration_labels": pad(self.column(rows, "duration_labels"), np.int64)[0],
            "pitch_labels": pad(self.column(rows, "pitch"), np.float32)[0][..., None],
            "energy_labels": pad(self.column(rows, "energy"), np.float32)[0][..., None],
        }
        if (self.config.get("num_speakers") or 1) > 1:
            batch["speaker_ids"] = np.array(self.column(rows, "speaker_id"), np.int64)
        if width := self.config.get("speaker_embed_dim"):
            batch["speaker_embedding"] = self.speaker_embeddings(rows, width)
        return batch


def writes_pauses_as_commas(phones: Sequence[str]) -> bool:
    """Whether this is a vocabulary like ESPnet's, which has punctuation and an end token but no aligner's pauses."""
    return _END in phones and _COMMA in phones and not set(_PAUSES) & set(phones)


def respell_pauses(table: pa.Table) -> pa.Table:
    """Spell aligned rows as the model's tokenizer would: a pause is a comma, and every row closes with the end token.

    The end token takes the final silence, or no time if there is none.
    """
    columns = {name: tables.values(table, name) for name in ("phones", "phone_ends", "durations")}
    for phones, ends, durations in zip(*columns.values(), strict=True):
        if not phones:
            continue
        if phones[-1] in (*_PAUSES, _END):
            phones.pop()
        elif ends:
            ends.append(ends[-1])
        elif durations:
            durations.append(0)
        phones[:] = [*(_COMMA if phone in _PAUSES else phone for phone in phones), _END]
    present = [name for name in columns if name in table.column_names]
    return tables.put(table, **{name: pa.array(columns[name], table[name].type) for name in present})
