"""What a cell, or a column of cells, looks like: a sentence, a name, a file, a language."""

import re
from collections.abc import Iterable
from difflib import SequenceMatcher

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.languages import language_in_name

Cells = list[str]

_SENTENCE_ENDS = (".", "?", "!", "。", "？", "！")
_OTHER_FILE = re.compile(r"\S+\.(?:npy|npz|pt|txt|lab|json|textgrid)", re.IGNORECASE)
_LOCALE = re.compile(r"[A-Za-z]{2}(?:[-_][A-Za-z]{2})?")
_UNSPACED_PHRASE = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3000-\u9fff]{4}")  # Thai to Khmer, Chinese, Japanese


def names_audio(column: Cells) -> bool:
    return mostly(cell.lower().endswith(AUDIO_SUFFIXES) for cell in column)


def are_locales(column: Cells) -> bool:
    return all(_LOCALE.fullmatch(cell) and language_in_name(cell) for cell in set(column))


def is_label(column: Cells, other: Cells) -> bool:
    """A speaker or a language: short, and the same over rows in which the other field changes."""
    return is_short(column) and 2 * len(set(column)) <= len(set(other))


def is_short(column: Cells) -> bool:
    return all(len(cell.split()) <= 3 and not is_sentence(cell.rstrip(".")) for cell in column) and not mostly(
        cell.endswith(".") for cell in column
    )


def is_filler(column: Cells) -> bool:
    return not any(character.isalnum() for cell in column for character in cell)


def are_files(column: Cells) -> bool:
    return names_audio(column) or mostly(bool(_OTHER_FILE.fullmatch(cell)) for cell in column)


def has_words(column: Cells) -> bool:
    return often(any(map(str.isalpha, cell)) for cell in column if cell) and not are_files(column)


def is_sentence(cell: str) -> bool:
    return len(cell.split()) > 3 or cell.endswith(_SENTENCE_ENDS)


def is_phrase(cell: str) -> bool:
    return " " in cell or is_sentence(cell) or bool(_UNSPACED_PHRASE.search(cell))


def resemble(raw: str, normalised: str) -> bool:
    raw, normalised = raw[:120].casefold(), normalised[:120].casefold()
    return bool(raw) and (raw == normalised or SequenceMatcher(None, raw, normalised).ratio() > 0.6)


def _share(tests: Iterable[bool]) -> float:
    results = list(tests)
    return sum(results) / max(1, len(results))


def mostly(tests: Iterable[bool]) -> bool:
    return _share(tests) > 1 / 2


def often(tests: Iterable[bool]) -> bool:
    return _share(tests) >= 1 / 4
