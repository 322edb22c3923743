"""SRT and WebVTT. pysubs2 reads each cue's times; markup, voices and rolling captions are dealt with here."""

import html
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from hfspeech.errors import ManifestError, RowError
from hfspeech.files import read_lines
from hfspeech.manifests.timed.cues import Cue, NumberedCue, checked

_TIMING = re.compile(r"\s*(?:\d+:\d[\d:.,]*\s*[-–—]+\s*>|[\d:.,-]+\s*-->)")  # a damaged one too, to report it
_NOT_A_CUE = re.compile(r"\ufeff?(?:WEBVTT|NOTE|STYLE|REGION)(?:\s|$)")
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s([^<>]+)>")
# Only what is known to be markup, since `<unk>`, `{a, b}` and `x < y` are text.
_MARKUP = re.compile(
    r"<[\d:.]+>"  # a word's time
    r"|<rt>[^<]*(?:</rt>)?"  # a reading aid above a word
    r"|</?(?:[bcipsuv]|em|strong|span|font|lang|ruby)(?:[\s.][^<>]*)?>"
    r"|\{(?:\\|[cfsy]:)[^{}]*\}",  # the styles of ASS and MicroDVD
    re.IGNORECASE,
)
_BREAK = re.compile(r"\n|\\N|(?i:<br ?/?>)")
_NEW_TURN = ">>"
_TOUCHING_SECONDS = 0.05


def read(path: Path) -> list[NumberedCue]:
    lines = read_lines(path)
    entries = [(number, _parse(block)) for number, block in _blocks(lines, path.suffix.lower() == ".vtt")]
    if not entries and any(line.strip() for line in lines) and not lines[0].startswith("WEBVTT"):
        raise ManifestError(f"{path} has no line of times, such as 00:00:01,000 --> 00:00:02,500. Is it subtitles?")
    cues = {number: cue for number, cue in entries if isinstance(cue, Cue)}
    faults: list[NumberedCue] = [(number, fault) for number, fault in entries if isinstance(fault, RowError)]
    spoken = {number: _on_one_line(cue) for number, cue in _without_repeats(cues).items() if cue.text}
    found: list[NumberedCue] = [(number, checked(cue)) for number, cue in _without_lingering(spoken).items()]
    return sorted(found + faults, key=lambda entry: entry[0])


def _blocks(lines: list[str], is_webvtt: bool) -> Iterator[tuple[int, list[str]]]:
    """Each line of times with its number, and the lines of text under it."""
    starts = [index for index, line in enumerate(lines) if _TIMING.match(line)]
    is_counted = bool(starts) and _ends_with_count(lines[: starts[0]])
    for start, stop in itertools.pairwise([*starts, len(lines)]):
        body = lines[start + 1 : stop]
        # What stands above the next cue's times is that cue's name: a count or, in WebVTT, any line.
        is_named = len(body) > 1 and not body[-2] and (is_webvtt or body[-1].isdigit())
        if stop < len(lines) and is_named and body[-1]:
            body.pop()
        elif stop < len(lines) and is_counted and not is_webvtt and _ends_with_count(body):
            body = [line for line in body if line.strip()][:-1]
        if is_webvtt:
            notes = (at for at in range(1, len(body)) if not body[at - 1].strip() and _NOT_A_CUE.match(body[at]))
            body = body[: next(notes, None)]
        yield start + 1, [lines[start], *body]


def _ends_with_count(lines: list[str]) -> bool:
    return next((line for line in reversed(lines) if line.strip()), "").strip("\ufeff \t\r").isdigit()


def _parse(block: list[str]) -> Cue | RowError:
    """The cue keeps its line breaks, by which repeats are found."""
    import pysubs2

    timing, body = block[0], "\n".join(block[1:])
    dialect = "srt" if re.match(r"\s*\d+:\d+:", timing) else "vtt"  # only WebVTT may leave the hours out
    events = pysubs2.SSAFile.from_string(f"{timing}\ntext", dialect).events
    if len(events) != 1 or timing.lstrip().startswith("-"):
        return RowError("bad_record", f"cannot read the times {timing.strip()[:60]!r}; write 00:00:01,000 --> ...")
    text = _MARKUP.sub("", body).replace(r"\h", " ")  # a hard space
    lines = (" ".join(html.unescape(line).split()) for line in _BREAK.split(text))
    voices = {html.unescape(name).strip() for name in _VOICE.findall(body)}
    speaker = " + ".join(sorted(voices)) or None
    return Cue("\n".join(filter(None, lines)), events[0].start / 1000, events[0].end / 1000, speaker)


def _without_repeats(cues: dict[int, Cue]) -> dict[int, Cue]:
    """Rolling captions show each line again above the next. Keep it where it first appears."""
    fresh = {}
    for previous, (number, cue) in zip(cues.values(), list(cues.items())[1:], strict=False):
        before, lines = previous.text.split("\n"), cue.text.split("\n")
        repeated = next((count for count in (3, 2, 1) if count <= len(lines) and before[-count:] == lines[:count]), 0)
        if repeated and cue.text and cue.start - previous.end < _TOUCHING_SECONDS:
            fresh[number] = replace(cue, text="\n".join(lines[repeated:]))
    # People repeat themselves too, but not in every other cue.
    is_rolling = 2 * len(fresh) >= len(cues) - 1 and any(cue.text for cue in fresh.values())
    return cues | fresh if is_rolling else cues


def _without_lingering(cues: dict[int, Cue]) -> dict[int, Cue]:
    """Other automatic captions leave each line on the screen while the next is spoken. End it there."""
    shortened = {
        number: replace(cue, end=following.start)
        for (number, cue), following in zip(cues.items(), list(cues.values())[1:], strict=False)
        if cue.start < following.start < cue.end and cue.speaker == following.speaker
    }
    return cues | shortened if 2 * len(shortened) > len(cues) else cues


def _on_one_line(cue: Cue) -> Cue:
    text = " ".join(cue.text.replace(_NEW_TURN, " ").split())
    return replace(cue, text=text, starts_turn=cue.text.startswith(_NEW_TURN))
