"""Learning or extending a tokenizer, and vetting the transcripts for it, before any audio is decoded."""

import contextlib
from collections import Counter
from collections.abc import Iterator

import regex

from hfspeech import tables
from hfspeech.errors import HfspeechError, warn
from hfspeech.models.catalogue import load_tokenizer
from hfspeech.plan.planner import Plan
from hfspeech.progress import tell
from hfspeech.recipe.resolver import Recipe
from hfspeech.stages.batch import Batch
from hfspeech.stages.labelling import Label, phones_and_tones
from hfspeech.stored.corpus import StoredCorpus
from hfspeech.text.encoding import Tokenizer
from hfspeech.text.phones import PhoneTokenizer
from hfspeech.text.tokenizer_classes import STOCK_CHARACTERS, ToLearn, learn_ctc_tokenizer, tokenizer_class
from hfspeech.text.units import CharTokenizer, WordTokenizer

# Phones are few and short, where words are many or long. Marks of tone, stress and length do not count as letters.
_MOST_PHONES, _MOST_LETTERS = 500, 2.5
_LETTER = regex.compile(r"[\p{Ll}\p{Lu}\p{Lo}]")
_SYLLABIC_SCRIPT = regex.compile(r"[\p{Han}\p{Hangul}]")
_MOST_UNUSED = 0.25  # of an old vocabulary's characters; with more, the text is of another kind


def tokenizer_for(recipe: Recipe, plan: Plan) -> Tokenizer | None:
    """The given one, perhaps extended, or one that is learned."""
    if recipe.extends_vocabulary:
        return _extended(recipe.tokenizer, plan)
    if not isinstance(recipe.tokenizer, ToLearn):
        return recipe.tokenizer
    learned = _learned(recipe.tokenizer, plan)
    old = _replaced_tokenizer(recipe.replaces)
    return _with_old_ids(learned, old, recipe, plan) if type(old) is type(learned) else learned


def _replaced_tokenizer(previous: StoredCorpus) -> Tokenizer | None:
    """No model is trained on a trial, and a corpus that has lost files can still be replaced."""
    if "tokenizer_config.json" in previous.summary["files"] and not previous.summary.get("sample"):
        with contextlib.suppress(HfspeechError):
            return load_tokenizer(str(previous.folder), None)
    return None


def _with_old_ids(learned: Tokenizer, old: Tokenizer, recipe: Recipe, plan: Plan) -> Tokenizer:
    """So that a model which was trained on the corpus still fits it. Where that cannot be, say so."""
    ids, old_ids = learned.get_vocab(), old.get_vocab()
    if not (moved := sum(ids.get(token) != number for token, number in old_ids.items())):
        return learned
    unused = len(old_ids.keys() - ids.keys())
    is_stock = isinstance(recipe.tokenizer, ToLearn) and recipe.tokenizer.unit == STOCK_CHARACTERS
    # A word that was corrected away may be private, so it must not stay behind as a character can.
    is_alike = unused <= _MOST_UNUSED * len(old_ids) if is_stock or type(old) is CharTokenizer else not unused
    is_alike &= old.special_tokens_map == learned.special_tokens_map
    is_alike &= recipe.replaces.text_rules == recipe.rows.text_rules
    if recipe.keeps_ids and is_alike and (is_stock or (is_extendable(old) and type(old) is not PhoneTokenizer)):
        tell("The tokens keep their ids. To learn the vocabulary anew, build the manifests into a new folder.")
        if not is_stock:
            return _extended(old, plan)
        extended = learn_ctc_tokenizer(_texts(plan), _in_order(old))
        _warn_of_growth(old, extended)
        return extended
    warn(
        f"The vocabulary is learned anew, and {moved:,} of its {len(old_ids):,} ids change, so a model that was "
        "trained on the corpus no longer fits it. To keep them, pass --tokenizer with a folder that has the old "
        "tokenizer; what that lacks is then unknown."
    )
    return learned


def _in_order(tokenizer: Tokenizer) -> list[str]:
    return list(tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))))


