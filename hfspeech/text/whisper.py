"""Whisper's labels: a prompt that names the row's language and the task, then the text, perhaps with timestamps.

The stock tokenizer has one prompt for all rows, and finds a language's token by its position in a list that is longer
than older vocabularies. So it encodes only the words here, and every token of the prompt is looked up by its name.
"""

import functools
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from hfspeech import tables
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.languages import language_code
from hfspeech.text.base import IDS, Encoded

if TYPE_CHECKING:
    from transformers import WhisperTokenizer

WHISPER_MAX_SECONDS = 30.0
WHISPER_MAX_LABELS = 448

Segment = Mapping[str, Any]  # text; start and end, in seconds from the row's start

_MULTILINGUAL_END = 50257  # English-only models list the language tokens too, but end one id lower
_STEPS_A_SECOND = 50
_LAST_STEP = round(WHISPER_MAX_SECONDS * _STEPS_A_SECOND)
_OVERSHOOT_SECONDS = 0.1  # a segment that ends later than this after the audio was cut off
_TIMESTAMP = re.compile(r"<\|(\d+\.\d+)\|>")
_OWN_CODES = {"jv": "jw", "nb": "no", "fil": "tl", "cmn": "zh"}  # where Whisper's code is not the usual one
_UNSPACED = {"zh", "yue", "ja", "th", "lo", "my"}


def is_whisper(tokenizer: object) -> bool:
    return type(tokenizer).__name__.startswith("Whisper")


def is_multilingual(tokenizer: "WhisperTokenizer") -> bool:
    return tokenizer.eos_token_id == _MULTILINGUAL_END


def has_timestamps(text: str) -> bool:
    return bool(_TIMESTAMP.search(text))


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


def set_prompt(tokenizer: "WhisperTokenizer", language: str | None, task: str | None, timestamps: bool) -> None:
    """Keep the choices in the tokenizer, where they are saved. What is not chosen stays as it was saved."""
    language = language or tokenizer.language
    try:
        code = whisper_language(tokenizer, language) if language else None
    except RowError as fault:
        raise HfspeechError(f"Cannot use --language {language}: {fault}.") from None
    if task == "translate" and not is_multilingual(tokenizer):
        raise HfspeechError("An English-only Whisper cannot translate. Use a multilingual one, or leave out --task.")
    prompt = {"language": code, "task": task or tokenizer.task or "transcribe"}
    if not is_multilingual(tokenizer):
        prompt = dict.fromkeys(prompt)
    tokenizer.language, tokenizer.task = prompt["language"], prompt["task"]
    tokenizer.set_prefix_tokens(predict_timestamps=timestamps or None)


def encode_rows(tokenizer: "WhisperTokenizer", texts: Sequence[str], table: pa.Table) -> Encoded:
    """Each text's labels, by its row's language and, if the tokenizer predicts timestamps, its `segments`."""
    languages = [language or tokenizer.language for language in _own_or_stored(table, "language")]
    names_languages = bool({"@language", "language"} & set(table.column_names) or tokenizer.language)
    if texts and is_multilingual(tokenizer) and not names_languages:
        warn("These labels name no language, as Whisper's should. Add a `language` column, or set tokenizer.language.")
    segments = _own_or_stored(table, "segments") if tokenizer.predict_timestamps else [None] * len(texts)
    look_up = functools.cache(functools.partial(whisper_language, tokenizer))
    rows = zip(texts, languages, segments, tables.values(table, "duration"), tables.values(table, "speed"), strict=True)

    encoded = Encoded(None)
    labels: list[list[int]] = []
    for position, (text, language, timed, duration, speed) in enumerate(rows):
        try:
            if not language and names_languages and is_multilingual(tokenizer):
                raise RowError("bad_record", "the row names no language. Give it one, or pass one with --language")
            code = look_up(str(language)) if language else None
            if timed and not has_timestamps(text):
                # In a dataset that is not being prepared, a column called `speed` could mean anything.
                speed = speed if "@segments" in table.column_names else None
                text = _with_timestamps(timed, duration, speed or 1.0, space="" if code in _UNSPACED else " ")
            labels.append([*_prompt(tokenizer, code, has_timestamps(text)), *_encode(tokenizer, text)])
        except RowError as fault:
            encoded.faults[position] = fault
            labels.append([])
    encoded.ids = pa.array(labels, IDS)
    return encoded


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
    for index, part in enumerate(_TIMESTAMP.split(text)):
        if index % 2 == 0:
            ids += tokenizer.backend_tokenizer.encode(part, add_special_tokens=False).ids
            continue
        step = float(part) * _STEPS_A_SECOND
        if step > _LAST_STEP or abs(step - round(step)) > 1e-6:
            raise RowError("bad_segment", f"<|{part[:20]}|> is not a timestamp: they go from 0 to 30 in steps of 0.02")
        ids.append(first_timestamp + round(step))
    return [*ids, tokenizer.eos_token_id]


def _with_timestamps(segments: Sequence[Segment], duration: float | None, speed: float, space: str) -> str:
    """`<|0.00|> One.<|1.20|><|1.50|> Two.<|2.40|>`. A last segment that the audio cuts off gives only its start."""
    try:
        spoken = [segment for segment in segments if segment["text"].strip()]
        times = [segment[edge] / speed for segment in spoken for edge in ("start", "end")]
        steps = [round(time * _STEPS_A_SECOND) for time in times]
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError):
        raise RowError("bad_segment", "each of `segments` needs a text, and a start and an end in seconds") from None
    if not spoken:
        raise RowError("empty_text", "the segments have no text")
    if any(earlier > later for earlier, later in pairwise([0, *steps])):
        raise RowError("bad_segment", "the segments overlap, or are not in the order of time from 0")
    if duration is not None:
        if len(spoken) > 1 and times[-2] < duration < times[-1] - _OVERSHOOT_SECONDS:
            times, steps = times[:-1], steps[:-1]
        if times[-1] > duration + _OVERSHOOT_SECONDS:
            raise RowError("bad_segment", f"the segments run to {times[-1]:.2f} s, but the audio to {duration:.2f} s")
        steps = [min(step, round(duration * _STEPS_A_SECOND)) for step in steps]
    if steps[-1] > _LAST_STEP:
        raise RowError("too_long", f"the segments run to {times[-1]:.2f} s, and Whisper's timestamps end at 30 s")
    stamps = [f"<|{step / _STEPS_A_SECOND:.2f}|>" for step in steps]
    ends = stamps[1::2]
    whole = (
        f"{start}{space}{part['text'].strip()}{end}"
        for start, part, end in zip(stamps[::2], spoken, ends, strict=False)
    )
    return "".join(whole) + (stamps[-1] if len(ends) < len(spoken) else "")
