"""Which of a row's transcripts is read, and which rules it goes through: the user's, among the automatic ones."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import takewhile
from typing import TYPE_CHECKING

from hfspeech.models.catalogue import labeller_of
from hfspeech.text.automatic_rules import clean, sounds_as_tags, spelled, uncapitalised, unspoken
from hfspeech.text.characters import TAG
from hfspeech.text.normalize import NONE, Rule, automatic

if TYPE_CHECKING:
    from hfspeech.text.encoding import Tokenizer

# Typed for the danda, where a CTC vocabulary keeps it for the space between words.
_BAR_AS_DANDA = {"pattern": r"(?<=[\p{Devanagari}\p{Bengali}\p{Gurmukhi}\p{Oriya}] ?)\|+", "replace": "।"}
_NO_SCRIPT_HAS_IT = "\U0001d11e"


def text_rules(
    chosen: list[Rule], unit: str | None, tokenizer: Tokenizer | None, *, for_synthesis: bool, is_ctc_model: bool
) -> list[Rule]:
    """`tokenizer` is None if it will be learned, and has no `unit` if it is a pretrained model's."""
    if NONE in chosen or unit == "none" or getattr(tokenizer, "cleaner", None) == "icefall":
        return [rule for rule in chosen if rule != NONE]
    is_pretrained, takes_phones = tokenizer is not None and unit is None, unit == "phone"
    characters = "" if tokenizer is None or unit == "espeak" else _characters(tokenizer)
    tags = [] if tokenizer is None else _tags(tokenizer)

    first, last = [automatic(clean, characters=characters)], []
    learns_tags = tokenizer is None and unit == "word"
    if (is_pretrained or for_synthesis) and not learns_tags and (not takes_phones or getattr(tokenizer, "g2p", None)):
        first += [automatic(sounds_as_tags), automatic(unspoken, tokens=tags)]
    elif "tags" in chosen:
        first.append(automatic(sounds_as_tags))
    is_cased = not characters or (any(map(str.isupper, characters)) and any(map(str.islower, characters)))
    if unit in ("espeak", "text") or (is_pretrained and is_cased):
        first.append(automatic(uncapitalised, tokens=tags))
    if _delimiter(tokenizer) == "|" or (is_ctc_model and tokenizer is None):
        first.append(_BAR_AS_DANDA)
    if characters and (is_pretrained or for_synthesis) and not takes_phones:
        last.append(automatic(spelled, characters=characters, tokens=tags))
    patterns = list(takewhile(lambda rule: isinstance(rule, Mapping), chosen))  # were written for the text as it comes
    return [*patterns, *first, *chosen[len(patterns) :], *last]


def writes_digits(unit: str | None, tokenizer: Tokenizer | None, *, for_synthesis: bool) -> bool:
    """Whether it is a recogniser that learns to write numbers as text has them, and not as they are spoken."""
    if tokenizer is None or unit is not None or for_synthesis or _delimiter(tokenizer) is not None:
        return False
    return "7" in (_characters(tokenizer) or "7")


def _delimiter(tokenizer: Tokenizer | None) -> str | None:
    return getattr(tokenizer, "word_delimiter_token", None)


def _characters(tokenizer: Tokenizer) -> str:
    """Those that it has tokens for. Empty if it takes any text, as bytes or by reading it aloud."""
    is_stock = not hasattr(tokenizer, "vocab_list")
    if getattr(tokenizer, "do_phonemize", False) or getattr(tokenizer, "g2p", None):
        return ""
    if is_stock and tokenizer.unk_token_id not in tokenizer(_NO_SCRIPT_HAS_IT, add_special_tokens=False)["input_ids"]:
        return ""
    tokens = set(tokenizer.get_vocab()) - {*tokenizer.all_special_tokens, _delimiter(tokenizer)}
    spelling = (token.removeprefix("##") for token in tokens if not TAG.fullmatch(token))
    return "".join(sorted(set().union(*spelling) - {"▁"} | {" "}))


def _tags(tokenizer: Tokenizer) -> list[str]:
    """The tokens that stand for a sound. The model's own marks, such as <unk> or Whisper's <|en|>, are not for text."""
    marks = labeller_of(tokenizer).marks
    tokens = (token for token in tokenizer.get_vocab() if token[:1] in "[<{【" and token not in marks)
    return sorted(
        token for token in tokens if TAG.fullmatch(token) and any(map(str.isalpha, token)) and "|" not in token
    )
