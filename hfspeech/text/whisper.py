"""Whisper's labels: a prompt that names the row's language and the task, then the text, perhaps with timestamps.

The stock tokenizer has one prompt for all rows, and finds a language's token by its position in a list that is longer
than older vocabularies. So it encodes only the words here, and every token of the prompt is looked up by its name.
"""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hfspeech import tables
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.languages import language_code
from hfspeech.text.timestamps import TIMESTAMP, has_timestamps, parse_segments, timestamp_index, with_timestamps

if TYPE_CHECKING:
    from transformers import WhisperTokenizer

WHISPER_MAX_SECONDS = 30.0
WHISPER_MAX_LABELS = 448

_MULTILINGUAL_END = 50257  # English-only models list the language tokens too, but end one id lower
_OWN_CODES = {"jv": "jw", "nb": "no", "fil": "tl", "cmn": "zh"}  # where Whisper's code is not the usual one
_UNSPACED = {"zh", "yue", "ja", "th", "lo", "my"}


def is_whisper(tokenizer: object) -> bool:
    return type(tokenizer).__name__.startswith("Whisper")


def is_multilingual(tokenizer: "WhisperTokenizer") -> bool:
    return tokenizer.eos_token_id == _MULTILINGUAL_END


def whisper_language(tokenizer: "WhisperTokenizer", language: str) -> str:
    """The checkpoint's code for a code, a locale or an English name: `pt` for `pt-BR`."""
    from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

    name = language.strip().lower()
    code = name if name in LANGUAGES else TO_LANGUAGE_CODE.get(name) or language_code(language) or name
    code = _OWN_CODES.get(code, code)
    if not is_multilingual(tokenizer):
        if code != "en":
            raise RowError(
                "unknown_token", f"this Whisper knows only English, not {language!r}. Use a multilingual one"
            )
    elif code not in LANGUAGES or tokenizer.convert_tokens_to_ids(f"<|{code}|>") == tokenizer.unk_token_id:
        remedy = "Use large-v3 or later" if code in LANGUAGES else "Label it as the closest language that it has"
        raise RowError("unknown_token", f"this Whisper has no token for the language {language!r}. {remedy}")
    return code


def set_prompt(
    tokenizer: "WhisperTokenizer", languages: Sequence[str], task: str | None = None, timestamps: bool = False
) -> None:
    """Keep the choices in the tokenizer, where they are saved. What is not chosen stays as it was saved.

    A single language serves the rows that name none. Several are only checked.
    """
    codes = []
    for language in languages or filter(None, [tokenizer.language]):
        try:
            codes.append(whisper_language(tokenizer, language))
        except RowError as fault:
            raise HfspeechError(f"Cannot use --language {language}: {fault}.") from None
    if is_multilingual(tokenizer):
        tokenizer.language = codes[0] if len(codes) == 1 else None
        tokenizer.task = task or tokenizer.task or "transcribe"
    elif task == "translate":
        raise HfspeechError("An English-only Whisper cannot translate. Use a multilingual one, or leave out --task.")
    else:
        tokenizer.language = tokenizer.task = None
    tokenizer.set_prefix_tokens(predict_timestamps=timestamps or None)


def encode_texts(tokenizer: "WhisperTokenizer", texts: Sequence[str], language: str | None = None) -> list[list[int]]:
    """The labels of new texts in one language, which is the tokenizer's own unless it is given."""
    rows = {"text": texts, "language": [language] * len(texts)} if language else {"text": texts}
    labels, faults = encode_rows(tokenizer, texts, pa.table(rows))
    if faults:
        raise faults[min(faults)]
    return labels


def encode_rows(
    tokenizer: "WhisperTokenizer", texts: Sequence[str], table: pa.Table
) -> tuple[list[list[int]], dict[int, RowError]]:
    """Each text's labels, by its row's language and, if the tokenizer predicts timestamps, its `segments`.

    Also gives the faults of the rows that have none, by position.
    """
    languages = [language or tokenizer.language for language in _own_or_stored(table, "language")]
    names_languages = bool({"@language", "language"} & set(table.column_names) or tokenizer.language)
    if texts and is_multilingual(tokenizer) and not names_languages:
        warn("These labels name no language, as Whisper's should. Add a `language` column, or set tokenizer.language.")
    segments = _own_or_stored(table, "segments") if tokenizer.predict_timestamps else [None] * len(texts)
    look_up = functools.cache(functools.partial(whisper_language, tokenizer))
    rows = zip(texts, languages, segments, tables.values(table, "duration"), strict=True)

    faults: dict[int, RowError] = {}
    labels: list[list[int]] = []
    for position, (text, language, timed, duration) in enumerate(rows):
        try:
            if not language and names_languages and is_multilingual(tokenizer):
                raise RowError("bad_record", "the row names no language. Give it one, or pass one with --language")
            code = look_up(str(language)) if language else None
            if not has_timestamps(text) and (parsed := parse_segments(timed)):
                text = with_timestamps(parsed, duration, space="" if code in _UNSPACED else " ")
            labels.append([*_prompt(tokenizer, code, has_timestamps(text)), *_encode(tokenizer, text)])
        except RowError as fault:
            faults[position] = fault
            labels.append([])
    return labels, faults


def _own_or_stored(table: pa.Table, name: str) -> list[Any]:
    """The working column of `prepare`, or else a dataset's column of that name."""
    return tables.values(table, f"@{name}" if f"@{name}" in table.column_names else name)


def _prompt(tokenizer: "WhisperTokenizer", code: str | None, timestamps: bool) -> list[int]:
    names = ["startoftranscript"]
    if is_multilingual(tokenizer) and code:
        names += [code, tokenizer.task or "transcribe"]
    elif is_multilingual(tokenizer) and tokenizer.task:
        names.append(tokenizer.task)
    if not timestamps:
        names.append("notimestamps")
    return tokenizer.convert_tokens_to_ids([f"<|{name}|>" for name in names])


def _encode(tokenizer: "WhisperTokenizer", text: str) -> list[int]:
    """The text's ids, then the end token. Older vocabularies do not list the timestamps, which follow all others."""
    first_timestamp = tokenizer.convert_tokens_to_ids("<|notimestamps|>") + 1
    ids = []
    for index, part in enumerate(TIMESTAMP.split(text)):
        if index % 2 == 0:
            ids += tokenizer.backend_tokenizer.encode(part, add_special_tokens=False).ids
        else:
            ids.append(first_timestamp + timestamp_index(part))
    return [*ids, tokenizer.eos_token_id]
