"""Which tokenizer to make, load or learn. They import transformers, which a finished run can do without."""

from __future__ import annotations

import json
import pkgutil
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hfspeech.errors import HfspeechError
from hfspeech.languages import language_code

if TYPE_CHECKING:
    from transformers import Wav2Vec2CTCTokenizer

    from hfspeech.text.encoding import Tokenizer

_BY_UNIT = {
    "char": "hfspeech.text.units:CharTokenizer",
    "word": "hfspeech.text.units:WordTokenizer",
    "spm": "hfspeech.text.spm:SpmTokenizer",
    "espeak": "hfspeech.text.espeak:EspeakTokenizer",
    "phone": "hfspeech.text.phones:PhoneTokenizer",
}
STOCK_CHARACTERS = "stock characters"  # the unit of a `ToLearn` that gives transformers' own CTC tokenizer

# The ids that a wav2vec2 configuration assumes. Padding is CTC's blank, and `|` stands for the space.
_RESERVED = ("<pad>", "<s>", "</s>", "<unk>", "|")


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


def learn_ctc_tokenizer(texts: Iterable[str], first: Collection[str] = _RESERVED) -> Wav2Vec2CTCTokenizer:
    """A stock tokenizer with the tokens `first`, and then each other character of the texts in code-point order."""
    from transformers import Wav2Vec2CTCTokenizer

    characters: set[str] = set()
    for text in texts:
        characters.update(text)
    tokens = [*first, *sorted(characters - {" ", *first})]
    with tempfile.TemporaryDirectory() as scratch:
        vocabulary = Path(scratch, "vocab.json")
        vocabulary.write_text(json.dumps({token: index for index, token in enumerate(tokens)}), encoding="utf-8")
        return Wav2Vec2CTCTokenizer(str(vocabulary))


def choose_vocabulary(names: Collection[str], language: str | None) -> str:
    """Which of a multilingual checkpoint's vocabularies, such as `deu` or `srp-script_latin`, is for `language`."""
    if language is None:
        raise HfspeechError("This model has a vocabulary for each language. Choose one, such as --language de.")
    if language in names:
        return language
    code = language_code(language)
    found = [name for name in names if code and language_code(name.partition("-")[0]) == code]
    if len(found) > 1:
        raise HfspeechError(
            f"This model has several vocabularies for {language!r}. Pass --language {' or '.join(found)}."
        )
    if not found:
        raise HfspeechError(
            f"This model has no vocabulary for {language!r}. Give --language as its vocab.json names it, "
            "or choose another model. `prepare` learns a new one with --unit char."
        )
    return found[0]
