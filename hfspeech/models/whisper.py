"""Whisper: a fixed window of log-mel in; out, a prompt of language and task, the text, and perhaps timestamps.

The stock tokenizer has one prompt for all rows, and finds a language's token by its position in a list that is longer
than older vocabularies. So it encodes only the words here, and every token of the prompt is looked up by its name.
"""

import functools
import json
import math
import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from hfspeech import tables
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.languages import language_code
from hfspeech.models.checkpoint import Json
from hfspeech.models.family import Choice, RecognitionFamily

if TYPE_CHECKING:
    from transformers import WhisperTokenizer

_POSITIONS_A_SECOND = 50

WHISPER_MAX_SECONDS = 30.0
WHISPER_MAX_LABELS = 448

_MULTILINGUAL_END = 50257  # English-only models list the language tokens too, but end one id lower
_OWN_CODES = {"jv": "jw", "nb": "no", "fil": "tl", "cmn": "zh"}  # where Whisper's code is not the usual one
_UNSPACED = {"zh", "yue", "ja", "th", "lo", "my"}

TIMESTAMP = re.compile(r"<\|(\d+\.\d+)\|>")

_STEPS_A_SECOND = 50
_LAST_STEP = 30 * _STEPS_A_SECOND
_OVERSHOOT_SECONDS = 0.1  # a segment that ends later than this after the audio was cut off


class Whisper(RecognitionFamily):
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


class Segment(NamedTuple):
    text: str
    start: float  # seconds from the row's start
    end: float


def has_timestamps(text: str) -> bool:
    return bool(TIMESTAMP.search(text))


def timestamp_index(seconds: str) -> int:
    """The place of the token `<|seconds|>` among the timestamps."""
    step = float(seconds) * _STEPS_A_SECOND
    if step > _LAST_STEP or abs(step - round(step)) > 1e-6:
        raise RowError("bad_segment", f"<|{seconds[:20]}|> is not a timestamp: they go from 0 to 30 in steps of 0.02")
    return round(step)


def parse_segments(cell: Any) -> list[Segment]:
    """From a list of `{"text", "start", "end"}`, or from its JSON, as a CSV holds it."""
    try:
        listed = json.loads(cell) if cell and isinstance(cell, str) else cell or []
        segments = [Segment(part["text"].strip(), float(part["start"]), float(part["end"])) for part in listed]
        if all(math.isfinite((abs(start) + abs(end)) * _STEPS_A_SECOND) for _, start, end in segments):
            return segments
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError, RecursionError):
        pass
    raise RowError("bad_segment", "each of `segments` needs a text, and a start and an end in seconds")


def with_timestamps(segments: Sequence[Segment], duration: float | None, space: str) -> str:
    """`<|0.00|> One.<|1.20|><|1.50|> Two.<|2.40|>`. A last segment that the audio cuts off gives only its start."""
    spoken = [segment for segment in segments if segment.text]
    if not spoken:
        raise RowError("empty_text", "the segments have no text")
    times = [time for segment in spoken for time in (segment.start, segment.end)]
    steps = [round(time * _STEPS_A_SECOND) for time in times]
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
    parts = []
    for segment, start, end in zip_longest(spoken, stamps[::2], stamps[1::2]):
        parts.append(f"{start}{space}{segment.text}{end}" if end else start)
    return "".join(parts)
