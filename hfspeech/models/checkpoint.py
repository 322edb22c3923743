"""A checkpoint's small configuration files, read as plain JSON: its weights are never fetched."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from hfspeech import hub
from hfspeech.audio import locations
from hfspeech.errors import HfspeechError, warn
from hfspeech.files import PathLike, expanded, read_json

Json = dict[str, Any]

# A corpus's copies of its model's files. Under the usual names, a push would overwrite a trained model's own.
SAVED_CONFIG, SAVED_GENERATION = "model_config.json", "model_generation_config.json"
CHAT_TEMPLATE = "chat_template.jinja"

OUR_SECTION = "hfspeech"  # of processor_config.json: where our processor is, if the model's has taken its place

_CONFIG_FILES = (
    *("config.json", SAVED_CONFIG, "generation_config.json", SAVED_GENERATION),
    *("preprocessor_config.json", "processor_config.json", CHAT_TEMPLATE, "chat_template.json"),
)
_VOCABULARY_FILES = ("vocab.json", "tokenizer.json", "spm_char.model", "sentencepiece.bpe.model", "spiece.model")
_TOKENIZER_FILES = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "normalizer.json",
)
FETCHED_FILES = (*_CONFIG_FILES, *_VOCABULARY_FILES, *_TOKENIZER_FILES)


class LoadedModel(Protocol):
    """A transformers model, or a wrapper that passes on its `config`."""

    config: Any


@dataclass(frozen=True)
class Checkpoint:
    """`config` is the model's configuration, and `folder` holds whichever other files it has."""

    name: str
    config: Json
    folder: Path | None = None
    generation: Json = field(default_factory=dict)
    preprocessor: Json = field(default_factory=dict)  # the feature extractor's settings
    processor_settings: Json = field(default_factory=dict)  # the processor's own, without its parts
    chat_template: str | None = None

    @classmethod
    def in_folder(cls, name: str, config: Json, folder: Path) -> "Checkpoint":
        """transformers has saved most of these in more than one place."""

        def read(file: str) -> Json:
            return _read_object(folder / file)

        processor, template = read("processor_config.json"), folder / CHAT_TEMPLATE
        is_ours = "SpeechProcessor" in processor.get("processor_class", "")
        not_settings = ("feature_extractor", "processor_class", "auto_map", OUR_SECTION)
        return cls(
            name,
            config,
            folder,
            generation=_public_entries(read("generation_config.json") or read(SAVED_GENERATION)),
            preprocessor=processor.get("feature_extractor") or read("preprocessor_config.json"),
            processor_settings={
                key: value for key, value in processor.items() if not is_ours and key not in not_settings
            },
            chat_template=template.read_text("utf-8")
            if template.is_file()
            else read("chat_template.json").get("chat_template"),
        )

    def read(self, file: str) -> Json:
        """A JSON file's content, or nothing if the checkpoint lacks the file."""
        return _read_object(self.folder / file) if self.folder else {}

    def setting(self, name: str, default: Any = None) -> Any:
        """As `generate` finds it."""
        places = self.generation, self.config, self.config.get("text_config") or {}
        return next((place[name] for place in places if place.get(name) is not None), default)

    @property
    def stop_tokens(self) -> list[int]:
        stops = self.setting("eos_token_id", [])
        return [stops] if isinstance(stops, int) else list(stops)

    @property
    def has_vocabulary(self) -> bool:
        return self.folder is not None and any((self.folder / file).is_file() for file in _VOCABULARY_FILES)

    @property
    def portable_config(self) -> Json:
        """The configuration without its private entries, one of which is the path that it was loaded from."""
        return _public_entries(self.config)

    @property
    def stamp(self) -> object:
        """It changes with the weights. A Hub model's folder is named for its commit."""
        files = sorted(self.folder.iterdir()) if self.folder and expanded(self.name).is_dir() else []
        return str(self.folder and self.folder.resolve()), [locations.stamp(str(file)) for file in files]

    def is_like(self, other: "Checkpoint") -> bool:
        return self.portable_config == other.portable_config


def load_checkpoint(model: PathLike | LoadedModel, role: str = "model") -> Checkpoint:
    """From a folder, a name on the Hub, a corpus that was made for a model, or a model or configuration in memory."""
    if not isinstance(model, str | os.PathLike):
        return _from_memory(model)
    name = os.fspath(model)
    folder = _fetch(name, role)
    config = (_read_object(folder / "config.json") or _read_object(folder / SAVED_CONFIG)) if folder else {}
    if not folder or not config:
        raise HfspeechError(f"{name} has no config.json. Give a transformers model's folder, or its name on the Hub.")
    return Checkpoint.in_folder(name, config, folder)


def of_corpus(folder: Path) -> Checkpoint | None:
    """That of the model which a corpus was prepared for. It holds no path, so that a copy elsewhere hashes alike."""
    config = _read_object(folder / SAVED_CONFIG)
    return replace(Checkpoint.in_folder("the corpus's model", config, folder), folder=None) if config else None


def _from_memory(model: LoadedModel) -> Checkpoint:
    config: Any = getattr(model, "config", model)
    if not hasattr(config, "model_type"):
        raise HfspeechError(f"model= takes a transformers model, its folder or its name, not a {type(model).__name__}.")
    origin, folder = config.name_or_path, None
    try:
        folder = _fetch(origin, "model") if origin else None
    except HfspeechError:
        warn(f"The files of {origin} are out of reach, so its inputs are made in the usual way of its family.")
    name = origin or type(model).__name__
    checkpoint = Checkpoint.in_folder(name, config.to_dict(), folder) if folder else Checkpoint(name, config.to_dict())
    generation = getattr(model, "generation_config", None)
    return replace(checkpoint, generation=generation.to_dict()) if generation else checkpoint


def _fetch(name: str, role: str) -> Path | None:
    with hub.loading(role, name, "openai/whisper-small"):
        return hub.fetch_files(name, FETCHED_FILES)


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
