"""Lhotse's cuts, or its recordings with supervisions. Each supervision is a row."""

import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from hfspeech.errors import ManifestError, RowError
from hfspeech.manifests import paths
from hfspeech.manifests.embedded import Fields
from hfspeech.manifests.manifest import Manifest, Record, keyed_lines

_MALFORMED = (AttributeError, IndexError, KeyError, TypeError, ValueError, ArithmeticError)


def kind(manifest: Manifest) -> str | None:
    keys = manifest.first_keys
    if "id" in keys and ({"supervisions", "start"} <= keys or "tracks" in keys):
        return "cuts"
    if {"id", "sources", "sampling_rate"} <= keys:
        return "recordings"
    names_audio = {"audio_filepath", "audio", "wav", "path"} & keys
    return "supervisions" if {"id", "recording_id", "start", "duration"} <= keys and not names_audio else None


def matches(manifest: Manifest) -> bool:
    return kind(manifest) is not None


def read(manifest: Manifest) -> Iterator[Record]:
    recordings, scripts = None, _Scripts(manifest)
    if kind(manifest) in ("recordings", "supervisions"):
        listed, manifest = _beside(manifest, "recordings"), _beside(manifest, "supervisions")
        recordings = {str(entry.get("id")): entry for _, entry in listed.json_records() if isinstance(entry, dict)}
    for source, entry in manifest.json_records():
        rows: list[Any] = [entry]
        try:
            if isinstance(entry, dict) and recordings is None:
                rows = _cut(entry, scripts)
            elif isinstance(entry, dict) and recordings is not None:
                recording = recordings.get(entry["recording_id"])
                rows = [_row(entry, 0.0) | (_audio(recording, entry.get("channel", 0)) if recording else {})]
        except _MALFORMED as error:
            rows = [RowError("bad_record", f"not a Lhotse cut or supervision: {type(error).__name__} {error!s:.40}")]
        for row in rows:
            yield source, row


def _beside(manifest: Manifest, wanted: str) -> Manifest:
    if (own := kind(manifest)) == wanted:
        return manifest
    twin = manifest.path.with_name(manifest.path.name.replace(str(own), wanted))
    paths = [twin] if twin != manifest.path and twin.is_file() else sorted(manifest.folder.glob("*.json*"))
    found = [other for path in paths if kind(other := Manifest(path, manifest.options)) == wanted]
    if len(found) != 1:
        raise ManifestError(f"{manifest.path} needs its {wanted} beside it, under the same name with `{wanted}` in it.")
    return found[0]


def _cut(cut: Fields, scripts: "_Scripts") -> list[Fields]:
    if cut.get("type") in ("MixedCut", "PaddingCut") or "tracks" in cut:
        return [{"@id": cut["id"], "@unsupported": "mixed and padded cuts are not rendered"}]
    whole = {"id": cut["id"], "start": 0, "duration": cut["duration"]}
    rows = []
    for supervision in cut["supervisions"] or [whole]:
        row = _row(supervision, float(cut["start"]))
        if cut.get("recording"):
            channel = cut.get("channel", 0)
            row |= _audio(
                cut["recording"], supervision.get("channel", channel) if isinstance(channel, list) else channel
            )
        elif cut.get("features"):
            row |= _stored(cut["features"], row.pop("@offset"), row["@duration"], scripts)
        rows.append(row)
    return rows


def _row(supervision: Fields, origin: float) -> Fields:
    row = {key: value for key, value in supervision.items() if key in ("language", "gender", "custom", "recording_id")}
    row |= {f"@{key}": supervision.get(key) for key in ("id", "text", "speaker")}
    return row | {
        "@offset": round(origin + float(supervision["start"]), 9),
        "@duration": float(supervision["duration"]),
    }


def _audio(recording: Fields, channel: int | list[int]) -> Fields:
    channels = channel if isinstance(channel, list) else [channel]
    source = next((source for source in recording["sources"] if set(channels) <= set(source["channels"])), None)
    if not _is_only_resampled(recording.get("transforms") or []):
        return {"@unsupported": "the recording has transforms, which are not applied"}
    if source is None or 1 < len(channels) < len(source["channels"]):
        return {"@unsupported": f"the channels {channels} are neither one channel nor all those of one file"}
    if source["type"] not in ("file", "command"):
        return {"@unsupported": f"the audio's source is of type `{source['type']}`"}
    found = {"@audio_path": source["source"]} if source["type"] == "file" else paths.audio_fields(source["source"])
    if len(channels) == 1 < len(source["channels"]):
        found["@channel"] = source["channels"].index(channels[0])
    return found


def _is_only_resampled(transforms: list[Fields]) -> bool:
    """We resample anyway. Going down and up again is an effect, though: it narrows the band."""
    if any(transform["name"] != "Resample" for transform in transforms):
        return False
    rates = [step["kwargs"][f"{end}_sampling_rate"] for step in transforms for end in ("source", "target")]
    return not rates or min(rates) in (rates[0], rates[-1])


class _Scripts:
    """The feats.scp files that Lhotse's KaldiWriter names in place of the features themselves."""

    def __init__(self, manifest: Manifest) -> None:
        self._resolver = paths.PathResolver(manifest)
        self._places: dict[str, dict[str, str]] = {}

    def place(self, script: str, key: str) -> str | None:
        if script not in self._places:
            found = self._resolver.resolve(pa.array([script.replace("\\", "/")]))[0].as_py()
            entries = keyed_lines(Path(found)) if paths.exists(found) else ()
            self._places[script] = {name: place for _, name, place in entries}
        place = self._places[script].get(key)
        # The ark lies beside its script, wherever the two were when they were written.
        return place and posixpath.join(posixpath.dirname(script), posixpath.basename(place))


def _stored(features: Fields, start: float, duration: float, scripts: _Scripts) -> Fields:
    storage, shift = features["storage_type"], features["frame_shift"]
    if storage not in ("numpy_files", "kaldiio"):
        return {"@unsupported": f"features stored as `{storage}` are not read. Give cuts with their recordings"}
    path = features["storage_path"] + (f"/{features['storage_key']}" if storage == "numpy_files" else "")
    if path.endswith(".scp") and not (path := scripts.place(path, features["storage_key"])):
        return {"@unsupported": "the features' .scp file is missing, or does not list them"}
    first = max(0, round((start - features["start"]) / shift))
    count = min(round(duration / shift), features["num_frames"] - first)
    return {"@features_path": f"{path}[{first}:{first + max(count, 1) - 1}]", "@num_frames": count}
