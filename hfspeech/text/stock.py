"""Tokenizers from the Hub, such as Whisper's and wav2vec2's."""

from collections import Counter
from typing import Any

import pyarrow as pa
from transformers.utils import cached_file

from hfspeech import hub
from hfspeech.files import read_json
from hfspeech.text import whisper
from hfspeech.text.base import IDS, Encoded, SpeechTokenizer
from hfspeech.text.classes import loader_of
from hfspeech.text.wav2vec2 import choose_vocabulary


def load_tokenizer(name: str, language: str | None) -> Any:
    """Any tokenizer, ours included, as it was saved. `language` chooses among MMS's vocabularies."""
    with hub.loading("tokenizer", name, "openai/whisper-small"):
        config = _read(name, "tokenizer_config.json")
        chosen = _chosen_vocabulary(name, language or config.get("target_lang"))
        tokenizer = hub.pretrained(loader_of(config.get("tokenizer_class")), name, **chosen)
    if chosen:
        tokenizer.set_target_lang(**chosen)  # forgets the special tokens' ids in the language that it was saved with
    return tokenizer


def _read(name: str, file: str) -> dict[str, Any]:
    try:
        content = read_json(cached_file(name, file))
    except OSError:  # most tokenizers lack one file or another, and AutoTokenizer reports a wrong name
        return {}
    if not isinstance(content, dict):
        raise ValueError(f"its {file} does not hold a JSON object.")
    return content


def _chosen_vocabulary(name: str, language: str | None) -> dict[str, str]:
    """The tokenizer's `target_lang`, if it has a vocabulary for each language."""
    vocabularies = [key for key, entry in _read(name, "vocab.json").items() if isinstance(entry, dict)]
    return {"target_lang": choose_vocabulary(vocabularies, language)} if vocabularies else {}


def label_column(tokenizer: Any) -> str:
    return tokenizer._label_column if isinstance(tokenizer, SpeechTokenizer) else "labels"


def encode_column(tokenizer: Any, texts: pa.Array, rows: pa.Table | None = None) -> Encoded:
    """The texts' ids. Whisper's also depend on the other columns of their `rows`."""
    if isinstance(tokenizer, SpeechTokenizer):
        return tokenizer._encode_column(texts)
    strings = texts.to_pylist()
    if whisper.is_whisper(tokenizer):
        labels, faults = whisper.encode_rows(tokenizer, strings, pa.table({"text": texts}) if rows is None else rows)
        return Encoded(pa.array(labels, IDS), faults=faults)
    labels = tokenizer(strings, verbose=False)["input_ids"] if strings else []
    unknown: Counter[str] = Counter()
    # Byte-level vocabularies know everything, and give the unknown token's name to their end token.
    unk = tokenizer.unk_token_id if tokenizer.unk_token_id != tokenizer.eos_token_id else None
    for text, ids in zip(strings, labels, strict=True):
        if unk in ids and tokenizer.is_fast:
            spans = tokenizer(text, return_offsets_mapping=True, verbose=False)["offset_mapping"]
            unknown.update(text[start:end] for (start, end), index in zip(spans, ids, strict=True) if index == unk)
        elif unk in ids:
            unknown.update(token for token in tokenizer.tokenize(text) if tokenizer.convert_tokens_to_ids(token) == unk)
    return Encoded(pa.array(labels, IDS), unknown)
