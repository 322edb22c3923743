"""A script's `Ann: ...`. The text says what may be a speaker's label, and the speech whether it is read aloud."""

import itertools
import re
from collections import defaultdict
from dataclasses import replace

from hfspeech.errors import warn
from hfspeech.manifests.timed.turns import SURE_LABEL, script_turns
from hfspeech.segmenting.aligner import SpelledText, place, spell
from hfspeech.segmenting.emissions import Alphabet, Emissions
from hfspeech.segmenting.pieces import Word, split_words

_OPENING_WORDS = 3  # of a turn; if one is found, the turn is in this recording


def script_words(text: str) -> list[Word]:
    """Each label is a sentence of its own, so that the aligner can pass over it."""
    turns = script_turns(text)
    if not any(turn.name for turn in turns):
        return split_words(text)
    words = []
    for name, label, said in turns:
        own = split_words(said)
        if name:
            own = [replace(word, speaker=name, starts_turn=not index) for index, word in enumerate(own)]
            own.insert(
                0,
                Word(
                    re.sub(r"\s+", " ", label), False, ends_sentence=True, speaker=name, starts_turn=True, is_label=True
                ),
            )
        words += own
    return words


def without_labels(spelled: SpelledText, emissions: Emissions, alphabet: Alphabet, seconds: float) -> SpelledText:
    """A label that is read aloud, as a heading or in a play with one reader, stays as text and names nobody."""
    if len({word.is_label for word in spelled.words}) < 2:
        return spelled
    aloud = _read_aloud(spelled, emissions, seconds)
    unspoken = [word.speaker for word in spelled.words if word.is_label and word.speaker not in aloud]
    are_names = len(set(unspoken)) < len(unspoken)  # where nobody has a second turn, they are headings
    words, taken_out = list[Word](), 0
    for word in spelled.words:
        if word.is_label and word.speaker not in aloud:
            taken_out += len(word.text)
            continue
        if word.is_label:
            *own, last = split_words(word.text)
            own.append(replace(last, text=last.text if word.text[-1] == " " else last.text[:-1], ends_sentence=False))
        else:
            speaker = word.speaker if are_names and word.speaker not in aloud else None
            own = [replace(word, speaker=speaker, starts_turn=bool(words) and words[-1].speaker != speaker)]
        words += [replace(own[0], label_length=taken_out), *own[1:]]
        taken_out = 0
    if any(word.label_length for word in words):
        warn("Taking labels that nobody reads aloud, as in `Ann: Hello.`, out of the text.")
    return spell(words, alphabet)


def _read_aloud(spelled: SpelledText, emissions: Emissions, seconds: float) -> set[str | None]:
    """The names that are heard in most of their turns. Names are often misheard, so if most are heard, all count."""
    places = place(spelled, emissions, seconds)
    heard: dict[str | None, list[bool]] = defaultdict(list)
    for index, word in enumerate(spelled.words):
        if word.is_label and not SURE_LABEL.match(word.text) and any(places[index + 1 : index + 1 + _OPENING_WORDS]):
            heard[word.speaker].append(bool(places[index]) and not word.is_wildcard)
    overall = list(itertools.chain(*heard.values()))
    return {name for name, own in heard.items() if 2 * sum(own) > len(own) or 2 * sum(overall) > len(overall)}
