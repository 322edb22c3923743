"""What the planner is asked for, and what it finds."""

from dataclasses import dataclass, field
from typing import Any, TypedDict

import pyarrow as pa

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
    limit: int | None
    keep_columns: list[str]
    other_fields: list[str]  # of the manifest, which a stage reads if they are there; they are not stored
    language: str | None  # of the rows that name none
    uses_language: bool  # whether the rows' languages bear on what is stored
    names_corpus: bool  # whether each row is given its input's name
    text_rules: list[Rule]
    needs_speaker: bool
    exclude: str | None
    not_excluded: frozenset[str]  # the kinds of finding in that file that cost no row
    where: list[Condition]
    shares: dict[str, float]  # of the splits to carve out
    split_by: str
    max_per_speaker: int | None
    max_hours: float | None
    speeds: list[float]
    training_flags: list[str]  # those given that act on training rows only

    @property
    def selects(self) -> bool:
        of_an_input = any(entry.where or entry.max_hours for entry in self.inputs)
        return bool(self.where or self.max_per_speaker or self.max_hours or of_an_input)


@dataclass(frozen=True)
class Holdings:
    """What the manifests hold, where that bears on a default."""

    stored_width: int | None = None  # set if the rows have stored features and no audio
    has_phones: bool = False  # with their durations
    has_times: bool = False  # some row's phones have durations, or times from a TextGrid


class InputRecord(TypedDict):
    """What a summary remembers of an input, so that a later run knows it."""

    name: str | None
    prefix: str | None  # what its ids and speakers were put under
    hash: str


@dataclass(frozen=True)
class Existing:
    """The corpus that rows are appended to."""

    next_shard: dict[str, int]  # for each of its splits
    rows: pa.Table  # each one's `id`, `text` and `duration`
    kept: pa.Schema  # the user's own columns
    has_language: bool  # these two: whether it has our column of that
    names_corpus: bool
    inputs: list[InputRecord]
    knows_its_inputs: bool  # whether those are all of them
    repeated_ids: list[str]  # of the rows that it rejected as `duplicate_id`
