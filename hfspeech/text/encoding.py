"""What the rest of the package needs from a tokenizer beyond its public methods."""

from collections.abc import Sequence
from typing import TypeAlias

import msgspec
import pyarrow as pa
import tokenizers
from transformers import PreTrainedTokenizerBase

from hfspeech.columns import IDS
from hfspeech.errors import RowError
from hfspeech.text.phones import PhoneTokenizer
from hfspeech.text.spm import SpmTokenizer
from hfspeech.text.vocabulary import Encoded

Tokenizer: TypeAlias = PreTrainedTokenizerBase  # one of ours, or any from the Hub


def encode_phones(
    tokenizer: PhoneTokenizer, rows: Sequence[tuple[list[str], list[str]]]
) -> tuple[Encoded, pa.Array | None]:
    """The ids of each row's phones and, if the tokenizer has tones, of its tones."""
    encoded = tokenizer._encode_tokens(phones for phones, _ in rows)
    if tokenizer.tone_list is None:
        return encoded, None
    tone_ids: list[list[int]] = []
    for row, (phones, tones) in enumerate(rows):
        try:
            if len(tones) != len(phones):
                raise RowError("bad_alignment", f"{len(phones)} phones but {len(tones)} tones")
            tone_ids.append(tokenizer.tones_to_ids(tones))
        except RowError as fault:
            encoded.faults.setdefault(row, fault)
            tone_ids.append([])
    return encoded, pa.array(tone_ids, IDS)


def copy_to_verify(tokenizer: Tokenizer | None) -> tokenizers.Tokenizer | None:
    """The tokenizer.json of a tokenizer for which that is not exact by construction."""
    return tokenizer._portable() if isinstance(tokenizer, SpmTokenizer) else None


def identity(tokenizer: Tokenizer | None) -> bytes:
    """Bytes that differ if two learned tokenizers do."""
    if tokenizer is None:
        return b""
    model = tokenizer._model_bytes if isinstance(tokenizer, SpmTokenizer) else b""
    return msgspec.json.encode([tokenizer.get_vocab(), model], order="sorted")
