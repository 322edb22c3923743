"""A transcript in a `.txt` or `.lab` file: its words, without the times that many programs put before them."""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

import regex

from hfspeech.errors import ManifestError
from hfspeech.files import read_text
from hfspeech.limits import MAX_TRANSCRIPT_BYTES, NEARLY_ALL
from hfspeech.manifests.timed.cues import COLOURS, check_size
from hfspeech.manifests.timed.turns import NAME, SURE_LABEL

_NUMBER = r"\d+(?:[.,]\d+)?(?:e[-+]?\d+)?"
_CLOCK = r"(?:\d+:)+\d+(?:[.,]\d+)?"
_BETWEEN_NUMBERS = re.compile(rf"(?P<start>{_NUMBER})\s+(?P<end>{_NUMBER})(?:\s+(?P<label>.*))?")
_BETWEEN_CLOCKS = re.compile(rf"\[?{_CLOCK}\s*-+>\s*{_CLOCK}\]?\s*(?P<label>.*)")
_FEWEST_SAMPLES = 1000

_LINE = re.compile(r"\S[^\n\r]*")
_LINES_SAMPLED = 200
_MOMENT = r"(?:\d+:\d\d:\d\d|\d+:\d\d[.,]\d|0\d?:\d\d)[\d.,]*+"  # unlike 10:30, or chapter and verse
_TIME_FIELDS = re.compile(r"(?:^|[\t|;])\"?\d[\d:.,]*+\"?[\t|;] ?\"?\d[\d:.,]*+\"?(?:[\t|;]|$)")
_ARROW = re.compile(r"\d\S{0,2}\s*-->|-->\s*\d")
_SPAN = r"\d+\.\d++s?[\s,>–-]+\d+\.\d"
# Where a program puts a time. Anywhere else it is a number that someone says.
_TIME_IN_LINE = regex.compile(
    rf"(?:^\W*|[\t|;\[] ?|  |[^\d\s],)\"?(?P<time>{_MOMENT}|{_SPAN})"  # at the edge of a field
    rf"|^(?:{NAME.pattern}|\d+\.?)(?::| -)? \(?"  # after a name or a count
    rf"(?P<time>{_MOMENT}(?=\)|:?$| ?[-–])|\d+:\d\d:\d\d|{_SPAN})"
    r"|^(?:\S+ ){1,3}(?P<time>\d+\.\d+) \d+\.\d"
    r"|(?:^|\S,)(?P<time>\d+),\d+,[^\d\s]"
)
_SHARE_OF_TIMED_LINES = 0.25  # as in subtitles with two lines of text to a cue


class Transcript(NamedTuple):
    text: str  # with its line breaks
    was_timed: bool


def read_transcript(path: Path, *, keeps_speakers: bool = False) -> Transcript:
    """HTK's, Festival's, TIMIT's, Audacity's and whisper.cpp's times are left out. With any others it raises."""
    check_size(path, MAX_TRANSCRIPT_BYTES)
    text = COLOURS.sub("", read_text(path)).strip()
    head = [match[0].rstrip() for match in itertools.islice(_LINE.finditer(text), _LINES_SAMPLED)]
    labels = None if _labels(head) is None else _labels([line.rstrip() for line in _LINE.findall(text)])
    has_more_fields = labels and path.suffix.lower() == ".txt" and any("\t" in label for label in labels)
    if (labels is None or has_more_fields) and (line := _timed_line(head)):
        raise ManifestError(
            f"{path} has times among its words, as in {line[:60]!r}. If it is a table, begin it with a header that "
            "names one column each `start`, `end` and `text`, and any `speaker`. If it is subtitles, name it .srt or "
            ".vtt. Otherwise remove the times."
        )
    text = text if labels is None else "\n".join(filter(None, labels))
    return Transcript(text if keeps_speakers else SURE_LABEL.sub("", text), labels is not None)


def _timed_line(lines: list[str]) -> str | None:
    """The first, if enough of them have times: in fields of their own, or else in rising order."""
    timed = [line for line in lines if _TIME_FIELDS.search(line[:200]) or _ARROW.search(line[:40])]
    fewest = _SHARE_OF_TIMED_LINES * len(lines)
    if timed and len(timed) >= fewest:
        return timed[0]
    matches = [match for line in lines if (match := _TIME_IN_LINE.search(line[:200]))]
    rises = [_whole_seconds(a["time"]) <= _whole_seconds(b["time"]) for a, b in itertools.pairwise(matches)]
    are_times = len(matches) >= max(2, fewest) and sum(rises) >= NEARLY_ALL * len(rises)
    return matches[0].string if are_times else None


def _whole_seconds(time: str) -> int:
    parts = re.split("[.,]", time)[0].split(":")
    return sum(int(part) * 60**place for place, part in enumerate(reversed(parts)))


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
