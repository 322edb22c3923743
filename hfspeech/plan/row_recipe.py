"""What the planner is asked for, with the conditions of `--where`, and what it finds."""

import contextlib
import operator
import re
from dataclasses import dataclass, field
from typing import Any

from hfspeech import tables
from hfspeech.errors import HfspeechError
from hfspeech.manifests import fields
from hfspeech.manifests.manifest import ReadOptions
from hfspeech.stored.corpus import CORRECTIONS, StoredCorpus
from hfspeech.stored.sides import Sides
from hfspeech.text.normalize import Rule

_CONDITION = re.compile(r"\s*([^<>=!]+?)\s*(<=|>=|!=|==|=|<|>|\sin(?=[\s\[(]))\s*([^<>=!\s].*?)\s*", re.DOTALL | re.I)
_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|[^,]+)\s*(?:,|\Z)""")
_OPERATOR_SIGN = re.compile(r"[<>=]")  # in a value, a sign of a second condition
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Condition:
    text: str  # as the user wrote it
    field: str
    operator: str  # `in` for `=` too
    values: tuple[tuple[str, float | None], ...]  # each as text, and as a number if it is an unquoted one

    def holds(self, cell: Any) -> bool:
        """An empty cell meets only `!=`."""
        if cell is None:
            return self.operator == "!="
        text, number = str(tables.as_text(cell)).strip(), _number(cell)
        if self.operator in _ORDER:
            wanted, wanted_number = self.values[0]
            if wanted_number is None:
                return bool(text) and _ORDER[self.operator](text, wanted)
            return number is not None and _ORDER[self.operator](number, wanted_number)
        is_listed = any(
            text.lower() == wanted.lower() if wanted.lower() in ("true", "false") else text == wanted
            for wanted, _ in self.values
        ) or (number is not None and number in (wanted for _, wanted in self.values))
        return is_listed == (self.operator == "in")


def parse_condition(text: str) -> Condition:
    match = _CONDITION.fullmatch(text) if len(text) < 100_000 else None
    if match is None or (match[3][0] not in "'\"" and _OPERATOR_SIGN.search(match[3])):
        raise HfspeechError(
            f"Cannot read --where {text!r:.200}. Write one FIELD OP VALUE in quotes, such as 'up_votes >= 2' or "
            "'accent in us,uk'. OP is one of = != < <= > >= in. For several conditions, repeat the flag."
        )
    name, sign, value = match[1], match[2].strip().lower(), match[3]
    items = _ITEM.findall(value.strip("[]()")) if sign == "in" else [value]
    return Condition(text, name, "in" if sign in ("=", "==") else sign, tuple(map(_value, items)))


def _value(item: str) -> tuple[str, float | None]:
    item = item.strip()
    if len(item) > 1 and item[0] == item[-1] and item[0] in "'\"":
        return item[1:-1], None
    return item, _number(item)


def _number(value: Any) -> float | None:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return fields.number(value)
    return None


@dataclass(frozen=True)
class Input:
    """One manifest, folder or dataset, and what applies to it alone."""

    source: Any
    reading: ReadOptions
    split: str = ""  # empty if it is to be told from the input
    name: str | None = None
    language: str | None = None  # of its rows that name none
    channel: int | None = None  # likewise
    where: list[Condition] = field(default_factory=list)
    max_hours: float | None = None


@dataclass(frozen=True)
class RowRecipe:
    """The part of a recipe that says which rows there are."""

    inputs: list[Input]
    corpus: StoredCorpus  # that the rows are added to; for a fresh one, it is empty
    previous: StoredCorpus  # the one in the output folder, whether it is added to or replaced
    sides: Sides | None  # that rows have had
    restores: bool  # it appends the corpus's first inputs again, whose carved rows may return to their side
    limit: int | None
    keep_columns: list[str]
    other_fields: list[str]  # of the manifest, which a stage reads if they are there; they are not stored
    language: str | None  # of the rows that name none
    names_corpus: bool  # whether each row is given its input's name
    text_rules: list[Rule]
    needs_speaker: bool
    corrections: str | None  # a file; those that `corpus` has saved hold too
    exclude: list[str]  # files
    keeps_exclusions: bool  # those that appends have added to the list of `previous`
    where: list[Condition]
    shares: dict[str, float]  # of the splits to carve out
    must_carve: bool  # the call itself asks for them, and not a recipe that is reused
    split_by: str | None  # None leaves it to the rows
    for_synthesis: bool
    keeps_rate: bool  # the sampling rate is left to the audio
    max_per_speaker: int | None
    max_hours: float | None
    speeds: list[float]
    training_flags: list[str]  # those given that act on training rows only

    @property
    def appends(self) -> bool:
        """Whether the rows come after those that the corpus learned from."""
        return bool(self.corpus) and not self.restores

    @property
    def corrects(self) -> bool:
        return bool(self.corrections or (self.corpus and (self.corpus.folder / CORRECTIONS).exists()))

    @property
    def selects(self) -> bool:
        of_an_input = any(entry.where or entry.max_hours for entry in self.inputs)
        return bool(self.where or self.max_per_speaker or self.max_hours or of_an_input)


@dataclass
class InputSummary:
    """What the inputs turned out to hold, where that bears on the recipe."""

    stored_width: int | None = None  # set if the rows have stored features and no audio
    has_phones: bool = False  # with their durations
    has_times: bool = False  # some row's phones have durations, or times from a TextGrid
    languages: set[str | None] = field(default_factory=set)  # of the rows that are kept
    locales: set[str] = field(default_factory=set)  # as the inputs spell them, such as pt-BR
    sampling_rate: int | None = None  # of most rows; set only if the recipe leaves it to them
