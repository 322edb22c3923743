"""The rows of manifests and datasets, as recordings."""

import json
from collections.abc import Iterable, Iterator

from hfspeech.audio.decode import AudioReader
from hfspeech.errors import RowError
from hfspeech.manifests.fields import LANGUAGE
from hfspeech.manifests.manifest import ReadOptions
from hfspeech.manifests.reading import read_chunks
from hfspeech.manifests.sources import Readable
from hfspeech.recordings.recording import InputRecording
from hfspeech.recordings.sound import AudioLocation
from hfspeech.stages.segments import Segment, segments

_LABELS = {"speaker": "speaker", LANGUAGE: "language", "transcribed_by": "transcribed_by", "manifest_split": "split"}
_USED = {
    *_LABELS,
    *("id", "source", "text", "language", "audio", "audio_path", "offset", "duration", "channel", "unsupported"),
    *("start_sample", "stop_sample", "features_path", "alignment_error", "phone_ends", "marks_long_pauses"),
}


def listed_recordings(manifests: Iterable[Readable]) -> Iterator[InputRecording]:
    """One for each row, broken or not."""
    with AudioReader() as reader:
        for table, faults in read_chunks(manifests, ReadOptions(needs_text=False, has_flags=False)):
            for position, (row, segment) in enumerate(zip(table.to_pylist(), segments(table), strict=True)):
                name = row["id"] or row["source"]
                try:
                    if position in faults:
                        raise faults[position]
                    audio = _audio(segment, reader)
                except RowError as fault:
                    yield InputRecording.broken(name, row["source"], fault)
                    continue
                labels = {label: row[key] for key, label in _LABELS.items() if row.get(key) is not None}
                others = {key: value for key, value in row.items() if _is_worth_keeping(key, value)}
                yield InputRecording(
                    name, row["source"], audio, row["text"].strip(), labels=labels, other_fields=others
                )


def _audio(segment: Segment, reader: AudioReader) -> AudioLocation:
    if segment.source is None:
        segment.read(reader)  # raises, saying why there is no audio
    segment = segment.in_seconds(reader)
    return AudioLocation(segment.source or "", segment.offset, segment.duration, segment.channel)


def _is_worth_keeping(name: str, value: object) -> bool:
    if name in _USED or name.startswith("@") or value is None:
        return False
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return True
