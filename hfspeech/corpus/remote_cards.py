"""Whether a card on the Hub can be replaced without losing what a person wrote there."""

import contextlib
import re
from pathlib import Path

import xxhash

from hfspeech.corpus import card, card_edits
from hfspeech.corpus.remote import Repo
from hfspeech.stored import upgrades
from hfspeech.stored.corpus import RECIPE, SUMMARY, StoredCorpus, Summary

_SEAL = re.compile(r"\n<!-- hfspeech card ([0-9a-f]{16}) -->\n?")
_PUSHED = ".hfspeech-cards"  # in a corpus whose card was edited: the hash of each version that was pushed from it


def _hash(text: str) -> str:
    return xxhash.xxh64_hexdigest(_SEAL.sub("", text).encode())


def sealed(text: str) -> str:
    """A card with its own hash in a comment, so that a later push can tell whether it was edited on the Hub."""
    unsealed = _SEAL.sub("", text)
    return f"{unsealed}\n<!-- hfspeech card {_hash(text)} -->\n"


def remember(folder: Path, text: str, summary: Summary) -> None:
    """Note that this folder is pushing an edited card, so that it may later reword what it wrote itself."""
    if card_edits.edits(_plain(text), summary["card"]) and _hash(text) not in _remembered(folder):
        with (
            contextlib.suppress(OSError),
            (folder / _PUSHED).open("a", encoding="ascii") as file,
        ):  # it may be read-only
            file.write(f"{_hash(text)}\n")


def _remembered(folder: Path) -> list[str]:
    return (folder / _PUSHED).read_text("ascii", "replace").split() if (folder / _PUSHED).is_file() else []


def _plain(text: str) -> str:
    return upgrades.without_conditions(_SEAL.sub("", card.as_local(text)))


def lost_edits(dataset: Repo, summary: Summary | None, text: str, folder: Path) -> list[str]:
    """The lines in which the card `text` would undo a person's edits of the repo's, whose summary is given.

    A copy that was downloaded with that very card, or that pushed it, may change it freely.
    """
    if dataset.card is None or _hash(dataset.card) in (_hash(text), *_SEAL.findall(text), *_remembered(folder)):
        return []
    theirs, ours = _plain(dataset.card), _plain(text)
    if summary is None:
        return card_edits.missing_edits(theirs, {"header": {}, "lines": ""}, ours)
    if "card" not in summary and RECIPE in dataset.files:
        dataset.download(RECIPE)
    base = card.generated(theirs, StoredCorpus(dataset.download(SUMMARY).parent, summary))
    if card_edits.edits(theirs, base):
        return card_edits.missing_edits(theirs, base, ours)
    return card_edits.restored_lines(theirs, base, ours)


def model_card(model: Repo, text: str) -> str | None:
    """What the model repo's card is to be: `text`, unless a person has written there."""
    if model.card is None:
        return None if model.weights() else sealed(text)
    # The first release did not seal its cards.
    is_ours = model.card == sealed(model.card) if _SEAL.search(model.card) else card.MARK in model.card
    return sealed(text) if is_ours else upgrades.without_conditions(model.card)
