"""A corpus that is made for a model also loads as that model's own processor, with no hfspeech."""

import json
from pathlib import Path

from hfspeech.files import read_json, write_text
from hfspeech.models.checkpoint import SAVED_CONFIG, Json
from hfspeech.models.family import Family

OUR_SECTION = "hfspeech"  # of processor_config.json: where our processor is, if the model's has taken its place


def save_for_model(folder: Path, family: Family, *, tokenizer_is_ours: bool) -> None:
    """Add the model's configuration to a corpus's files, and put its feature extractor where transformers looks.

    The model's processor cannot use one of our tokenizers, so beside such a one ours stays in place.
    """
    _write(folder / SAVED_CONFIG, family.checkpoint.portable_config)
    if family.processor_class is None or tokenizer_is_ours:
        return
    config = {"feature_extractor": family.extractor_settings, OUR_SECTION: read_json(folder / "processor_config.json")}
    if (tokenizer_config := folder / "tokenizer_config.json").exists():
        config["processor_class"] = family.processor_class
        _write(tokenizer_config, read_json(tokenizer_config) | {"processor_class": family.processor_class})
    _write(folder / "processor_config.json", config)


def our_processor_config(folder: Path) -> Json:
    """The settings of a corpus's SpeechProcessor, wherever they stand in its processor_config.json."""
    config = read_json(folder / "processor_config.json")
    return config.get(OUR_SECTION, config)


def _write(path: Path, content: Json) -> None:
    write_text(path, json.dumps(content, indent=2, sort_keys=True, ensure_ascii=False) + "\n")