def _learned(wanted: ToLearn, plan: Plan) -> Tokenizer:
    if wanted.unit == "phone":
        return _learn_phones(plan, **wanted.options)
    if wanted.unit == STOCK_CHARACTERS:
        return learn_ctc_tokenizer(_texts(plan))
    if not any(map(str.strip, _texts(plan))):
        return CharTokenizer(["<unk>"])  # every row will be rejected, and the scan will say why
    return tokenizer_class(wanted.unit).train(_texts(plan), **wanted.options)


def _texts(plan: Plan) -> Iterator[str]:
    return (text for table in plan.training_rows() for text in table["text"].to_pylist())


def _learn_phones(plan: Plan, vocab: str | None, tones: bool, tones_vocab: str | None) -> PhoneTokenizer:
    with_tones = tones or bool(tones_vocab) or "tones" in plan.schema.names
    all_phones, all_tones = training_phones(plan, with_tones)
    all_tones |= set("012345")  # Parakeet's models have all six
    return PhoneTokenizer(vocab or sorted(all_phones), (tones_vocab or sorted(all_tones)) if with_tones else None)


def training_phones(plan: Plan, with_tones: bool) -> tuple[set[str], set[str]]:
    """The phones and the tones that the training rows use."""
    all_phones: set[str] = set()
    all_tones: set[str] = set()
    for table in plan.training_rows():
        rows = zip(phones_and_tones(table, with_tones), tables.values(table, "marks_long_pauses"), strict=True)
        for (phones, row_tones), marks_long_pauses in rows:
            all_phones.update(filter(None, phones))
            all_tones.update(filter(None, row_tones))
            if marks_long_pauses and "sp" in phones:  # which pauses are long is known only once there are frames
                all_phones.add("spl")
    return all_phones, all_tones


def is_extendable(tokenizer: Tokenizer) -> bool:
    return type(tokenizer) in (CharTokenizer, WordTokenizer, PhoneTokenizer) and len(tokenizer) == tokenizer.vocab_size


def _extended(tokenizer: Tokenizer, plan: Plan) -> Tokenizer:
    """A tokenizer that gives every old token its old id."""
    kind = type(tokenizer)
    if not is_extendable(tokenizer):
        raise HfspeechError(
            "--extend-vocab needs a plain list of characters, words or phones, and this corpus has "
            f"{'no tokenizer' if tokenizer is None else f'a {kind.__name__}'}. Leave it out."
        )
    if kind is PhoneTokenizer:
        extended = _with_new_phones(tokenizer, plan)
    else:
        unknown = {token for table in plan.training_rows() for token in Label(tokenizer)(Batch(table)).tokens.unknown}
        writable = sorted(token for token in unknown if not set(token) & set("\t\r\n"))
        special = {"blank_token": tokenizer.pad_token, "eos_token": tokenizer.eos_token, "maskctc": tokenizer.maskctc}
        extended = kind([*tokenizer.vocab_list, *writable], **special)
    _warn_of_growth(tokenizer, extended)
    return extended


def _warn_of_growth(tokenizer: Tokenizer, extended: Tokenizer) -> None:
    if new := _in_order(extended)[len(tokenizer) :]:
        warn(
            f"The vocabulary grows from {len(tokenizer):,} to {len(extended):,} entries, by {new[:10]}"
            f"{' and more' if new[10:] else ''}. Old ids stay. To go on training a model, give its output layer "
            f"{len(extended)} rows and copy the old ones into the first {len(tokenizer)}; for embeddings, call "
            f"model.resize_token_embeddings({len(extended)})."
        )


def _with_new_phones(tokenizer: PhoneTokenizer, plan: Plan) -> PhoneTokenizer:
    all_phones, all_tones = training_phones(plan, tokenizer.tone_list is not None)
    tone_list = tokenizer.tone_list and [*tokenizer.tone_list, *sorted(all_tones)]
    return PhoneTokenizer([*tokenizer.vocab_list, *sorted(all_phones)], tone_list)  # which skips repeats


def vet_transcripts(recipe: Recipe, plan: Plan) -> None:
    tokenizer = recipe.tokenizer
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
