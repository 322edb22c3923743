"""Phones that end in their tone, such as `ang3`."""

import re
from collections.abc import Iterable, Sequence

_TONED = re.compile(r"(\w+)([0-5])")


def split_tones(labels: Iterable[str]) -> tuple[list[str], list[str]]:
    """`["ang3", "sil"]` gives `(["ang", "sil"], ["3", "0"])`."""
    pairs = [match.groups() if (match := _TONED.fullmatch(label)) else (label, "0") for label in labels]
    return [phone for phone, _ in pairs], [tone for _, tone in pairs]


def join_tones(phones: Iterable[str], tones: Iterable[str]) -> list[str]:
    """The reverse of `split_tones`."""
    return [phone if tone == "0" else phone + tone for phone, tone in zip(phones, tones, strict=True)]


def as_transcript(phones: Sequence[object], tones: object) -> str:
    """The text of a row that has only phones. They end in their tones, if `tones` lists one for each."""
    symbols = list(map(str, phones))
    if isinstance(tones, list) and len(tones) == len(phones):
        symbols = join_tones(symbols, map(str, tones))
    return " ".join(symbols)
