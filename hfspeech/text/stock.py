"""Tokenizers from the Hub, such as Whisper's and wav2vec2's."""

from collections import Counter
from typing import Any

import pyarrow as pa

from hfspeech.errors import HfspeechError
from hfspeech.text.base import IDS, Encoded, SpeechTokenizer

WHISPER_MAX_SECONDS = 30.0
WHISPER_MAX_LABELS = 448
_MULTILINGUAL_WHISPER_EOS = 50257  # English-only models list the language tokens too, but end one id lower


def is_whisper(tokenizer: Any) -> bool:
    return type(tokenizer).__name__.startswith("Whisper")


def load_tokenizer(name: str, language: str | None) -> Any:
    """Any tokenizer, ours included, set up to give the labels that its model trains on."""
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise HfspeechError(f"Cannot load the tokenizer {name!r}: {cause} Give a folder or a model's name.") from None
    if is_whisper(tokenizer) and tokenizer.eos_token_id == _MULTILINGUAL_WHISPER_EOS:
        language = language or tokenizer.language
        if not language:
            raise HfspeechError(f"{name} is multilingual, and its labels must name the language. Pass --language en.")
        try:
            tokenizer = AutoTokenizer.from_pretrained(name, language=language, task="transcribe")
            tokenizer.set_prefix_tokens()
        except ValueError:
            raise HfspeechError(f"Whisper does not know the language {language!r}. Use one code, such as de.") from None
    return tokenizer


def label_column(tokenizer: Any) -> str:
    return tokenizer._label_column if isinstance(tokenizer, SpeechTokenizer) else "labels"


def encode_column(tokenizer: Any, texts: pa.Array) -> Encoded:
    if isinstance(tokenizer, SpeechTokenizer):
        return tokenizer._encode_column(texts)
    strings = texts.to_pylist()
    rows = tokenizer(strings, verbose=False)["input_ids"] if strings else []
    unknown: Counter[str] = Counter()
    # Byte-level vocabularies know everything, and give the unknown token's name to their end token.
    unk = tokenizer.unk_token_id if tokenizer.unk_token_id != tokenizer.eos_token_id else None
    for text, ids in zip(strings, rows, strict=True):
        if unk in ids and tokenizer.is_fast:
            spans = tokenizer(text, return_offsets_mapping=True, verbose=False)["offset_mapping"]
            unknown.update(text[start:end] for (start, end), index in zip(spans, ids, strict=True) if index == unk)
        elif unk in ids:
            unknown.update(token for token in tokenizer.tokenize(text) if tokenizer.convert_tokens_to_ids(token) == unk)
    return Encoded(pa.array(rows, IDS), unknown)
