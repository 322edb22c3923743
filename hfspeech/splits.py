"""What a split's name says about its use."""

import re
from collections.abc import Iterable

_HELD_OUT = re.compile(r"test|dev|eval|valid|val(?![a-z])", re.IGNORECASE)


def training_splits(names: Iterable[str]) -> list[str]:
    """The splits that vocabularies and statistics are learned from: those named train*, or else the first."""
    names = list(names)
    return [name for name in names if name.lower().startswith("train")] or names[:1]


def is_held_out(split: str) -> bool:
    """Whether a split is for scoring. It is then never filtered, split or perturbed, even as the only split."""
    return _HELD_OUT.match(split) is not None
