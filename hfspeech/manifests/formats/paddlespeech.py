"""PaddleSpeech's raw, formatted and input/output layouts. The last is also that of ESPnet's data.json."""

from collections.abc import Iterator
from typing import Any

from hfspeech.errors import RowError
from hfspeech.manifests.manifest import Manifest, Record


def matches(manifest: Manifest) -> bool:
    keys = manifest.first_keys
    return bool({"feat", "feat_shape", "token_shape"} & keys) or {"input", "output"} <= keys


def read(manifest: Manifest) -> Iterator[Record]:
    for source, record in manifest.json_records():
        try:
            yield source, _flatten(record) if isinstance(record, dict) else record
        except (AttributeError, IndexError, KeyError, TypeError):
            yield source, RowError("bad_record", "`feat_shape`, `token_shape`, `input` and `output` must be lists")


def _flatten(record: dict[str, Any]) -> dict[str, Any]:
    path, shape, token_shape = record.get("feat"), record.get("feat_shape"), record.get("token_shape")
    if "input" in record:
        feature, target = record["input"][0], (record.get("output") or [{}])[0]
        path, shape, token_shape = feature.get("feat"), feature.get("shape"), target.get("shape")
        record |= {"@audio_path": path, "@text": target.get("text")}
        if record.get("utt2spk") == "global":  # the default, which names no one
            record["utt2spk"] = None
    if shape is not None:
        is_stored = isinstance(path, str) and (path.endswith(".npy") or ".ark:" in path)
        if is_stored or "@id" not in record:  # ESPnet, which keys its records by id, does not count audio in seconds
            record["@num_frames" if is_stored else "@duration"] = _first(shape)
    if token_shape is not None:
        record["@num_tokens"] = _first(token_shape)
    return record


def _first(shape: Any) -> Any:
    if not isinstance(shape, list):  # a string has a first element too
        raise TypeError
    return shape[0]
