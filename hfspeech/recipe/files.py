"""recipe.yaml: reading one, and the one that a corpus saves."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from hfspeech.errors import HfspeechError
from hfspeech.features.front_end import make_front_end
from hfspeech.files import PathLike, expanded, read_text
from hfspeech.options import CMVN_MODES, OPTIONS, Values, columns, names, option_name, parse_options, rules, text
from hfspeech.plan.identity import source_name
from hfspeech.version import FORMAT_VERSION, check_format_version

# These keys are always saved, in this order, and any other only when it is used.
_ALWAYS_SAVED = (
    "format audio_root columns keep_columns alignments normalize unit vocab blank_token spm_model spm_type vocab_size "
    "tokenizer voice cleaner tones tones_vocab features sampling_rate num_mel_bins keep_audio dtype cmvn level "
    "min_input_len max_input_len min_output_len max_output_len min_output_input_ratio max_output_input_ratio "
    "ctc_subsampling drop exclude split split_by speed_perturb license language"
)
WITHHELD = "withheld"
_TEXT_KEYS = {"path", "name", *(name for name in OPTIONS if OPTIONS[name].parse in (text, names, columns, rules))}
_OTHER_BASE = re.compile(r"0\d+|.*:.*")  # YAML reads 010 as 8, and 1:30 as 90


class _Loader(yaml.SafeLoader):
    def compose_node(self, parent: Any, index: Any) -> Any:
        if self.check_event(yaml.AliasEvent):  # a few lines of them expand to gigabytes
            raise yaml.YAMLError("aliases are not allowed")
        return super().compose_node(parent, index)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
            name = option_name(key.value)
            if name in seen:  # YAML would keep only the last
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} gives `{key.value}` a second time")
            seen.add(name)
            is_scalar = isinstance(value, yaml.ScalarNode)
            if name in _TEXT_KEYS or (is_scalar and (name == "split" or _OTHER_BASE.fullmatch(value.value))):
                _keep_as_text(value)
        return super().construct_mapping(node, deep)


def _keep_as_text(node: yaml.Node) -> None:
    """`language: no` is Norwegian, and `path: 2024_01` is not the number 202401."""
    if isinstance(node, yaml.CollectionNode):
        for child in node.value:
            _keep_as_text(child[1] if isinstance(node, yaml.MappingNode) else child)
    elif node.tag != "tag:yaml.org,2002:null":
        node.tag = "tag:yaml.org,2002:str"


def _load(path: Path) -> dict[Any, Any]:
    try:
        written = yaml.load(read_text(path), _Loader) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise HfspeechError(f"{path} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from None
    if not isinstance(written, dict):
        raise HfspeechError(f"{path} is not a recipe. Write one `option: value` on each line.")
    return written


def _read(path: Path) -> tuple[Values, bool]:
    """A recipe's options, and whether it is one that a corpus saved."""
    written = {name: value for name, value in _load(path).items() if name != WITHHELD}
    was_saved = "format_version" in written
    check_format_version(written.pop("format_version", FORMAT_VERSION), str(path))
    if was_saved:  # version 0.1.0 saved a trial's limit, and a `split_by` that nobody had chosen
        written |= {"limit": None} if written.get("split") else {"limit": None, "split_by": None}
    return parse_options(written), was_saved


def withheld_from(config: PathLike) -> list[str]:
    """The options that a recipe from the Hub had, but does not give."""
    return [str(name) for name in _load(Path(config)).get(WITHHELD) or ()]


def read_saved_options(corpus: Path) -> Values:
    """What `saved_options` gave when the corpus was built."""
    return {name: OPTIONS[name].default for name in _ALWAYS_SAVED.split()} | _read(corpus / "recipe.yaml")[0]


def read_recipe(config: PathLike) -> tuple[Values, Values]:
    """The options that a recipe gives, and apart from them the defaults that it only spells out."""
    written, was_saved = _read(Path(config))
    given = {name: _located(name, value, Path(config).parent) for name, value in written.items()}

    defaults = {name: option.default for name, option in OPTIONS.items()} if was_saved else {}
    if "features" in given:
        defaults |= defaults_for(given["features"])
    given = {name: value for name, value in given.items() if defaults.get(name) != value}
    usual = {"unit": "char", "features": "fbank", "voice": "en-us"} if was_saved else {}
    if given.get("unit") == "none":  # whose own default is no features
        usual.pop("features", None)
    remembered = {name: given.pop(name) for name, value in usual.items() if given.get(name) == value}
    if was_saved and "model" in given:  # what it implied is spelled out
        remembered["model"] = given.pop("model")
    if was_saved and "exclude" in given:  # which another list adds to
        remembered["exclude"] = given["exclude"]
    return given, remembered


def defaults_for(features: str) -> Values:
    """The defaults that follow from the type of features."""
    usual = make_front_end(features)
    return {
        "sampling_rate": usual.sampling_rate,
        "num_mel_bins": usual.num_mel_bins,
        "cmvn": usual.usual_cmvn,
        "keep_audio": usual.trains_on_audio,
    }


def _located(name: str, value: Any, folder: Path) -> Any:
    """A recipe's paths start at the recipe."""
    if name == "inputs":
        return [{key: _located(key, item, folder) for key, item in entry.items()} for entry in value]
    if name == "path":
        return value if "://" in value else str(folder / expanded(value))
    if name not in OPTIONS or not OPTIONS[name].is_path or not value or (name == "cmvn" and value in CMVN_MODES):
        return value
    is_on_hub = OPTIONS[name].metavar == "NAME_OR_DIR" and not (folder / value).is_dir()
    return value if is_on_hub else str(folder / expanded(value))


def saved_options(values: Values) -> Values:
    """The options that repeat a run, with no local path: given files are replaced by the corpus's own copies."""
    saved = {name: values[name] for name in _ALWAYS_SAVED.split()}
    saved |= {name: value for name, value in values.items() if value != OPTIONS[name].default and name != "limit"}
    saved |= {"audio_root": None, "alignments": None, "exclude": None}  # the corpus names its own list, if it has one
    if values["inputs"]:
        saved["inputs"] = list(map(_saved_input, values["inputs"]))
    if values["cmvn"] not in CMVN_MODES:
        saved["cmvn"] = "cmvn.json"
    if values["codec"] and Path(values["codec"]).is_absolute():
        saved["codec"] = "."
    from_files = values["vocab"] or values["spm_model"] or values["tones_vocab"]
    if from_files or (values["tokenizer"] and Path(values["tokenizer"]).exists()):
        saved |= {"tokenizer": ".", "vocab": None, "spm_model": None, "tones_vocab": None}
    return saved


def _saved_input(entry: Values) -> Values:
    """One with a selection of its own is named, so that the rows appended to it later are selected too."""
    saved = {key: item for key, item in entry.items() if key not in ("path", "audio_root", "alignments")}
    return {"name": source_name(entry["path"])} | saved if selects(entry) and "path" in entry else saved


def selects(entry: Values) -> bool:
    return bool(entry.get("where") or entry.get("max_hours"))


def recipe_text(saved: Values, withheld: Sequence[str] = ()) -> str:
    written = {"format_version": FORMAT_VERSION, **saved, **({WITHHELD: [*withheld]} if withheld else {})}
    return yaml.safe_dump(written, sort_keys=False, allow_unicode=True)
