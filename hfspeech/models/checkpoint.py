"""A checkpoint's small configuration files, read as plain JSON: its weights are never fetched."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from hfspeech import hub
from hfspeech.errors import HfspeechError, warn
from hfspeech.files import PathLike, read_json

Json = dict[str, Any]

# A corpus's copy of its model's config.json. Under that name, a push would overwrite a trained model's own.
SAVED_CONFIG = "model_config.json"

_CONFIG_FILES = ("config.json", SAVED_CONFIG, "preprocessor_config.json", "processor_config.json")
_VOCABULARY_FILES = ("vocab.json", "tokenizer.json", "spm_char.model")


class LoadedModel(Protocol):
    """A transformers model, or a wrapper that passes on its `config`."""

    config: Any


@dataclass(frozen=True)
class Checkpoint:
    """`config` is the model's configuration, and `folder` holds whichever other files it has."""

    name: str
    config: Json
    folder: Path | None = None

    def read(self, file: str) -> Json:
        """A JSON file's content, or nothing if the checkpoint lacks the file."""
        return _read_object(self.folder / file) if self.folder else {}

    @property
    def preprocessor(self) -> Json:
        """The feature extractor's settings, from either place where transformers saves them."""
        return self.read("processor_config.json").get("feature_extractor") or self.read("preprocessor_config.json")

    @property
    def has_vocabulary(self) -> bool:
        return self.folder is not None and any((self.folder / file).is_file() for file in _VOCABULARY_FILES)

    @property
    def portable_config(self) -> Json:
        """The configuration without its private entries, one of which is the path that it was loaded from."""
        return _public_entries(self.config)

    def is_like(self, other: "Checkpoint") -> bool:
        return self.portable_config == other.portable_config


def load_checkpoint(model: PathLike | LoadedModel) -> Checkpoint:
    """From a folder, a name on the Hub, a corpus that was made for a model, or a model or configuration in memory."""
    if not isinstance(model, str | os.PathLike):
        return _from_memory(model)
    name = os.fspath(model)
    folder = _fetch(name)
    config = (_read_object(folder / "config.json") or _read_object(folder / SAVED_CONFIG)) if folder else {}
    if not config:
        raise HfspeechError(f"{name} has no config.json. Give a transformers model's folder, or its name on the Hub.")
    return Checkpoint(name, config, folder)


def _from_memory(model: LoadedModel) -> Checkpoint:
    config: Any = getattr(model, "config", model)
    if not hasattr(config, "model_type"):
        raise HfspeechError(f"model= takes a transformers model, its folder or its name, not a {type(model).__name__}.")
    origin, folder = config.name_or_path, None
    try:
        folder = _fetch(origin) if origin else None
    except HfspeechError:
        warn(f"The files of {origin} are out of reach, so its inputs are made in the usual way of its family.")
    return Checkpoint(origin or type(model).__name__, config.to_dict(), folder)


def _fetch(name: str) -> Path | None:
    with hub.loading("model", name, "openai/whisper-small"):
        return hub.fetch_files(name, [*_CONFIG_FILES, *_VOCABULARY_FILES])


def _read_object(path: Path) -> Json:
    content = read_json(path) if path.is_file() else {}
    if not isinstance(content, dict):
        raise HfspeechError(f"{path} does not hold a JSON object. Restore it from its source.")
    return content


def _public_entries(config: Json) -> Json:
    return {
        key: _public_entries(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not str(key).startswith("_")
    }
