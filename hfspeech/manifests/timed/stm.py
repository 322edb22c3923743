"""NIST's STM: `recording channel speaker start end [<labels>] text` on each line."""

import re
from pathlib import Path

from hfspeech.errors import RowError
from hfspeech.files import read_lines
from hfspeech.manifests.timed.cues import Cue, NumberedCue, checked

_CHANNELS = {"a": 0, "b": 1} | {str(number + 1): number for number in range(9)}
_LABELS = re.compile(r"<(?:[^<>\s]*,[^<>\s]*|[oO]?|NA)>")  # but not a word such as <unk>
_NOT_SPEECH = "ignore_time_segment_in_scoring"


def read(path: Path) -> list[NumberedCue]:
    entries: list[NumberedCue] = []
    for number, line in enumerate(read_lines(path), 1):
        line = line.removeprefix("\ufeff").strip()
        if not line or line.startswith(";;"):
            continue
        try:
            recording, channel, speaker, start, end, *words = line.split()
            times = float(start), float(end)
        except ValueError:
            entries.append((number, RowError("bad_record", "expected: recording channel speaker start end text")))
            continue
        text = " ".join(words[1:] if words and _LABELS.fullmatch(words[0]) else words)
        if text and text.lower() != _NOT_SPEECH:
            cue = Cue(text, *times, speaker, channel=_CHANNELS.get(channel.lower()), recording=recording)
            entries.append((number, checked(cue)))
    return entries
