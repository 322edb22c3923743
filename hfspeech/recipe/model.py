"""Resolving `--model`, and what a stock tokenizer needs of the rows."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from hfspeech.errors import HfspeechError
from hfspeech.files import expanded
from hfspeech.models import whisper
from hfspeech.models.catalogue import implied_by, load_family
from hfspeech.models.ctc import CtcEncoder
from hfspeech.models.family import Family, SynthesisFamily
from hfspeech.models.fastspeech2 import FastSpeech2, writes_pauses_as_commas
from hfspeech.options import Values
from hfspeech.plan.rows import InputSummary
from hfspeech.recipe.choices import Choices
from hfspeech.recipe.text import ToLearn, resolve_tokenizer
from hfspeech.stages.batch import Stage
from hfspeech.stages.for_models import PrepareSegments, RespellPauses

if TYPE_CHECKING:
    from hfspeech.text.encoding import Tokenizer

STOCK_CHARACTERS = "stock characters"  # the unit of a `ToLearn` that gives transformers' own CTC tokenizer
SPEAKER_EMBEDDINGS = "speaker_embeddings"


@dataclass(frozen=True)
class ForModel:
    """The part of a recipe that follows from the model, or from a stock tokenizer alone."""

    family: Family | None
    tokenizer: Tokenizer | ToLearn | None
    lines: tuple[str, ...]  # that tell the user what was chosen
    fields: list[str]  # of the manifest, to be read if they are there
    stages: list[Stage]  # that follow the alignment and come before the labels
    saved: Values  # what the recipe says in place of a local path
    files: list[Path]  # local ones that the labels depend on

    @property
    def uses_language(self) -> bool:
        return self.family is not None or whisper.is_whisper(self.tokenizer)


def resolve_model(choices: Choices, holdings: InputSummary) -> ForModel:
    """Put what `--model` implies beneath the other options, and then settle the tokenizer."""
    family = load_family(choices["model"]) if choices["model"] else None
    if family and holdings.stored_width is not None:
        raise HfspeechError("--model needs audio, but the manifest has only stored features. Give one of the audio.")
    lines = _imply(choices, family) if family else ()
    tokenizer = _as_the_model_has_it(choices, family, resolve_tokenizer(choices, holdings.has_phones))
    _set_whisper_prompt(choices, tokenizer)
    if getattr(tokenizer, "target_lang", None) and len(choices["language"]) > 1:
        raise HfspeechError("This model has a vocabulary for each language. Pass one --language, or --unit char.")

    fields: list[str] = []
    stages: list[Stage] = []
    if getattr(tokenizer, "predict_timestamps", False):
        if choices.values.get("trim_silence"):
            raise HfspeechError("Timestamps count from the start of unchanged audio. Leave out --trim-silence.")
        fields.append("segments")
        stages.append(PrepareSegments(choices["normalize"]))
    if isinstance(family, SynthesisFamily):
        fields.append(SPEAKER_EMBEDDINGS)
    phones = getattr(tokenizer, "vocab_list", []) if isinstance(family, FastSpeech2) else []
    if choices["unit"] == "phone" and writes_pauses_as_commas(phones):
        stages.append(RespellPauses())

    saved: Values = {}
    files: list[Path] = []
    if family and (folder := expanded(choices["model"])).is_dir():
        saved = {"model": ".", "tokenizer": "."} if phones else {"model": "."}
        files = list(folder.glob("vocab.json"))
    return ForModel(family, tokenizer, lines, fields, stages, saved, files)


def _imply(choices: Choices, family: Family) -> tuple[str, ...]:
    if choices["append"]:  # the corpus's own recipe holds, and names its tokenizer as well as how that was made
        if isinstance(family, CtcEncoder) and choices["unit"] == "char":
            choices.given.pop("unit", None)
        return ()
    if saved_for := choices.remembered.get("model"):
        # A saved recipe spells out all that its model implied, and all that was overruled.
        if saved_for != choices["model"] and not load_family(saved_for).checkpoint.is_like(family.checkpoint):
            raise HfspeechError(
                f"The recipe holds the settings of another model than {choices['model']}. "
                "Leave out --model or --config."
            )
        return ()
    implied = implied_by(family, choices.given, labelled=choices.given.get("unit") != "none")
    for name, value in implied.options.items():
        choices.imply(name, value)
    if isinstance(family, FastSpeech2):  # it cannot train without them, whatever else the user adds
        choices["add"] = list(dict.fromkeys([*family.added_columns, *choices["add"]]))
    return implied.lines


def _as_the_model_has_it(
    choices: Choices, family: Family | None, tokenizer: Tokenizer | ToLearn | None
) -> Tokenizer | ToLearn | None:
    if not isinstance(tokenizer, ToLearn):
        return tokenizer
    if isinstance(family, CtcEncoder) and tokenizer.unit == "char":
        choices.have_no_effect("blank_token", "with --model, whose blank is its padding")
        return ToLearn(STOCK_CHARACTERS, {})
    if isinstance(family, FastSpeech2) and tokenizer.unit == "phone" and not any(tokenizer.options.values()):
        return family.phone_tokenizer() or tokenizer
    return tokenizer


def _set_whisper_prompt(choices: Choices, tokenizer: Tokenizer | ToLearn | None) -> None:
    if whisper.is_whisper(tokenizer):
        languages = [language for language in choices["language"] if language != "multilingual"]
        whisper.set_prompt(tokenizer, languages, choices["task"], choices["timestamps"])
    elif choices["timestamps"] or choices["task"] == "translate":
        raise HfspeechError("--task and --timestamps are for Whisper. Pass --model with one, or leave them out.")
    else:
        choices.have_no_effect("task", "without Whisper")
