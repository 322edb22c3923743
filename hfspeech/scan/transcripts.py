"""Whether the transcripts suit a synthesis tokenizer, before any audio is decoded."""

from collections import Counter
from collections.abc import Iterator

import regex

from hfspeech.errors import HfspeechError, warn
from hfspeech.plan.planner import Plan
from hfspeech.recipe.resolver import Recipe
from hfspeech.text.classes import ToLearn
from hfspeech.text.espeak import EspeakTokenizer
from hfspeech.text.espeak_faults import warn_of_misreadings

# Phones are few and short, where words are many or long. Marks of tone, stress and length do not count as letters.
_MOST_PHONES, _MOST_LETTERS = 500, 2.5
_LETTER = regex.compile(r"[\p{Ll}\p{Lu}\p{Lo}]")
_SYLLABIC_SCRIPT = regex.compile(r"[\p{Han}\p{Hangul}]")


def vet_transcripts(recipe: Recipe, plan: Plan) -> None:
    tokenizer = recipe.tokenizer
    if isinstance(tokenizer, EspeakTokenizer):
        warn_of_misreadings(tokenizer, _all_texts(plan))
    if recipe.settings["unit"] != "phone" or recipe.aligned or getattr(tokenizer, "g2p", None):
        return
    has_list = not isinstance(tokenizer, ToLearn) or tokenizer.options["vocab"]  # which rejects what is no phone
    if "phones" in plan.schema.names:
        source = "the manifest's `phones`"
    elif has_list or _are_phones(Counter(token for text in _all_texts(plan) for token in text.split())):
        source = "the transcripts"
    else:
        raise HfspeechError(
            "--unit phone found no TextGrid with phones beside the audio, and the transcripts look like words. Pass "
            "--alignments DIR; or read the text with --unit espeak or --g2p pinyin; or, if the transcripts are "
            "phones, list those in --vocab."
        )
    warn(f"The phones are {source}. No TextGrid gives their times, so there are no duration_labels.")


def _all_texts(plan: Plan) -> Iterator[str]:
    return (text for table in plan.rows() for text in table["text"].to_pylist())


def _are_phones(tokens: Counter[str]) -> bool:
    if not 0 < len(tokens) <= _MOST_PHONES or any(map(_SYLLABIC_SCRIPT.search, tokens)):
        return False
    letters = sum(len(_LETTER.findall(token)) * count for token, count in tokens.items())
    return letters <= _MOST_LETTERS * tokens.total()
