"""Which of a table's fields say where in its file a row lies, and whether the files bear them out."""

import contextlib
import re
from collections import Counter
from collections.abc import Collection, Mapping
from itertools import combinations, islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.audio.decode import AudioReader
from hfspeech.errors import ManifestError, RowError
from hfspeech.manifests import fields
from hfspeech.manifests.embedded import IS_CUT, Fields
from hfspeech.manifests.sources import Source
from hfspeech.manifests.times import clock_seconds
from hfspeech.progress import tell

WHOLE_FILES = "--column offset= --column end="

_SAMPLES = ("start_sample", "stop_sample")
_PARTNERS = {
    "offset": ("end", "duration"),
    "end": ("offset",),
    "duration": ("offset",),
    "start_sample": ("stop_sample",),
    "stop_sample": ("start_sample",),
}
TIME_COLUMNS = tuple(_PARTNERS)
_START, _END = re.compile("^(?:start|begin|onset)"), re.compile("^(?:end|stop|finish)")
_OTHER_STARTS = ("begin", "start_", "onset")
_LIKE_A_TIME = re.compile(r"[-+]?\.?\d[\d.,:]*(?:e[-+]?\d+)? ?s?")
_VALUES_TRIED, _FILES_TRIED = 64, 8
_SAME_SECONDS, _ROUNDING_SECONDS = 0.1, 0.15
_DAY_SECONDS = 86_400
_SHORTEST_SPEECH_SECONDS = 0.01


def says_whole_files(chosen: Mapping[str, str]) -> bool:
    return chosen.get("offset") == chosen.get("end") == ""


