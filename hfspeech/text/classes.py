"""Tokenizer classes by name. They import transformers, which a run that finds its corpus finished can do without."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hfspeech.text.encoding import Tokenizer

_BY_UNIT = {
    "char": "hfspeech.text.units:CharTokenizer",
    "word": "hfspeech.text.units:WordTokenizer",
    "spm": "hfspeech.text.spm:SpmTokenizer",
    "espeak": "hfspeech.text.espeak:EspeakTokenizer",
    "phone": "hfspeech.text.phones:PhoneTokenizer",
}
STOCK_CHARACTERS = "stock characters"  # the unit of a `ToLearn` that gives transformers' own CTC tokenizer


@dataclass(frozen=True)
class ToLearn:
    """A tokenizer that the training text will teach."""

    unit: str
    options: dict[str, Any]  # for that unit's way of learning


def tokenizer_class(unit: str) -> type[Tokenizer]:
    return pkgutil.resolve_name(_BY_UNIT[unit])


def unit_of(tokenizer: Tokenizer) -> str | None:
    """None if it is not one of ours."""
    return next((unit for unit in _BY_UNIT if isinstance(tokenizer, tokenizer_class(unit))), None)


def loader_of(saved_class: object, stock_classes: Iterable[str]) -> Any:
    """The class to load a saved tokenizer with. AutoTokenizer is the last resort, as it imports torch for seconds."""
    for path in (*_BY_UNIT.values(), *(f"transformers:{name}" for name in stock_classes)):
        if path.partition(":")[2] == saved_class:
            return pkgutil.resolve_name(path)
    return pkgutil.resolve_name("transformers:AutoTokenizer")
