"""NeMo's JSON Lines, which is also PaddleSpeech's oldest layout."""

from collections.abc import Iterator
from pathlib import Path

from hfspeech.errors import HfspeechError, RowError
from hfspeech.files import read_text
from hfspeech.manifests.manifest import Manifest, Record


def matches(manifest: Manifest) -> bool:
    return bool({"audio_filepath", "audio_filename", "feature_file"} & manifest.first_keys)


def read(manifest: Manifest) -> Iterator[Record]:
    for source, record in manifest.json_records():
        if isinstance(record, dict) and "text" not in record and isinstance(record.get("text_filepath"), str):
            path = manifest.folder / Path(record["text_filepath"].replace("\\", "/"))
            try:
                record["@text"] = read_text(path).strip()
            except (HfspeechError, ValueError):
                record = RowError("bad_record", f"the transcript {path.name} is missing, or is not UTF-8")
        if isinstance(record, dict) and "feature_file" in record and "audio_filepath" not in record:
            record["@features_path"] = record.pop("feature_file")
        yield source, record
