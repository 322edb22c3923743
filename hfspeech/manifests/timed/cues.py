"""A stretch of a recording with what is said in it, whichever format it came from."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from hfspeech.errors import RowError


class TimedPhrase(NamedTuple):
    """A word or a sentence, and its times in seconds."""

    text: str
    start: float
    end: float


@dataclass(frozen=True)
class Cue:
    text: str
    start: float  # seconds into the recording
    end: float
    speaker: str | None = None
    starts_turn: bool = False  # someone else begins to speak, who may have no name
    channel: int | None = None
    recording: str | None = None  # the audio's name, in a format that states it
    words: tuple[TimedPhrase, ...] = ()
    language: str | None = None
    transcribed_by: str | None = None


NumberedCue = tuple[int, Cue | RowError]  # a line (in JSON and TextGrids, a count of cues), and its cue or its fault


def checked(cue: Cue) -> Cue | RowError:
    if 0 <= cue.start < cue.end < math.inf:
        return cue
    return RowError("bad_segment", f"the cue runs from {cue.start:g} to {cue.end:g} s; it must end after it starts")
