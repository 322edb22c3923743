"""A transcript in a file of its own, without the times that label files put before their words."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hfspeech.errors import HfspeechError
from hfspeech.files import read_text

_NUMBER = r"\d+(?:[.,]\d+)?(?:e[-+]?\d+)?"
_CLOCK = r"(?:\d+:)+\d+(?:[.,]\d+)?"
_BETWEEN_NUMBERS = re.compile(rf"(?P<start>{_NUMBER})\s+(?P<end>{_NUMBER})(?:\s+(?P<label>.*))?")
_BETWEEN_CLOCKS = re.compile(rf"\[?{_CLOCK}\s*-+>\s*{_CLOCK}\]?\s*(?P<label>.*)")
_FEWEST_SAMPLES = 1000


class Transcript(NamedTuple):
    text: str
    was_timed: bool


def read_transcript(path: Path) -> Transcript:
    """The file's words on one line. HTK's, Festival's, TIMIT's, Audacity's and whisper.cpp's times are left out."""
    lines = [line.strip() for line in read_text(path).splitlines() if line.strip()]
    labels = _labels(lines)
    return Transcript(" ".join(" ".join(lines if labels is None else labels).split()), labels is not None)


def best_transcript(paths: Sequence[Path]) -> Path:
    """The first, unless it is a `.lab` with times: that labels phones or stretches of speech, so another is better."""
    with contextlib.suppress(HfspeechError):  # it is reported when the file is read for its words
        if len(paths) > 1 and paths[0].suffix.lower() == ".lab" and read_transcript(paths[0]).was_timed:
            return paths[1]
    return paths[0]


def _labels(lines: list[str]) -> list[str] | None:
    """What follows the times, if every line has them."""
    has_header = "#" in lines[:-1]  # Festival's, whose lines then give an end and a colour
    if has_header:
        lines = lines[lines.index("#") + 1 :]
    for pattern in (_BETWEEN_CLOCKS, _BETWEEN_NUMBERS):
        matches = [match for line in lines if (match := pattern.fullmatch(line))]
        if lines and len(matches) == len(lines) and (has_header or pattern is _BETWEEN_CLOCKS or _are_times(matches)):
            return [match["label"] or "" for match in matches]
    return None


def _are_times(matches: list[re.Match[str]]) -> bool:
    """People say numbers too: `1 2 3` and `19 20 people came` are transcripts."""
    spans = [[float(match[edge].replace(",", ".")) for edge in ("start", "end")] for match in matches]
    starts = [start for start, _ in spans]
    if starts != sorted(starts) or any(end < start for start, end in spans):
        return False
    if not any(character.isalpha() for match in matches for character in match["label"] or ""):
        return False
    in_seconds = not all(match["end"].isdecimal() for match in matches)
    in_samples = spans[-1][1] - starts[0] >= _FEWEST_SAMPLES
    return in_seconds or in_samples or (len(spans) > 1 and starts[0] == 0)