class TimeColumns:
    """For one manifest. `taken` is the best key that each column has had, which the caller keeps up to date."""

    def __init__(self, source: Source, taken: Mapping[str, str]) -> None:
        self._source, self._taken = source, taken
        self._chosen, self._advice = source.manifest.options.columns, source.manifest.options.advice
        self._holds_times: dict[str, bool] = {}  # as a field's first values decide
        self._guessed: set[str] = set()  # the keys that are neither chosen nor of a usual name
        self._told: set[str] = set()
        self._has_cut_files: bool | None = None
        self._has_checked_scale = False

    def choose(self, keys: Collection[str], records: list[Fields]) -> dict[str, list[str]]:
        """Of all the keys so far, each column's, best first. A name that is not usual needs times and a partner."""
        found = {column: fields.listed_keys(column, keys, self._chosen) for column in TIME_COLUMNS}
        if says_whole_files(self._chosen):
            return found | {column: [] for column in _SAMPLES}
        if IS_CUT in keys or "@start_sample" in keys:
            return found
        named = {
            column: [key for key in fields.keys_for(column, keys, self._chosen) if key not in found[column]]
            for column in TIME_COLUMNS
        }
        named = {column: [key for key in own if self._is_timed(key, records)] for column, own in named.items()}
        starts = [*found["offset"], *named["offset"]]
        onsets, offsets = ([key for key in starts if word in key.lower()] for word in ("onset", "offset"))
        if onsets and offsets and not found["end"] + named["end"]:  # as linguists say
            found["offset"], named["offset"], named["end"] = [], onsets, [] if "end" in self._chosen else offsets
        for column, partners in _PARTNERS.items():
            if column in _SAMPLES and (found["offset"] or {"offset", "end"} & self._chosen.keys()):
                continue
            if any(found[partner] + named[partner] for partner in partners):
                found[column] += named[column]
                self._guessed.update(named[column])
        return found

    def _is_timed(self, key: str, records: list[Fields]) -> bool:
        """True also of a field that has been empty so far."""
        if key not in self._holds_times:
            cells = (str(record.get(key)).strip().lower() for record in records)
            if values := list(islice((cell for cell in cells if cell not in fields.NO_NUMBER), _VALUES_TRIED)):
                self._holds_times[key] = 2 * sum(map(bool, map(_LIKE_A_TIME.fullmatch, values))) >= len(values)
        return self._holds_times.get(key, True)

    def read(
        self, column: str, keys: list[str], records: list[Fields], unused: dict[str, None], faults: dict[int, RowError]
    ) -> pa.Array:
        """Each key in its own unit. A guessed one stays `unused`, so that --where can ask for it in that unit."""
        times = pa.nulls(len(records), fields.COLUMNS[column])
        if usual := [key for key in keys if key not in self._guessed]:
            times = fields.to_column(column, usual[0], fields.take(records, usual, unused), faults)
        for key in (key for key in keys if key in self._guessed):
            rows = zip(records, times.is_null().to_pylist(), strict=True)
            values = [record.get(key) if is_empty else None for record, is_empty in rows]
            times = pc.coalesce(times, fields.to_column(column, key, values, faults))
        return times

    def check_unused(self, unused: Collection[str], records: list[Fields]) -> None:
        """Where no start is taken, other fields may be times all the same."""
        if {"offset", "start_sample"} & self._taken.keys() or {"offset", "end"} & self._chosen.keys():
            return
        place, names = self._source.place, {fields.canonical(key): key for key in unused if key[:1] != "@"}
        for key in (key for name, key in names.items() if "end" in self._taken and name.startswith(_OTHER_STARTS)):
            raise ManifestError(
                f"{place} has `{key}` and `{self._taken['end']}`. To cut the audio at those times, "
                + self._advice(
                    f"pass --column offset={key}. If the clips are cut already, pass --column end=.",
                    f"rename `{key}` to `offset`. If the clips are cut already, remove both fields.",
                )
            )
        if IS_CUT in unused or "audio_path" not in self._taken:
            return
        ends = {_END.sub("", name): key for name, key in names.items() if _END.match(name)}
        for name, start in names.items():
            end = ends.get(_START.sub("", name)) if _START.match(name) else None
            if end and all(self._is_timed(key, records) and key in self._holds_times for key in (start, end)):
                raise ManifestError(
                    f"{place} has `{start}` and `{end}`, in no known unit. To cut the audio there, give them in "
                    + self._advice(
                        f"seconds, and pass --column offset={start!r} --column end={end!r}. To read each file whole, "
                        f"pass {WHOLE_FILES}.",
                        "seconds, as `start` and `end`. To read each file whole, remove both fields.",
                    )
                )
        if pair := self._clock_pair([*names.values()], records):
            start, end = pair
            raise ManifestError(
                f"{place} lists a file several times, and `{start}` and `{end}` look like times. To cut it there, "
                + self._advice(
                    f"pass --column offset={start!r} --column end={end!r}. Only if each row's text is all that its "
                    f"file says, pass {WHOLE_FILES}.",
                    "rename them `start` and `end`. To read each file whole, remove both fields.",
                )
            )
        for key in (key for column in ("offset", "end") for key in fields.keys_for(column, unused, self._chosen)):
            if self._holds_times.get(key) and key not in self._told:
                self._told.add(key)
                remedy = self._advice("name it with --column offset=NAME or end=NAME", "add the other one")
                tell(f"`{key}` in {self._source.name} is one time without the other. If it is to cut rows, {remedy}.")

    def _clock_pair(self, keys: list[str], records: list[Fields]) -> tuple[str, str] | None:
        """Two fields of any name that hold clock times, one after the other, which differ among a file's rows."""
        records = records[:_VALUES_TRIED]
        files = [str(record.get(self._taken["audio_path"])) for record in records]
        cells = {key: [str(record.get(key)) for record in records] for key in keys}
        clocks = {key: [clock_seconds(cell) if ":" in cell else None for cell in cells[key]] for key in keys}
        for start, end in combinations((key for key in keys if any(clocks[key])), 2):
            rows = zip(files, clocks[start], clocks[end], strict=True)
            spans = {(file, first, last) for file, first, last in rows if first is not None and last and first < last}
            if 2 * len(spans) > len(records) and len({file for file, _, _ in spans}) < len(spans):
                return start, end
        return None

    def settle(self, columns: dict[str, pa.Array], faults: dict[int, RowError], are_our_own: bool) -> None:
        """Fold `end` into `duration`, once the files are located. Our own rows have an `end` only from the user."""
        self._reject_half_times(columns, faults)
        if "end" in columns:
            end = columns.pop("end")
            if not are_our_own:
                self._reject_contradictions(pc.subtract(end, columns["offset"]), columns["duration"], faults)
            columns["offset"] = pc.if_else(end.is_valid(), columns["offset"].fill_null(0.0), columns["offset"])
            columns["duration"] = pc.coalesce(pc.round(pc.subtract(end, columns["offset"]), 9), columns["duration"])
        if self._taken.get("offset", "@")[0] != "@" and not are_our_own and not self._has_checked_scale:
            self._check_scale(columns)
        # A format's own start, such as NeMo's `offset`, is beyond doubt.
        start = self._taken.get("offset") or self._taken.get("start_sample", "@")
        if start[0] != "@" and fields.canonical(start) != "offset" and "offset" not in self._chosen:
            self._spare_cut_files(columns)

    def _check_scale(self, columns: dict[str, pa.Array]) -> None:
        """A spreadsheet keeps a time as a fraction of a day, and takes `0:55` for 55 minutes."""
        self._has_checked_scale = True
        rows = zip(*(columns[name].to_pylist() for name in ("audio_path", "offset", "duration")), strict=True)
        places = [place for place in rows if None not in place and place[2] > 0]
        found = f"{self._source.place}: `{self._taken['offset']}` and the other times"
        if places and all(start < 1 and length < _SHORTEST_SPEECH_SECONDS for _, start, length in places):
            raise ManifestError(
                f"{found} give every row under {_SHORTEST_SPEECH_SECONDS} s. A spreadsheet keeps times as fractions of "
                f"a day: format those columns as [h]:mm:ss.000, or multiply them by {_DAY_SECONDS}."
            )
        if all(start % 60 == length % 60 == 0 for _, start, length in places):
            tried = places[:: 1 + len(places) // _FILES_TRIED]
            as_read = [*_placings(tried, ("offset", "duration")).values()]
            as_meant = _placings(
                [(path, start / 60, length / 60) for path, start, length in tried], ("offset", "duration")
            )
            if (
                2 * as_read.count("outside") > len(as_read)
                and "outside" not in as_meant.values()
                and "whole" not in as_read
            ):
                raise ManifestError(
                    f"{found} are all whole minutes, and most lie past their files' ends. A spreadsheet takes 0:55 for "
                    "55 minutes: write it as 0:00:55, or give seconds."
                )

    def _reject_half_times(self, columns: dict[str, pa.Array], faults: dict[int, RowError]) -> None:
        """In a table with a start and an end, an empty one of them would be taken for the file's own."""
        for first, last in (("offset", "end"), _SAMPLES):
            start, end = self._taken.get(first, "@"), self._taken.get(last, "@")
            if last not in self._taken and start in self._guessed:
                end = self._taken.get("duration", "@")
            if "@" in (start[0], end[0]):
                continue
            has_start, has_end = (
                columns.get(name, pa.nulls(len(columns["offset"]))).is_valid() for name in (first, last)
            )
            has_length = has_end if first in _SAMPLES else pc.or_(has_end, columns["duration"].is_valid())
            fault = RowError("bad_segment", f"only one of `{start}` and `{end}` is given. Fill in the other")
            for row in tables.positions(pc.if_else(has_start, pc.invert(has_length), has_end)):
                faults.setdefault(row, fault)

    def _reject_contradictions(self, spans: pa.Array, durations: pa.Array, faults: dict[int, RowError]) -> None:
        end, duration = self._taken["end"], self._taken.get("duration", "@")
        if "@" in (end[0], duration[0]) or "end" in self._chosen:
            return
        remedy = self._advice("Pass --column duration= or --column end= to ignore one", "Remove the wrong field")
        for row in tables.positions(pc.greater(pc.abs(pc.subtract(spans, durations)), _ROUNDING_SECONDS)):
            lengths = f"{spans[row].as_py():g} s by `{end}` and {durations[row].as_py():g} s by `{duration}`"
            faults.setdefault(row, RowError("bad_segment", f"it lasts {lengths}. {remedy}"))

    def _spare_cut_files(self, columns: dict[str, pa.Array]) -> None:
        """Times beside a clip that is cut already tell only where it came from. A few files show if there are any."""
        times = _SAMPLES if "start_sample" in columns and "stop_sample" in columns else ("offset", "duration")
        places = list(zip(*(columns[name].to_pylist() for name in ("audio_path", *times)), strict=True))
        parts = Counter(path for path, _, _ in set(places))
        alone = [place for place in dict.fromkeys(places) if None not in place and parts[place[0]] == 1]
        if not self._has_cut_files:
            late = [place for place in alone if place[1] > _SAME_SECONDS]
            tried = list(_placings(late[:: 1 + len(late) // _FILES_TRIED], times).values())
            is_first, self._has_cut_files = self._has_cut_files is None, "whole" in tried
            if self._has_cut_files:
                tell(f"Files that are as long as their rows in {self._source.name} are taken as cut already.")
            elif is_first and tried.count("outside") > max(1, len(tried) / 2):
                raise ManifestError(
                    f"{self._source.place}: most rows start after their files end. If the clips are cut already, "
                    + self._advice(f"pass {WHOLE_FILES}.", "remove the times.")
                    + " Otherwise give the times in seconds, or name their unit, as in `start_ms` or `start_sample`."
                )
        if self._has_cut_files:
            placings = _placings(alone, times)
            is_whole = pa.array([placings.get(place) == "whole" for place in places])
            for name in {"offset", *times} - {"duration"}:
                columns[name] = pc.if_else(is_whole, None, columns[name])


def _placings(places: list[tuple[Any, ...]], times: tuple[str, str]) -> dict[tuple[Any, ...], str]:
    """For each path with its two `times` whose file can be read: is it the `whole` file, a `part` or `outside`?"""
    placings = {}
    with AudioReader() as reader:
        for path, first, second in places:
            with contextlib.suppress(RowError):
                samples, rate = reader.header(path)
                start, length = (first / rate, (second - first) / rate) if times == _SAMPLES else (first, second)
                is_whole, is_outside = abs(samples / rate - length) <= _SAME_SECONDS, start >= samples / rate
                placings[path, first, second] = "whole" if is_whole else "outside" if is_outside else "part"
    return placings
