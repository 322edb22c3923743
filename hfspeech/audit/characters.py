"""Characters that a model would see too seldom to learn."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

from hfspeech.audit.groups import Group
from hfspeech.scan.result import Scan

_CHARACTERS_FOR_RARITY = 1000


def _family(character: str) -> tuple[Any, ...]:
    """A rare letter is no surprise among its kin: z in English, or any one hanzi in Chinese."""
    category = unicodedata.category(character)
    if category[0] not in "LM":
        return (category if category == "Nd" else character,)
    return category, character.isascii(), unicodedata.name(character, "").partition(" ")[0]


def _training_characters(scan: Scan) -> Counter[str]:
    return sum((scan.characters[split] for split in scan.learned_from), Counter())


def unusual_characters(scan: Scan) -> set[str]:
    trained = _training_characters(scan)
    families: Counter[Any] = Counter()
    for character, count in trained.items():
        families[_family(character)] += count
    total = trained.total()
    rare = {character for character in trained if families[_family(character)] <= 3 + total / 100_000}
    unseen = set().union(*scan.characters.values()) - set(trained) if total else set()
    return unseen | (rare - {" "} if total >= _CHARACTERS_FOR_RARITY else set())


def rare_characters(scan: Scan) -> Iterator[Group]:
    unusual, trained = unusual_characters(scan), _training_characters(scan)
    if not unusual:
        return

    def detail(position: int) -> str:
        found = sorted(unusual.intersection(scan.table["characters"][position].as_py()))
        told = [f"{trained[character]} of {character!r} (U+{ord(character):04X})" for character in found[:5]]
        return f"training has {', '.join(told)}"

    pattern = "[" + "".join(f"\\x{{{ord(character):x}}}" for character in unusual) + "]"
    yield Group("rare_character", np.flatnonzero(pc.match_substring_regex(scan.table["characters"], pattern)), detail)
