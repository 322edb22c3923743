"""A codec that came from a local folder is saved with its processor, as a corpus holds no local path.

The copies have names of their own, so that a trained model can be saved in the same folder.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hfspeech.errors import HfspeechError
from hfspeech.files import PathLike

AUDIO_CODES = "audio_codes"
VARIANT = "codec"  # transformers' word for the middle part of the weights' name
COPIED_CONFIG, COPIED_WEIGHTS = COPIES = ("codec_config.json", f"model.{VARIANT}.safetensors")
_HUB_OPTIONS = ("subfolder", "revision", "token", "cache_dir", "local_files_only")

Added = dict[str, dict[str, Any]]  # a feature extractor's `added`


def holds_copy(model: str) -> bool:
    return Path(model, COPIED_CONFIG).is_file()


def local_files(model: str | None) -> list[Path]:
    """The configuration and the weights of a codec in a folder. One on the Hub has none."""
    if model is None or not Path(model).is_absolute():
        return []
    files = [Path(model, name) for name in (COPIES if holds_copy(model) else ("config.json", "model.safetensors"))]
    for path in files:
        if not path.is_file():
            raise HfspeechError(f"The codec's folder {model} lacks {path.name}. Write it with save_pretrained.")
    return files


def codec_model(added: Added) -> str | None:
    return added.get(AUDIO_CODES, {}).get("model")


def with_codec_model(added: Added, model: str | None) -> Added:
    return {**added, AUDIO_CODES: added[AUDIO_CODES] | {"model": model}}


def without_local_path(added: Added) -> Added:
    """As it is saved, where no model stands for the copy beside it."""
    return with_codec_model(added, None) if Path(codec_model(added) or "").is_absolute() else added


def with_copy_located(added: Added, saved_at: PathLike, options: Mapping[str, Any]) -> Added:
    """The reverse. `saved_at` is a folder or a repo, and `options` are those of `from_pretrained`."""
    from transformers.utils import cached_file

    if AUDIO_CODES not in added or codec_model(added):
        return added
    where = {name: options[name] for name in _HUB_OPTIONS if name in options}
    try:
        config, _ = (cached_file(saved_at, name, **where) for name in COPIES)
    except OSError:
        raise HfspeechError(f"{saved_at} lacks its codec, {' and '.join(COPIES)}. Copy them back.") from None
    return with_codec_model(added, str(Path(config).absolute().parent))


def copy_local_codec(added: Added, folder: Path) -> None:
    for source, name in zip(local_files(codec_model(added)), COPIES, strict=False):
        if source.resolve() != (folder / name).resolve():
            shutil.copyfile(source, folder / name)
