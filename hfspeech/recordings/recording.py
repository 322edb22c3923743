"""One recording with whatever text came with it, and what became of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hfspeech.errors import RowError
from hfspeech.manifests.timed.cues import Entry
from hfspeech.recordings.sound import AudioLocation

ManifestRow = dict[str, Any]  # a line of the manifest, without the path of its audio
RejectLine = dict[str, Any]


@dataclass(frozen=True)
class InputRecording:
    id: str
    source: str  # the file that gave its text, or the manifest and line; for messages
    audio: AudioLocation
    text: str = ""
    cues: tuple[Entry, ...] = ()
    shares_text: bool = False  # it is one chapter, and the text is the whole book
    labels: Mapping[str, Any] = field(default_factory=dict)  # true of any part of it, such as the speaker
    other_fields: Mapping[str, Any] = field(default_factory=dict)  # true only of the whole
    fault: RowError | None = None  # why it cannot be used

    @classmethod
    def broken(cls, name: str, source: str, fault: RowError) -> "InputRecording":
        return cls(name, source, AudioLocation(""), fault=fault)


@dataclass(frozen=True)
class Outcome:
    rows: list[ManifestRow]
    rejects: list[RejectLine]
    seconds: float  # of audio in
    failure: str | None = None  # why the whole recording was lost
