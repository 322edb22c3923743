"""NeMo's JSON Lines, which is also PaddleSpeech's oldest layout."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from hfspeech.errors import HfspeechError, RowError
from hfspeech.features.feature_files import TRANSPOSED
from hfspeech.files import read_text
from hfspeech.manifests import paths
from hfspeech.manifests.manifest import Manifest, Record

# NeMo's feature files are (bins, frames). Those that hfspeech once exported under such names are (frames, bins).
_OUR_EARLY_EXPORT = re.compile(r"(?:^|[/\\])feats[/\\][^/\\]+[/\\]\d{4,}[/\\]\d{8,}-[A-Za-z0-9_-]*\.npy$")
_ROWS_TRIED = 32


def matches(manifest: Manifest) -> bool:
    return bool({"audio_filepath", "audio_filename", "feature_file"} & manifest.first_keys)


def read(manifest: Manifest) -> Iterator[Record]:
    without_audio = _has_only_features(manifest)
    for entry in manifest.json_records():
        source, record = entry
        is_plain = isinstance(record, RowError) or (
            "text" in record and "audio_filepath" in record and not without_audio
        )
        yield entry if is_plain else (source, _follow_files(manifest, record, without_audio))


def _has_only_features(manifest: Manifest) -> bool:
    """NeMo wants `audio_filepath` even where it reads only `feature_file`, so that audio may be long gone."""
    if "feature_file" not in manifest.first_keys:
        return False
    records = [record for _, record in islice(manifest.json_records(), _ROWS_TRIED) if isinstance(record, dict)]

    def found(key: str) -> set[str]:
        written = [record[key].replace("\\", "/") for record in records if isinstance(record.get(key), str)]
        return set(
            filter(paths.exists, paths.PathResolver(manifest).resolve(pa.array(written, pa.string())).to_pylist())
        )

    features = found("feature_file")
    return bool(features) and found("audio_filepath") <= features


def _follow_files(manifest: Manifest, record: Any, without_audio: bool) -> dict[str, Any] | RowError:
    if "text" not in record and isinstance(record.get("text_filepath"), str):
        path = manifest.folder / Path(record["text_filepath"].replace("\\", "/"))
        try:
            record["@text"] = read_text(path).strip()
        except (HfspeechError, ValueError):
            return RowError("bad_record", f"the transcript {path.name} is missing, or is not UTF-8")
    if "feature_file" in record and (without_audio or "audio_filepath" not in record):
        record.pop("audio_filepath", None)
        file = record.pop("feature_file")
        is_transposed = file and isinstance(file, str) and not ("id" in record and _OUR_EARLY_EXPORT.search(file))
        record["@features_path"] = file + TRANSPOSED if is_transposed else file
    return record
