"""Resolving the options that bear on the tokenizer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from hfspeech.errors import HfspeechError
from hfspeech.models import whisper
from hfspeech.options import flag
from hfspeech.recipe.choices import Choices
from hfspeech.recipe.synthesis import g2p_tokenizer
from hfspeech.text.classes import tokenizer_class, unit_of

if TYPE_CHECKING:
    from hfspeech.text.encoding import Tokenizer

# Options that mean something for one unit only, and so imply it.
_UNIT_OF = {
    "spm_model": "spm",
    "vocab_size": "spm",
    "voice": "espeak",
    "tones": "phone",
    "tones_vocab": "phone",
    "g2p": "phone",
}


@dataclass(frozen=True)
class ToLearn:
    """A tokenizer that the training text will teach."""

    unit: str
    options: dict[str, Any]  # for that unit's way of learning


def resolve_tokenizer(choices: Choices, has_phones: bool) -> Tokenizer | ToLearn | None:
    """Settle `unit`, and give the tokenizer or the way to learn it. With `--unit none` there is neither."""
    if choices["tokenizer"]:
        tokenizer = _loaded(choices)
    else:
        _choose_unit(choices, has_phones)
        tokenizer = _for_unit(choices)
    if choices["unit"] != "phone":
        choices.have_no_effect("alignments", "on the labels without --unit phone")
    return tokenizer


def _loaded(choices: Choices) -> Tokenizer:
    from hfspeech.models.catalogue import load_tokenizer

    if choices["vocab"] or choices["spm_model"]:
        raise HfspeechError("--tokenizer brings its own vocabulary. Leave out --vocab and --spm-model.")
    tokenizer = load_tokenizer(choices["tokenizer"], next(iter(choices["language"]), None))
    unit = unit_of(tokenizer)
    if choices.given.get("unit", unit) != unit:
        raise HfspeechError(
            f"--tokenizer is a {type(tokenizer).__name__}, not --unit {choices['unit']}. Leave --unit out."
        )
    choices["unit"] = unit
    # A recipe's own tell how its tokenizer was made, and are no mistake.
    for_making = ("blank_token", "spm_type", "cleaner", *_UNIT_OF)
    choices.have_no_effect(" ".join(name for name in for_making if name in choices.flags), "beside --tokenizer")
    if whisper.is_whisper(tokenizer):
        for name, most in (
            ("max_input_len", whisper.WHISPER_MAX_SECONDS),
            ("max_output_len", whisper.WHISPER_MAX_LABELS),
        ):
            choices[name] = most if choices[name] is None else min(most, choices[name])
    return tokenizer


def _choose_unit(choices: Choices, has_phones: bool) -> None:
    unit = choices.given.get("unit")
    for name, implied in _UNIT_OF.items():
        if not choices.given.get(name):
            continue
        if unit in (None, implied):
            unit = implied
        elif "unit" in choices.flags and name not in choices.flags:  # flags overrule a recipe
            choices.have_no_effect(name, f"with --unit {unit}")
            choices[name] = False if name == "tones" else None
        else:
            raise HfspeechError(f"{flag(name)} is for --unit {implied}, not {unit}. Leave one out.")
    if unit is None and choices["alignments"]:
        unit = "phone"
    choices["unit"] = unit or choices["unit"] or ("phone" if has_phones and not choices["vocab"] else "char")


def _for_unit(choices: Choices) -> Tokenizer | ToLearn | None:
    unit, vocab = choices["unit"], choices["vocab"]
    if unit != "spm":
        choices.have_no_effect("spm_type", "without --unit spm")
    if unit != "espeak":
        choices.have_no_effect("cleaner", "without --unit espeak")
    if unit in ("espeak", "phone"):
        choices.have_no_effect("blank_token", f"with --unit {unit}")
    if unit == "none":
        choices.have_no_effect("normalize vocab blank_token", "with --unit none")
        choices.imply("features", "none")
        return None
    if unit == "espeak":
        return _espeak(choices)
    if unit == "phone" and choices["g2p"]:
        return g2p_tokenizer(choices)
    if unit == "phone":
        return ToLearn(unit, {name: choices[name] for name in ("vocab", "tones", "tones_vocab")})
    options = {"blank_token": choices["blank_token"]}
    if unit == "spm" and (vocab or choices["spm_model"]):
        choices.have_no_effect("spm_type vocab_size", "beside --spm-model")
        return tokenizer_class(unit)(vocab, choices["spm_model"], **options)
    if unit == "spm":
        return ToLearn(unit, options | {"vocab_size": choices["vocab_size"], "model_type": choices["spm_type"]})
    return tokenizer_class(unit)(vocab, **options) if vocab else ToLearn(unit, options)


def _espeak(choices: Choices) -> Tokenizer:
    if str(choices["voice"]).endswith(".json"):  # a Piper voice names both the table and the language
        choices["vocab"], choices["voice"] = choices["voice"], None
    tokenizer = tokenizer_class("espeak")(
        choices["vocab"], lang=choices["voice"], cleaner=choices["cleaner"], add_sos=True, add_eos=True
    )
    tokenizer.tokenize("")  # fails now if the voice or the extra is missing
    choices["voice"] = tokenizer.lang
    return tokenizer
