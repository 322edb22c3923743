"""What the planner is asked for, and what it finds."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

from hfspeech.manifests.manifest import ReadOptions
from hfspeech.plan.conditions import Condition
from hfspeech.text.normalize import Rule


@dataclass(frozen=True)
class Input:
    """One manifest, folder or dataset, and what applies to it alone."""

    source: Any
    reading: ReadOptions
    split: str = ""  # empty if it is to be told from the input
    name: str | None = None
    language: str | None = None  # of its rows that name none
    where: list[Condition] = field(default_factory=list)
    max_hours: float | None = None


@dataclass(frozen=True)
class RowRecipe:
    """The part of a recipe that says which rows there are."""

    inputs: list[Input]
    appends: bool
    limit: int | None
    keep_columns: list[str]
    other_fields: list[str]  # of the manifest, which a stage reads if they are there; they are not stored
    language: str | None  # of the rows that name none
    uses_language: bool  # whether the rows' languages bear on what is stored
    names_corpus: bool  # whether each row is given its input's name
    text_rules: list[Rule]
    needs_speaker: bool
    exclude: list[str]  # files
    where: list[Condition]
    shares: dict[str, float]  # of the splits to carve out
    must_carve: bool  # the call itself asks for them, and not a recipe that is reused
    split_by: str | None  # None leaves it to the rows
    for_synthesis: bool
    max_per_speaker: int | None
    max_hours: float | None
    speeds: list[float]
    training_flags: list[str]  # those given that act on training rows only
    restores: bool = False  # it appends the corpus's first inputs again, whose carved rows may return to their side

    @property
    def selects(self) -> bool:
        of_an_input = any(entry.where or entry.max_hours for entry in self.inputs)
        return bool(self.where or self.max_per_speaker or self.max_hours or of_an_input)


@dataclass(frozen=True)
class InputSummary:
    """What the manifests hold, where that bears on a default."""

    stored_width: int | None = None  # set if the rows have stored features and no audio
    has_phones: bool = False  # with their durations
    has_times: bool = False  # some row's phones have durations, or times from a TextGrid


class InputRecord(TypedDict, total=False):
    """What a summary remembers of an input, so that a later run knows it."""

    name: str | None
    prefix: str | None  # what its ids and speakers were put under
    speaker_prefix: str  # what its speakers alone were put under
    numbering: list[int]  # if its speakers are only counted: hashes of its name and of its folder's
    appended: bool
