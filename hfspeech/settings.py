"""The options of `prepare` and `check`, and recipe.yaml, which stores them."""

import difflib
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import yaml

from hfspeech.errors import HfspeechError
from hfspeech.files import PathLike, read_text
from hfspeech.text.normalize import parse_rules
from hfspeech.version import FORMAT_VERSION, check_format_version

CMVN_MODES = ("global", "speaker", "utterance", "none")
FILE_SETTINGS = ("audio_root", "alignments", "vocab", "spm_model", "tones_vocab", "tokenizer", "cmvn", "exclude")

_SYNONYMS = {"min_duration": "min_input_len", "max_duration": "max_input_len", "column": "columns"}
_Length = Annotated[float, msgspec.Meta(ge=0)] | None
_Count = Annotated[int, msgspec.Meta(gt=0, lt=2**31)] | None


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """docs/prepare.md explains each. None stands for a default that depends on the others or on the corpus."""

    format: str | None = None
    audio_root: str | None = None
    columns: dict[str, str] = {}
    keep_columns: list[str] = []
    alignments: str | None = None
    normalize: list[str | dict[str, str]] = []

    unit: Literal["char", "word", "spm", "espeak", "phone"] | None = None
    vocab: str | None = None
    blank_token: str | None = None
    spm_model: str | None = None
    spm_type: Literal["unigram", "bpe"] = "unigram"
    vocab_size: _Count = None
    tokenizer: str | None = None
    voice: str | None = None
    cleaner: Literal["none", "icefall"] = "none"
    tones: bool = False
    tones_vocab: str | None = None

    features: str | None = None
    sampling_rate: _Count = None
    num_mel_bins: _Count = None
    keep_audio: bool = False
    dtype: Literal["float32", "float16"] = "float32"
    cmvn: str | None = None
    level: str | None = None

    min_input_len: _Length = None
    max_input_len: _Length = None
    min_output_len: _Length = None
    max_output_len: _Length = None
    min_output_input_ratio: _Length = None
    max_output_input_ratio: _Length = None
    ctc_subsampling: int | str | None = None
    drop: list[str] = []
    exclude: str | None = None

    split: dict[str, Annotated[float, msgspec.Meta(gt=0, lt=1)]] = {}
    split_by: Literal["speaker", "text", "recording"] = "recording"
    speed_perturb: list[Annotated[float, msgspec.Meta(ge=0.5, le=2)]] = []

    license: str | None = None
    language: list[str] = []

    def replace(self, **changes: Any) -> "Settings":
        return msgspec.structs.replace(self, **changes)

    @property
    def cmvn_file(self) -> str | None:
        return None if self.cmvn in CMVN_MODES else self.cmvn


def load_settings(config: PathLike | None, options: Mapping[str, Any]) -> Settings:
    """A recipe's settings, overruled by the options that are not None."""
    from hfspeech.manifests.fields import parse_columns

    recipe, flags = _read_recipe(Path(config)) if config else {}, _spelled(options)
    if "features" in flags and isinstance(replaced := recipe.get("features"), str):
        # A saved recipe spells out the defaults of its own features, which are not those of the new ones.
        implied = implied_by(replaced.lower())
        recipe = {name: value for name, value in recipe.items() if implied.get(name) != value}
    given = recipe | flags
    if unknown := [name for name in given if name not in Settings.__struct_fields__]:
        close = difflib.get_close_matches(unknown[0], Settings.__struct_fields__, 1)
        raise HfspeechError(f"Unknown option {unknown[0]!r}.{f' Did you mean {close[0]!r}?' if close else ''}")
    try:
        for name in ("keep_columns", "drop", "speed_perturb", "language", "split"):
            if isinstance(given.get(name), str | float | int):
                given[name] = [part.strip() for part in str(given[name]).split(",") if part.strip()]
        if isinstance(given.get("split"), list):
            given["split"] = dict(part.partition("=")[::2] for part in given["split"])
        for name in ("unit", "features", "dtype", "spm_type", "cleaner", "split_by", "cmvn"):
            if isinstance(given.get(name), str) and (name != "cmvn" or given[name].lower() in CMVN_MODES):
                given[name] = given[name].lower()
        given |= {"normalize": parse_rules(given.get("normalize")), "columns": parse_columns(given.get("columns"))}
        settings = msgspec.convert(given, Settings, strict=False)
        msgspec.json.encode(settings)  # fails on text that is not Unicode, which could not be saved
    except (msgspec.ValidationError, AttributeError, TypeError, UnicodeError) as error:
        cause = str(error).replace("$.", "")
        raise HfspeechError(
            f"An option cannot be used: {cause}. `hfspeech prepare --help` lists what each takes."
        ) from None
    if math.fsum(settings.split.values()) >= 1:
        raise HfspeechError("The shares in --split add up to 1 or more, which leaves nothing to train on.")
    if len(set(settings.speed_perturb)) < len(settings.speed_perturb):
        raise HfspeechError("--speed-perturb lists a factor twice. List each once.")
    return settings


