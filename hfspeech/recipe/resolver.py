"""From options to a complete recipe. Only this package knows how options bear on one another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hfspeech import collector
from hfspeech.errors import HfspeechError
from hfspeech.features.cmvn import Cmvn
from hfspeech.features.cmvn_files import load_cmvn
from hfspeech.features.codec_files import local_files
from hfspeech.features.front_end import FrontEnd, make_front_end
from hfspeech.features.mel_settings import MEL_SETTINGS
from hfspeech.files import PathLike
from hfspeech.manifests.fields import canonical
from hfspeech.options import CMVN_MODES, Values, flag, parse_options
from hfspeech.plan.exclusions import FILE as EXCLUDED
from hfspeech.plan.rows import InputSummary, RowRecipe
from hfspeech.recipe.appending import options_to_append, with_own_selections
from hfspeech.recipe.choices import Choices
from hfspeech.recipe.files import read_recipe, saved_options, withheld_from
from hfspeech.recipe.model import ForModel, resolve_model
from hfspeech.recipe.rows import resolve_rows
from hfspeech.recipe.synthesis import resolve_added, resolve_codec, settle_stored_frames
from hfspeech.recipe.text import ToLearn
from hfspeech.stages.added import AddedColumn
from hfspeech.stages.batch import Stage
from hfspeech.stages.lengths import Bounds, CtcFeasible
from hfspeech.text.normalize import for_language

if TYPE_CHECKING:
    from hfspeech.text.encoding import Tokenizer


@dataclass(frozen=True)
class Recipe:
    rows: RowRecipe
    front_end: FrontEnd
    keep_audio: bool
    added: list[AddedColumn]
    tokenizer: Tokenizer | ToLearn | None  # None for audio without transcripts
    model: ForModel
    extends_vocabulary: bool
    stores_language: bool  # if any row has one
    aligned: bool  # rows need their phones' durations
    filters: list[Stage]  # for training rows
    drop: list[str]
    cmvn: str | Cmvn  # a mode, or given statistics
    dtype: str
    saved: Values  # the options that repeat it, for recipe.yaml and the cards
    card_only: list[str]  # the options among them that bear on nothing but the cards
    files: list[Path]  # those that the result depends on, besides manifests and audio
    warnings: list[str]  # of options that have no effect


@dataclass(frozen=True)
class Request:
    """What one call asks for: a recipe's options, overruled by the flags or keywords."""

    manifests: Any  # None leaves them to the recipe's `inputs`
    flags: Values
    recipe: Values
    remembered: Values
    config: Path | None = None
    _resolved: dict[InputSummary, Recipe] = field(default_factory=dict)

    @classmethod
    def of(cls, manifests: Any, config: PathLike | None, options: Mapping[str, Any]) -> Request:
        flags = parse_options(options)
        recipe, remembered = read_recipe(config) if config else ({}, {})
        if manifests is not None:
            flags["inputs"] = []
        return cls(manifests, flags, recipe, remembered, Path(config) if config else None)

    @property
    def appends(self) -> bool:
        return bool((self.recipe | self.flags).get("append"))

    def appending_to(self, corpus: Path) -> Request:
        self.require_withheld(corpus / "recipe.yaml")
        given = self.recipe | self.flags
        manifests, inputs = with_own_selections(corpus, self.manifests, given.get("inputs", []))
        flags = {"append": True} | ({"exclude": given["exclude"]} if given.get("exclude") else {})
        own_list = {"exclude": str(corpus / EXCLUDED)} if (corpus / EXCLUDED).exists() else {}
        return Request(manifests, flags, options_to_append(corpus, given) | {"inputs": inputs}, own_list)

    def require_withheld(self, config: Path | None) -> None:
        """A recipe from the Hub lacks its conditions and its list, without which the rows left out would come back."""
        given = self.recipe | self.flags
        names = {*given, *(name for entry in given.get("inputs", ()) for name in entry)}
        if lacking := [flag(name) for name in (withheld_from(config) if config else ()) if name not in names]:
            empty = " ".join(f"{name} ''" for name in lacking)
            raise HfspeechError(
                f"{config} is from a corpus that was built with {' and '.join(lacking)}, which the Hub is not told. "
                f"Give {'them' if lacking[1:] else 'it'} again, or pass {empty} to do without."
            )

    def resolve(self, holdings: InputSummary = InputSummary()) -> Recipe:  # noqa: B008 - it is frozen
        """The recipe for manifests that hold this. Without `holdings`, for the usual ones: audio and text."""
        if holdings not in self._resolved:
            choices = Choices(self.flags, self.recipe, self.remembered)
            self._resolved[holdings] = _resolve(choices, self.manifests, holdings)
        return self._resolved[holdings]


@collector.loading()  # a given tokenizer, and its libraries
def _resolve(choices: Choices, manifests: Any, holdings: InputSummary) -> Recipe:
    if not choices["append"]:
        choices.have_no_effect("extend_vocab", "without --append")
        choices["extend_vocab"] = False
    codec = resolve_codec(choices)
    settle_stored_frames(choices, holdings)
    model = resolve_model(choices, holdings)
    tokenizer = model.tokenizer
    front_end = _front_end(choices, holdings.stored_width)
    has_grids = choices["alignments"] or any(entry.get("alignments") for entry in choices["inputs"])
    aligned = choices["unit"] == "phone" and bool(holdings.has_times or has_grids)
    if aligned and (choices["speed_perturb"] or not front_end.has_features):
        raise HfspeechError(
            "Alignments are counted in the frames of unchanged audio. Leave out --speed-perturb and --features none."
        )
    stores_language = bool(choices["columns"].get("language") or choices["inputs"] or model.family)
    uses_language = stores_language or model.uses_language
    cmvn = _cmvn(choices, front_end, tokenizer)
    for_synthesis = bool(choices["unit"] in ("espeak", "phone") or front_end.preset or codec)
    rows = resolve_rows(choices, manifests, model.fields, uses_language=uses_language, for_synthesis=for_synthesis)
    return Recipe(
        front_end=front_end,
        cmvn=cmvn,
        rows=rows,
        keep_audio=choices["keep_audio"],
        added=resolve_added(choices, front_end, codec),
        tokenizer=tokenizer,
        model=model,
        extends_vocabulary=choices["extend_vocab"],
        stores_language=stores_language,
        aligned=aligned,
        filters=_filters(choices),
        drop=choices["drop"],
        dtype=choices["dtype"],
        saved=saved_options(choices.values) | model.saved,
        card_only=["license"] if _language_matters(choices, rows) else ["license", "language"],
        files=_files(choices) + model.files,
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
    front_end = make_front_end(
        choices["features"] or "fbank",
        choices["sampling_rate"],
        bins,
        choices["level"],
        trim_silence=choices["trim_silence"],
        mel_settings={name: choices[name] for name in MEL_SETTINGS},
    )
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


def _language_matters(choices: Choices, rows: RowRecipe) -> bool:
    """Whether `--language` bears on more than the cards."""
    is_stock_tokenizer = choices["tokenizer"] and not choices["unit"]  # MMS has a vocabulary for each language
    is_asked_about = any(canonical(condition.field) == "language" for condition in rows.where)
    changes_case = for_language(rows.text_rules, rows.language) != rows.text_rules
    return bool(rows.uses_language or is_stock_tokenizer or is_asked_about or changes_case)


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
    return files + local_files(choices["codec"])
