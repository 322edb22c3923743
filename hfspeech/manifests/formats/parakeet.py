"""Parakeet's metadata.jsonl: aligned phones and tones, with stored features."""

from collections.abc import Iterator

from hfspeech.manifests.manifest import Manifest, Record
from hfspeech.text.vocabulary import as_transcript

_COLUMNS = {"feats": "features_path", "phones": "phones", "tones": "tones", "durations": "durations"}
_COLUMNS |= {"num_frames": "num_frames", "num_phones": "num_tokens"}


def matches(manifest: Manifest) -> bool:
    return {"utt_id", "feats", "phones"} <= manifest.first_keys


def read(manifest: Manifest) -> Iterator[Record]:
    for source, record in manifest.json_records():
        if isinstance(record, dict):
            if isinstance(record.get("phones"), list):
                record.setdefault("text", as_transcript(record["phones"], record.get("tones")))
            record = {f"@{_COLUMNS[key]}" if key in _COLUMNS else key: value for key, value in record.items()}
        yield source, record
