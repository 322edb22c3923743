"""Resolving the options that say which rows there are."""

from typing import Any

from hfspeech.errors import HfspeechError
from hfspeech.languages import language_code
from hfspeech.manifests.discover import name_inputs
from hfspeech.manifests.manifest import ReadOptions
from hfspeech.manifests.reading import read_options
from hfspeech.manifests.split_names import split_name
from hfspeech.options import OPTIONS, ROWS, Values, flag
from hfspeech.plan.conditions import parse_condition
from hfspeech.plan.phones import LISTED_FIELDS
from hfspeech.plan.rows import Input, RowRecipe
from hfspeech.recipe.choices import Choices


def resolve_rows(
    choices: Choices, manifests: Any, model_fields: list[str], *, uses_language: bool, for_synthesis: bool
) -> RowRecipe:
    if not choices["split"]:
        choices.have_no_effect("split_by", "without --split")
    for_training = [name for name, option in OPTIONS.items() if option.group == ROWS and choices[name]]
    lists = [] if choices["exclude"] == "" else [choices.remembered.get("exclude"), choices["exclude"]]
    phone_fields = LISTED_FIELDS if choices["unit"] == "phone" and not choices["g2p"] else ()
    return RowRecipe(
        inputs=_inputs(choices, manifests),
        appends=choices["append"],
        limit=choices["limit"],
        keep_columns=choices["keep_columns"],
        other_fields=["transcribed_by", *model_fields, *phone_fields],
        language=language_code(choices["language"][0]) if len(choices["language"]) == 1 else None,
        uses_language=uses_language,
        names_corpus=bool(choices["inputs"]),
        text_rules=choices["normalize"],
        needs_speaker=choices["cmvn"] == "speaker",
        exclude=list(dict.fromkeys(filter(None, lists))),
        where=list(map(parse_condition, choices["where"])),
        shares={split_name(name): share for name, share in choices["split"].items()},
        must_carve="split" in choices.flags,
        split_by=choices["split_by"],
        for_synthesis=for_synthesis,
        max_per_speaker=choices["max_per_speaker"],
        max_hours=choices["max_hours"],
        speeds=choices["speed_perturb"],
        training_flags=[flag(name) for name in for_training if name not in ("split_by", "where", "exclude")],
    )


def _inputs(choices: Choices, manifests: Any) -> list[Input]:
    if manifests is not None:
        named = name_inputs(manifests, _reading(choices.values))
        return [Input(source, options, split) for split, source, options in named]
    if not choices["inputs"] and not (choices["append"] and "exclude" in choices.flags):
        raise HfspeechError("No manifest was given. Pass at least one file or folder, or a recipe with `inputs`.")
    return [_input(entry, number, choices) for number, entry in enumerate(choices["inputs"], 1)]


def _input(entry: Values, number: int, choices: Choices) -> Input:
    if "path" not in entry:
        raise HfspeechError(f"Input {number} of the recipe has no `path`. A saved recipe leaves them out: add it.")
    language = language_code(entry.get("language"))
    if "language" in entry and language is None:
        raise HfspeechError(f"Input {number}'s language {entry['language']!r} is not a code such as en or pt-BR.")
    own = {"columns": choices["columns"] | entry.get("columns", {})}
    return Input(
        source=entry["path"],
        reading=_reading(choices.values | entry | own),
        split=entry.get("split", ""),
        name=entry.get("name"),
        language=language,
        where=list(map(parse_condition, entry.get("where", ()))),
        max_hours=entry.get("max_hours"),
    )


def _reading(values: Values) -> ReadOptions:
    return read_options(
        values["format"],
        values["audio_root"],
        values["columns"],
        values["alignments"],
        aligned=values["unit"] == "phone",
        needs_text=values["unit"] != "none",
    )
