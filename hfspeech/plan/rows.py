"""What the planner is asked for, and what it finds."""

from dataclasses import dataclass, field
from typing import Any

from hfspeech.manifests.manifest import ReadOptions
from hfspeech.plan.conditions import Condition
from hfspeech.stored.corpus import StoredCorpus
from hfspeech.stored.sides import Sides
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
    exclude: list[str]  # files
    keeps_exclusions: bool  # those that appends have added to the list of `previous`
    where: list[Condition]
    shares: dict[str, float]  # of the splits to carve out
    must_carve: bool  # the call itself asks for them, and not a recipe that is reused
    split_by: str | None  # None leaves it to the rows
    for_synthesis: bool
    max_per_speaker: int | None
    max_hours: float | None
    speeds: list[float]
    training_flags: list[str]  # those given that act on training rows only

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
