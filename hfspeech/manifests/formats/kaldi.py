"""A Kaldi or ESPnet data directory."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from hfspeech.errors import ManifestError, RowError
from hfspeech.manifests import paths
from hfspeech.manifests.manifest import Manifest, Record, keyed_lines

_WENET_SEGMENT = re.compile(r"(.+),([\d.]+),([\d.]+)")
_ARK = re.compile(r"\.ark:\d+$")


class _Table:
    """A `key value` file, read no further than needed: sorted files are joined without being held in memory."""

    def __init__(self, path: Path) -> None:
        self.name = path.name
        self._lines = keyed_lines(path) if path.is_file() else iter(())
        self._passed: dict[str, list[tuple[int, str, str]]] = {}

    def take(self, wanted: str) -> str | None:
        if entries := self._passed.get(wanted):
            return entries.pop(0)[2]
        for entry in self._lines:
            if entry[1] == wanted:
                return entry[2]
            self._passed.setdefault(entry[1], []).append(entry)
        return None

    def untaken(self) -> Iterator[tuple[int, str, str]]:
        return chain(sorted(chain.from_iterable(self._passed.values())), self._lines)


def matches(manifest: Manifest) -> bool:
    is_part = manifest.path.is_dir() or manifest.path.name in ("wav.scp", "feats.scp", "text", "segments", "utt2spk")
    return is_part and any((manifest.folder / name).is_file() for name in ("wav.scp", "feats.scp"))


def read(manifest: Manifest) -> Iterator[Record]:
    folder = manifest.folder
    if not matches(manifest) or not (folder / "text").is_file():
        raise ManifestError(f"{folder} is not a whole Kaldi directory: it needs `text`, and wav.scp or feats.scp.")
    stored = _uses_features(manifest)
    segmented = not stored and (folder / "segments").is_file()
    utterances = _Table(folder / ("feats.scp" if stored else "segments" if segmented else "wav.scp"))
    recordings = _recordings(folder / "wav.scp") if segmented else {}
    speakers, durations, frames = (_Table(folder / name) for name in ("utt2spk", "utt2dur", "utt2num_frames"))
    languages = _Table(folder / "utt2lang") if (folder / "utt2lang").is_file() else None

    def describe(key: str, text: str, value: str | None) -> dict[str, Any] | RowError:
        speaker = speakers.take(key)  # Kaldi writes an utterance's own id where the speaker is unknown
        record: dict[str, Any] = {"@id": key, "@text": text, "@speaker": None if speaker == key else speaker}
        if languages:
            record["@language"] = languages.take(key)
        if value is None:
            return record
        if segmented:
            segment = _segment(value, recordings)
            return segment if isinstance(segment, RowError) else record | segment
        record["@duration"] = durations.take(key)
        if not stored:
            return record | _audio(value)
        if value.endswith("|") or value.startswith("|"):
            return record | {"@unsupported": "the features come from a command, and commands are never run"}
        return record | {"@features_path": value, "@num_frames": frames.take(key)}

    for number, key, text in keyed_lines(folder / "text"):
        yield f"text:{number}", describe(key, text, utterances.take(key))
    for number, key, value in utterances.untaken():
        yield f"{utterances.name}:{number}", describe(key, "", value)


def _uses_features(manifest: Manifest) -> bool:
    """When feats.scp is what was named, or is all that we can read."""
    audio = manifest.folder / "wav.scp"
    if manifest.path.name == "feats.scp" or not audio.is_file():
        return True
    if manifest.path == audio or not (manifest.folder / "feats.scp").is_file():
        return False
    return all("@unsupported" in _audio(value) for _, _, value in keyed_lines(audio))


def _recordings(path: Path) -> dict[str, dict[str, Any]]:
    recordings: dict[str, dict[str, Any]] = {}
    for number, key, value in keyed_lines(path):
        if recordings.setdefault(key, audio := _audio(value)) != audio:
            raise ManifestError(f"{path}:{number}: the recording {key!r} is listed twice. Delete one of the lines.")
    return recordings


def _audio(value: str) -> dict[str, Any]:
    if value.endswith("|"):
        return paths.audio_fields(value[:-1])
    if _ARK.search(value):
        return {"@unsupported": "the audio lies inside an ark. Write it out with Kaldi's wav-copy"}
    if segment := _WENET_SEGMENT.fullmatch(value):
        return {"@audio_path": segment[1], "@offset": segment[2], "@end": segment[3]}
    return {"@audio_path": value[1:-1] if len(value) > 2 and value[0] == value[-1] in "\"'" else value}


def _segment(value: str, recordings: dict[str, dict[str, Any]]) -> dict[str, Any] | RowError:
    parts = value.split()
    if len(parts) not in (3, 4):
        return RowError("bad_record", "its line in `segments` should be: utterance, recording, start, end")
    recording, start, end, *channel = (part.replace(",", ".") if index else part for index, part in enumerate(parts))
    audio = recordings.get(recording, {})
    segment = audio | {"@offset": start, "@end": None if re.fullmatch(r"-1(\.0*)?", end) else end}
    # After a command that picks a channel, the fifth field counts within that one.
    return segment | {"@channel": channel[0]} if channel and audio.get("@channel") is None else segment