def implied_by(features: str) -> dict[str, Any]:
    """The defaults that depend on the type of features."""
    from hfspeech.features.extractor import SpeechFeatureExtractor
    from hfspeech.features.spectrogram import PRESETS

    extractor, preset = SpeechFeatureExtractor(features), PRESETS.get(features)
    return {
        "sampling_rate": extractor.sampling_rate,
        "num_mel_bins": extractor.num_mel_bins,
        "cmvn": preset.cmvn if preset else "none" if features == "none" else "global",
        "keep_audio": features == "none" or bool(preset and preset.trains_on_audio),
    }


def _spelled(options: Mapping[Any, Any]) -> dict[str, Any]:
    names = {str(name).lower().replace("-", "_"): value for name, value in options.items() if value is not None}
    return {
        _SYNONYMS.get(name, name): os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in names.items()
    }


class _RecipeLoader(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few lines of them expand to gigabytes
            raise yaml.YAMLError("aliases are not allowed")
        return super().compose_node(parent, index)

    def construct_yaml_bool(self, node: Any) -> Any:
        return node.value if node.value == "no" else super().construct_yaml_bool(node)  # `language: no` is Norwegian


_RecipeLoader.add_constructor("tag:yaml.org,2002:bool", _RecipeLoader.construct_yaml_bool)


def _read_recipe(path: Path) -> dict[str, Any]:
    try:
        recipe = yaml.load(read_text(path), _RecipeLoader) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise HfspeechError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from None
    if not isinstance(recipe, dict):
        raise HfspeechError(f"{path} is not a recipe. Write one `option: value` on each line.")
    recipe = _spelled(recipe)
    check_format_version(recipe.pop("format_version", FORMAT_VERSION), str(path))
    recipe |= {name: False for name in ("keep_audio", "tones") if recipe.get(name) == "no"}
    for name in FILE_SETTINGS:  # a recipe's paths start at the recipe
        value = recipe.get(name)
        is_name = not isinstance(value, str) or value in CMVN_MODES
        # A tokenizer that is not there is one on the Hub.
        if not is_name and (name != "tokenizer" or (path.parent / str(value)).is_dir()):
            recipe[name] = str(path.parent / Path(str(value)).expanduser())
    return recipe


def dump_recipe(settings: Settings) -> str:
    """With no local path: files that were given are replaced by the corpus's own copies."""
    saved = settings.replace(audio_root=None, alignments=None, exclude=settings.exclude and "exclude.txt")
    if settings.cmvn_file:
        saved = saved.replace(cmvn="cmvn.json")
    given = settings.vocab or settings.spm_model or settings.tones_vocab
    if given or (settings.tokenizer and Path(settings.tokenizer).exists()):
        saved = saved.replace(tokenizer=".", vocab=None, spm_model=None, tones_vocab=None)
    recipe = {"format_version": FORMAT_VERSION, **msgspec.structs.asdict(saved)}
    return yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True)
