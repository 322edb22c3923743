"""A row's times as tables give them: under many names, in the unit that the name says, or as on a clock."""

import contextlib
import functools
import re
from typing import NamedTuple

# Corpora that say `begin_time` have often cut their clips.
_EDGES = {
    "offset": "offset|start|begin(?!_time$)|onset|from|tmin|time_in(?=$|_[hm]+_)|in_(?:time|point)",
    "end": "end|stop|finish|to|tmax|time_out|out_(?:time|point)",
    "duration": "duration|dur",
}
_ON_A_CLOCK = "(?:hh?_)?mm?_ss(?:_(?:s+|0+|ms|mmm|fff))?"
_IN_SECONDS = {"": 1.0, f"s|secs?|seconds?|{_ON_A_CLOCK}": 1.0, "ms|msecs?|millis|milliseconds?": 0.001}
_CLOCK = re.compile(r"(?:(\d{1,3}):)?(\d{1,4}):([0-5]\d(?:[.,]\d+)?)")


class TimeName(NamedTuple):
    column: str
    seconds: float  # in its unit
    is_stated: bool = True  # or else the unit is assumed


@functools.lru_cache(maxsize=4096)
def time_name(canonical: str) -> TimeName | None:
    """`start_ms`, `endtime` or `segment_stop_sec`. Samples have columns of their own, as they need the file's rate."""
    if counted := re.fullmatch(r"(?:(start|begin)|end|stop)_?samples?", canonical):
        return TimeName("start_sample" if counted[1] else "stop_sample", 1.0)
    for column, edges in _EDGES.items():
        for units, seconds in _IN_SECONDS.items():
            if re.fullmatch(
                rf"(?:(?:segment|seg|utterance|time)_?)?(?:{edges})(?:_?time)?(?:_in)?_?(?:{units})", canonical
            ):
                return TimeName(column, seconds, bool(units))
    return None


def clock_seconds(value: str) -> float | None:
    """Of `00:01:02.5`, `1:02,5` or `62.5s`. None for anything else."""
    if clock := _CLOCK.fullmatch(value.strip()):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    with contextlib.suppress(ValueError):
        return float(value.strip()[:-1]) if re.fullmatch(r"\s*[\d.]{1,20} ?s\s*", value) else None
    return None
