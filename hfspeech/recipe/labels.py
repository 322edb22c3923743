"""What the options say of the labels: their unit, and a tokenizer that is given or is to be learned."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hfspeech.errors import HfspeechError
from hfspeech.languages import language_code
from hfspeech.models.catalogue import load_tokenizer
from hfspeech.options import flag
from hfspeech.recipe.request import UNIT_OF, Asked
from hfspeech.text import vocabulary
from hfspeech.text.tokenizer_classes import ToLearn, tokenizer_class, unit_of

if TYPE_CHECKING:
    from hfspeech.models.family import Family
    from hfspeech.plan.row_recipe import InputSummary
    from hfspeech.text.encoding import Tokenizer
    from hfspeech.text.espeak import EspeakTokenizer

_MANDARIN = (
    "espeak's voice cmn gives Mandarin's tones 1 and 4 the same ids, as in 妈 and 骂. Pass --g2p pinyin in place of "
    "--unit espeak and --voice; or, to fine-tune a Piper voice that was trained so, give --voice its .onnx.json."
)


def unit_and_tokenizer(asked: Asked, family: Family | None) -> tuple[str | None, Tokenizer | None]:
    """Both are None if the unit is left to the inputs. A tokenizer that is not ours has no unit."""
    if asked["tokenizer"]:
        tokenizer = _loaded(asked, family)
        return unit_of(tokenizer), tokenizer
    unit = _named_unit(asked)
    return unit, _made(unit, asked)


def for_languages(tokenizer: EspeakTokenizer, asked: Asked, found: InputSummary) -> EspeakTokenizer:
    """The tokenizer with the voice, and the symbols, for the languages of a new corpus's rows."""
    if asked["tokenizer"]:
        if tokenizer.lang == "en-us" and tokenizer.cleaner == "none":  # which version 0.1.0 took for any language
            tokenizer.speaks = tokenizer.speaks or "en"
        return tokenizer
    _settle_voice(tokenizer, asked, found)
    is_english = language_code(tokenizer.lang) == "en" and found.languages <= {None, "en"}
    return (
        tokenizer if is_english or vocabulary_files(asked) or asked["cleaner"] != "none" else tokenizer._for_any_voice()
    )


def _settle_voice(tokenizer: EspeakTokenizer, asked: Asked, found: InputSummary) -> None:
    """A voice that the user names serves any single language."""
    from hfspeech.text.espeak import usual_voice

    languages = found.languages
    own, named = language_code(tokenizer.lang), sorted(filter(None, languages))
    is_stated = "voice" in asked.chosen and not _piper_voice(asked)
    tokenizer.speaks = own or tokenizer.lang
    if None in languages and len(asked["language"]) > 1 and "voice" not in asked.chosen:
        raise HfspeechError(
            "espeak must know which of those languages each row is in. Name the manifest's column with "
            "--column language=NAME, or give each of a recipe's `inputs` its `language`."
        )
    if is_stated or not named or (None in languages and own in named):
        tokenizer.speaks = named[0] if len(named) == 1 else tokenizer.speaks
        return
    stated = [*asked["language"], *(entry["language"] for entry in asked["inputs"] if "language" in entry)]
    voices = {}
    for language in named:  # a region counts if it is the only one
        regions = [locale for locale in [*stated, *found.locales] if language_code(locale) == language]
        regional = set(map(usual_voice, regions)) - {usual_voice(language)}
        voices[language] = regional.pop() if len(regional) == 1 else usual_voice(language)
    if _piper_voice(asked) and (own in named or not any(voices.values())):
        tokenizer.speaks = own if own in named else named[0]
    elif None in languages:
        raise HfspeechError(
            f"Some rows are in {named[0]!r}, and others name no language for espeak to read them in. Pass --language."
        )
    elif readable := [language for language in named if voices[language] not in ("", "cmn")]:
        tokenizer.speaks = own if own in readable else readable[0]
        tokenizer.lang = voices[tokenizer.speaks]
    elif "zh" in named:
        raise HfspeechError(_MANDARIN)
    else:
        raise HfspeechError(
            f"espeak has no voice for the language {named[0]!r}. Name the closest one with --voice, or use --unit char."
        )


def to_learn(unit: str, asked: Asked) -> ToLearn:
    if unit == "phone":
        return ToLearn(unit, {name: asked[name] for name in ("vocab", "tones", "tones_vocab")})
    pieces = {"vocab_size": asked["vocab_size"], "model_type": asked["spm_type"]} if unit == "spm" else {}
    return ToLearn(unit, {"blank_token": asked["blank_token"], **pieces})


def vocabulary_files(asked: Asked) -> list[str]:
    return list(filter(None, [asked["vocab"], asked["spm_model"], asked["tones_vocab"], _piper_voice(asked)]))


def _piper_voice(asked: Asked) -> str | None:
    """Its file names both the table and the language."""
    return asked["voice"] if str(asked["voice"]).endswith(".json") else None


def _loaded(asked: Asked, family: Family | None) -> Tokenizer:
    if asked["vocab"] or asked["spm_model"]:
        raise HfspeechError("--tokenizer brings its own vocabulary. Leave out --vocab and --spm-model.")
    tokenizer = load_tokenizer(
        asked["tokenizer"], next(iter(asked["language"]), None), family.checkpoint if family else None
    )
    if "unit" in asked.chosen and asked["unit"] != unit_of(tokenizer):
        raise HfspeechError(
            f"--tokenizer is a {type(tokenizer).__name__}, not --unit {asked['unit']}. Leave --unit out."
        )
    if getattr(tokenizer, "target_lang", None) and len(asked["language"]) > 1:
        raise HfspeechError("This model has a vocabulary for each language. Pass one --language, or --unit char.")
    return tokenizer


def _named_unit(asked: Asked) -> str | None:
    unit = asked.chosen.get("unit")
    for name, needed in UNIT_OF.items():
        if asked.chosen.get(name):
            if unit not in (None, needed):
                raise HfspeechError(f"{flag(name)} is for --unit {needed}, not {unit}. Leave one out.")
            unit = needed
    if unit is None and asked["alignments"]:
        return "phone"
    return unit or asked["unit"] or ("char" if asked["vocab"] else None)


def _made(unit: str | None, asked: Asked) -> Tokenizer | None:
    """One that needs no learning. It is tried at once, so that a missing voice or extra shows."""
    vocab = asked["vocab"]
    if unit == "espeak":
        voice = None if _piper_voice(asked) else asked["voice"]
        options = {"lang": voice, "cleaner": asked["cleaner"], "add_sos": True, "add_eos": True}
        if str(voice).lower().startswith("cmn") and "latn" not in str(voice).lower():
            raise HfspeechError(_MANDARIN)
        tokenizer = tokenizer_class(unit)(_piper_voice(asked) or vocab, **options)
        tokenizer.tokenize("")
        return tokenizer
    if unit == "phone" and asked["g2p"]:
        tokenizer = tokenizer_class(unit)(vocab, asked["tones_vocab"], g2p=asked["g2p"])
        tokenizer.tokenize("一")
        return tokenizer
    if unit in ("char", "word", "spm") and vocab:
        vocabulary.refuse_renumbering(vocab, asked["blank_token"] or vocabulary.BLANK)
    if unit == "spm" and (vocab or asked["spm_model"]):
        return tokenizer_class(unit)(vocab, asked["spm_model"], blank_token=asked["blank_token"])
    if unit in ("char", "word") and vocab:
        return tokenizer_class(unit)(vocab, blank_token=asked["blank_token"])
    return None
