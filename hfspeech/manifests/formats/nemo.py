"""NeMo's JSON Lines, which is also PaddleSpeech's oldest layout."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hfspeech.errors import HfspeechError, RowError
from hfspeech.files import read_text
from hfspeech.manifests.manifest import Manifest, Record


def matches(manifest: Manifest) -> bool:
    return bool({"audio_filepath", "audio_filename", "feature_file"} & manifest.first_keys)


def read(manifest: Manifest) -> Iterator[Record]:
    for entry in manifest.json_records():
        source, record = entry
        is_plain = isinstance(record, RowError) or ("text" in record and "audio_filepath" in record)
        yield entry if is_plain else (source, _follow_files(manifest, record))


def _follow_files(manifest: Manifest, record: Any) -> dict[str, Any] | RowError:
    if "text" not in record and isinstance(record.get("text_filepath"), str):
        path = manifest.folder / Path(record["text_filepath"].replace("\\", "/"))
        try:
            record["@text"] = read_text(path).strip()
        except (HfspeechError, ValueError):
            return RowError("bad_record", f"the transcript {path.name} is missing, or is not UTF-8")
    if "feature_file" in record and "audio_filepath" not in record:
        record["@features_path"] = record.pop("feature_file")
    return record
