"""What a split is for: training, scoring, or neither."""

import re
from collections.abc import Collection, Iterable, Mapping
from enum import Enum
from typing import Any

HELD_OUT_WORD = (
    r"(?:dev(?:el(?:opment)?)?|val(?:id(?:ation)?)?|test(?:ing|[a-e])?|eval(?:uation)?|h[eo]ld[-_]?out)"
    r"(?:sets?|data|test|clean|other)?(?![a-z])"
)
# Common Voice's, MLS's and the like: they overlap the test set or the training set, or are unchecked.
NOT_FOR_TRAINING = re.compile(r"(?:in|un)?validated|other|unlabell?ed|unassigned|\d+_hours?")
_HELD_OUT = re.compile(rf"(?<![a-z]){HELD_OUT_WORD}")


class Role(Enum):
    TRAINING = "training"
    HELD_OUT = "held_out"  # for scoring: its audio is kept out of training
    NEITHER = "neither"  # stored as it came, and compared with no other split


def is_held_out(split: str) -> bool:
    """Whether the name alone says so, as `test`, `dev_clean` and `wsj_eval92` do, and `devanagari` does not."""
    return not is_training(split) and _HELD_OUT.search(lowered(split)) is not None


def lowered(name: str) -> str:
    """In lower case, but `devA` becomes `dev_a`, which is still held out."""
    apart = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return apart if _HELD_OUT.search(apart) and not _HELD_OUT.search(name.lower()) else name.lower()


def roles_of(splits: Iterable[str], carved: Collection[str] = ()) -> dict[str, Role]:
    """Splits named train* are for training. Without one, the first is, unless its name speaks against that.

    `carved` names those that `--split` made, which are held out whatever they are called.
    """
    names = list(dict.fromkeys(splits))
    roles = {name: Role.HELD_OUT if name in carved or is_held_out(name) else Role.NEITHER for name in names}
    given = [name for name in names if name not in carved]
    training = [name for name in given if is_training(name)]
    if given and not training and roles[given[0]] is Role.NEITHER:
        training = given[:1] if len(given) == 1 or not NOT_FOR_TRAINING.fullmatch(given[0].lower()) else []
    return roles | dict.fromkeys(training, Role.TRAINING)


def roles_in(figures: Mapping[str, Mapping[str, Any]], carved: Collection[str] = ()) -> dict[str, Role]:
    """Of a summary's splits. Version 0.1.0 did not record them."""
    return roles_of(figures, carved) | {name: Role(split["role"]) for name, split in figures.items() if "role" in split}


def with_role(roles: Mapping[str, Role], role: Role) -> list[str]:
    return [split for split, own in roles.items() if own is role]


def learned_from(roles: Mapping[str, Role]) -> list[str]:
    """The splits that give the vocabulary and the statistics. A corpus with nothing to train on needs those too."""
    return with_role(roles, Role.TRAINING) or list(roles)[:1]


def is_training(split: str) -> bool:
    return split.lower().startswith("train")


def to_score_on(splits: Iterable[str]) -> list[str]:
    """The best first. One of an unknown name may have been carved out, which a loaded dataset does not tell."""
    roles = roles_of(splits)
    unknown = [name for name in with_role(roles, Role.NEITHER) if not NOT_FOR_TRAINING.fullmatch(name.lower())]
    return sorted(with_role(roles, Role.HELD_OUT), key=lambda name: (not name.startswith("test"), name)) + unknown
