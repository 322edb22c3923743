"""Whisper's timestamps: from a row's `segments` to text such as `<|0.00|> One.<|1.20|>`."""

import json
import math
import re
from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

from hfspeech.errors import RowError

TIMESTAMP = re.compile(r"<\|(\d+\.\d+)\|>")

_STEPS_A_SECOND = 50
_LAST_STEP = 30 * _STEPS_A_SECOND
_OVERSHOOT_SECONDS = 0.1  # a segment that ends later than this after the audio was cut off


class Segment(NamedTuple):
    text: str
    start: float  # seconds from the row's start
    end: float


def has_timestamps(text: str) -> bool:
    return bool(TIMESTAMP.search(text))


def timestamp_index(seconds: str) -> int:
    """The place of the token `<|seconds|>` among the timestamps."""
    step = float(seconds) * _STEPS_A_SECOND
    if step > _LAST_STEP or abs(step - round(step)) > 1e-6:
        raise RowError("bad_segment", f"<|{seconds[:20]}|> is not a timestamp: they go from 0 to 30 in steps of 0.02")
    return round(step)


def parse_segments(cell: Any) -> list[Segment]:
    """From a list of `{"text", "start", "end"}`, or from its JSON, as a CSV holds it."""
    try:
        listed = json.loads(cell) if cell and isinstance(cell, str) else cell or []
        segments = [Segment(part["text"].strip(), float(part["start"]), float(part["end"])) for part in listed]
        if all(math.isfinite((abs(start) + abs(end)) * _STEPS_A_SECOND) for _, start, end in segments):
            return segments
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError, RecursionError):
        pass
    raise RowError("bad_segment", "each of `segments` needs a text, and a start and an end in seconds")


def with_timestamps(segments: Sequence[Segment], duration: float | None, space: str) -> str:
    """`<|0.00|> One.<|1.20|><|1.50|> Two.<|2.40|>`. A last segment that the audio cuts off gives only its start."""
    spoken = [segment for segment in segments if segment.text]
    if not spoken:
        raise RowError("empty_text", "the segments have no text")
    times = [time for segment in spoken for time in (segment.start, segment.end)]
    steps = [round(time * _STEPS_A_SECOND) for time in times]
    if any(earlier > later for earlier, later in pairwise([0, *steps])):
        raise RowError("bad_segment", "the segments overlap, or are not in the order of time from 0")
    if duration is not None:
        if len(spoken) > 1 and times[-2] < duration < times[-1] - _OVERSHOOT_SECONDS:
            times, steps = times[:-1], steps[:-1]
        if times[-1] > duration + _OVERSHOOT_SECONDS:
            raise RowError("bad_segment", f"the segments run to {times[-1]:.2f} s, but the audio to {duration:.2f} s")
        steps = [min(step, round(duration * _STEPS_A_SECOND)) for step in steps]
    if steps[-1] > _LAST_STEP:
        raise RowError("too_long", f"the segments run to {times[-1]:.2f} s, and Whisper's timestamps end at 30 s")
    stamps = [f"<|{step / _STEPS_A_SECOND:.2f}|>" for step in steps]
    parts = []
    for segment, start, end in zip_longest(spoken, stamps[::2], stamps[1::2]):
        parts.append(f"{start}{space}{segment.text}{end}" if end else start)
    return "".join(parts)
