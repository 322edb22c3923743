"""What the planner is asked for, and what it finds."""

from dataclasses import dataclass

from hfspeech.manifests.manifest import ReadOptions
from hfspeech.text.normalize import Rule


@dataclass(frozen=True)
class RowRecipe:
    """The part of a recipe that says which rows there are."""

    reading: ReadOptions
    keep_columns: list[str]
    other_fields: list[str]  # of the manifest, which a stage reads if they are there; they are not stored
    language: str | None  # of the rows that name none
    uses_language: bool  # whether the rows' languages bear on what is stored
    text_rules: list[Rule]
    needs_speaker: bool
    exclude: str | None
    shares: dict[str, float]  # of the splits to carve out
    split_by: str
    speeds: list[float]
    training_flags: list[str]  # those given that act on training rows only


@dataclass(frozen=True)
class Holdings:
    """What the manifests hold, where that bears on a default."""

    stored_width: int | None = None  # set if the rows have stored features and no audio
    has_phones: bool = False  # with their durations
