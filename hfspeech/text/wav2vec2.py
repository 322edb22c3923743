"""transformers' own CTC tokenizer: learning its vocabulary, and choosing among MMS's."""

import json
import tempfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from hfspeech.errors import HfspeechError
from hfspeech.languages import language_code

if TYPE_CHECKING:
    from transformers import Wav2Vec2CTCTokenizer

# The ids that a wav2vec2 configuration assumes. Padding is CTC's blank, and `|` stands for the space.
_RESERVED = ("<pad>", "<s>", "</s>", "<unk>", "|")


def learn_ctc_tokenizer(texts: Iterable[str]) -> "Wav2Vec2CTCTokenizer":
    """A stock tokenizer with the reserved tokens, and then each character of the texts in code-point order."""
    from transformers import Wav2Vec2CTCTokenizer

    characters: set[str] = set()
    for text in texts:
        characters.update(text)
    tokens = [*_RESERVED, *sorted(characters - {" ", *_RESERVED})]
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
            "or pass --unit char to learn a new one."
        )
    return found[0]
