"""SpeechBrain's CSV and JSON, in which `start` and `stop` count samples."""

import re
from collections.abc import Iterator

from hfspeech.manifests import delimited, fields
from hfspeech.manifests.formats import table
from hfspeech.manifests.manifest import Manifest, Record

_PLACEHOLDER = re.compile(r"^(?:\{\w+\}|\$\w+)[/\\]*")  # stands for the audio root


def matches(manifest: Manifest) -> bool:
    header = delimited.find_header(manifest)
    if header is None:
        return "@id" in manifest.first_keys
    # With `end` in place of `stop`, it is someone's own table, in seconds.
    return header.has("id", "wav") and (header.has("stop") or (header.has("duration") and not header.has("start")))


def read(manifest: Manifest) -> Iterator[Record]:
    for source, record in table.read(manifest):
        if isinstance(record, dict):
            keys = {fields.canonical(key): key for key in record}
            ends = fields.keys_for("end", record, manifest.options.columns)
            if ends and keys.get("stop", ends[0]) in ends:  # with an `end`, they are someone's own, in seconds
                keys |= {"start": "", "stop": ""}
            start, stop, length = (record.pop(keys.get(name, ""), None) for name in ("start", "stop", "length"))
            record.setdefault(keys.get("duration", "duration"), length)
            if "audio_path" not in manifest.options.columns and "wav" in keys:
                record["@audio_path"] = record.pop(keys["wav"])
            for key in fields.keys_for("audio_path", record, manifest.options.columns)[:1]:
                audio = record[key]
                if isinstance(audio, dict):
                    audio, start, stop = map(audio.get, ("file", "start", "stop"))
                record[key] = _PLACEHOLDER.sub("", audio) if isinstance(audio, str) else audio
            if start is not None or stop is not None:
                record |= {"@start_sample": start or 0, "@stop_sample": None if stop == start else stop}
        yield source, record
