"""From options to a complete recipe. Only this package knows how options bear on one another."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hfspeech.added.base import AddedColumn
from hfspeech.added.registry import added_stages
from hfspeech.errors import HfspeechError
from hfspeech.features.cmvn import Cmvn
from hfspeech.features.cmvn_files import load_cmvn
from hfspeech.features.front_end import FrontEnd, make_front_end
from hfspeech.files import PathLike
from hfspeech.languages import language_code
from hfspeech.manifests.reading import read_options
from hfspeech.plan.rows import Holdings, RowRecipe
from hfspeech.recipe.choices import Choices, Values, parse_options
from hfspeech.recipe.files import read_recipe, saved_options
from hfspeech.recipe.options import OPTIONS, ROWS, flag
from hfspeech.recipe.text import ToLearn, resolve_tokenizer
from hfspeech.recipe.values import CMVN_MODES
from hfspeech.stages.batch import Stage
from hfspeech.stages.lengths import Bounds, CtcFeasible
from hfspeech.text.encoding import Tokenizer


@dataclass(frozen=True)
class Recipe:
    rows: RowRecipe
    front_end: FrontEnd
    keep_audio: bool
    added: list[AddedColumn]
    tokenizer: Tokenizer | ToLearn | None  # None for audio without transcripts
    stores_language: bool
    aligned: bool  # rows need their phones' durations
    filters: list[Stage]  # for training rows
    drop: list[str]
    cmvn: str | Cmvn  # a mode, or given statistics
    dtype: str
    saved: Values  # the options that repeat it, for recipe.yaml and the cards
    files: list[Path]  # those that the result depends on, besides manifests and audio
    warnings: list[str]  # of options that have no effect


class Request:
    """The options of one call: a recipe's, overruled by the flags or keywords."""

    def __init__(self, config: PathLike | None, options: Mapping[str, Any]) -> None:
        self._flags = parse_options(options)
        self._recipe, self._remembered = read_recipe(config) if config else ({}, {})
        self._resolved: dict[Holdings, Recipe] = {}

    def resolve(self, holdings: Holdings = Holdings()) -> Recipe:  # noqa: B008 - it is frozen
        """The recipe for manifests that hold this. Without `holdings`, for the usual ones: audio and text."""
        if holdings not in self._resolved:
            self._resolved[holdings] = _resolve(Choices(self._flags, self._recipe, self._remembered), holdings)
        return self._resolved[holdings]


def _resolve(choices: Choices, holdings: Holdings) -> Recipe:
    tokenizer = resolve_tokenizer(choices, holdings.has_phones)
    front_end = _front_end(choices, holdings.stored_width)
    aligned = choices["unit"] == "phone"
    if aligned and (choices["speed_perturb"] or not front_end.has_features):
        raise HfspeechError(
            "Alignments are counted in the frames of unchanged audio. Leave out --speed-perturb and --features none."
        )
    stores_language = bool(choices["columns"].get("language"))
    return Recipe(
        front_end=front_end,
        cmvn=_cmvn(choices, front_end, tokenizer),
        rows=_rows(choices, aligned, uses_language=stores_language),
        keep_audio=choices["keep_audio"],
        added=added_stages(choices["add"], front_end, {}),
        tokenizer=tokenizer,
        stores_language=stores_language,
        aligned=aligned,
        filters=_filters(choices),
        drop=choices["drop"],
        dtype=choices["dtype"],
        saved=saved_options(choices.values),
        files=_files(choices),
        warnings=choices.warnings,
    )


def _front_end(choices: Choices, stored_width: int | None) -> FrontEnd:
    if stored_width is not None:
        choices.imply("features", "stored")
        needs_audio = choices["keep_audio"] or choices["level"] or choices["speed_perturb"]
        if needs_audio or choices["features"] not in ("stored", "parakeet"):
            raise HfspeechError(
                "The manifest has stored features and no audio. Leave out --features, --keep-audio, --level and "
                "--speed-perturb, or give a manifest of the audio."
            )
    bins = stored_width or choices["num_mel_bins"]
    front_end = make_front_end(choices["features"] or "fbank", choices["sampling_rate"], bins, choices["level"])
    if not front_end.has_features:
        choices.have_no_effect("num_mel_bins dtype", "with --features none")
    choices["features"] = front_end.feature_type
    choices["sampling_rate"], choices["num_mel_bins"] = front_end.sampling_rate, front_end.num_mel_bins
    choices["keep_audio"] |= front_end.trains_on_audio
    return front_end


def _cmvn(choices: Choices, front_end: FrontEnd, tokenizer: Tokenizer | ToLearn | None) -> str | Cmvn:
    if "cmvn" not in choices.given and getattr(tokenizer, "cmvn", None) is not None:
        choices.warnings.append(
            "New statistics are computed. For the tokenizer's model to use this corpus, pass --cmvn with its cmvn.json."
        )
    choices["cmvn"] = choices["cmvn"] or front_end.usual_cmvn
    if not front_end.has_features and choices["cmvn"] != "none":
        raise HfspeechError("--features none leaves nothing for --cmvn to normalise. Leave one out.")
    return choices["cmvn"] if choices["cmvn"] in CMVN_MODES else load_cmvn(choices["cmvn"])


def _rows(choices: Choices, aligned: bool, uses_language: bool) -> RowRecipe:
    if not choices["split"]:
        choices.have_no_effect("split_by", "without --split")
    language = language_code(choices["language"][0]) if len(choices["language"]) == 1 else None
    for_training = [name for name, option in OPTIONS.items() if option.group == ROWS and choices[name]]
    return RowRecipe(
        reading=read_options(
            choices["format"], choices["audio_root"], choices["columns"], choices["alignments"], aligned
        ),
        keep_columns=choices["keep_columns"],
        other_fields=["transcribed_by"],
        language=language,
        uses_language=uses_language,
        text_rules=choices["normalize"],
        needs_speaker=choices["cmvn"] == "speaker",
        exclude=choices["exclude"],
        shares=choices["split"],
        split_by=choices["split_by"],
        speeds=choices["speed_perturb"],
        training_flags=[flag(name) for name in for_training if name != "split_by"],
    )


def _filters(choices: Choices) -> list[Stage]:
    bounds = {bound.name: choices[bound.name] for bound in fields(Bounds)}
    if choices["unit"] == "none":
        choices.have_no_effect(" ".join(name for name in bounds if "output" in name), "with --unit none")
        choices.have_no_effect("ctc_subsampling", "with --unit none")
        return [Bounds(bounds["min_input_len"], bounds["max_input_len"])]
    filters: list[Stage] = [Bounds(**bounds)]
    if choices["ctc_subsampling"] is not None:
        filters.append(CtcFeasible(choices["ctc_subsampling"]))
    elif "ctc_infeasible" in choices["drop"]:
        raise HfspeechError("To drop ctc_infeasible rows, pass --ctc-subsampling.")
    return filters


def _files(choices: Choices) -> list[Path]:
    files = [Path(choices[name]) for name in ("vocab", "spm_model", "tones_vocab") if choices[name]]
    if choices["cmvn"] not in CMVN_MODES:
        files.append(Path(choices["cmvn"]))
    if choices["tokenizer"]:
        folder = Path(choices["tokenizer"])
        files += sorted(path for pattern in ("*token*.json", "*.txt", "*.model") for path in folder.glob(pattern))
    return files
