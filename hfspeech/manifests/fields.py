"""Which of a record's fields fill which column of a row, and turning their values into that column's type."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hfspeech.audio import channels
from hfspeech.columns import AUDIO_CELL
from hfspeech.errors import HfspeechError, RowError
from hfspeech.manifests.times import clock_seconds, time_name

_STRINGS = pa.list_(pa.string())
_FRAMES = pa.list_(pa.int32())

# Every row has these, and `source`.
COMMON = {
    "id": pa.string(),
    "text": pa.string(),
    "speaker": pa.string(),
    "duration": pa.float64(),
    "audio_path": pa.string(),
    "offset": pa.float64(),  # null for a whole file, whose stated duration then cuts nothing
    "channel": pa.int64(),
}
# These appear only when a manifest gives them.
OCCASIONAL = {
    "end": pa.float64(),  # folded into `duration`
    "start_sample": pa.int64(),
    "stop_sample": pa.int64(),
    "audio": AUDIO_CELL,  # embedded in the manifest
    "unsupported": pa.string(),  # why there is no audio_path
    "features_path": pa.string(),
    "num_frames": pa.float64(),
    "num_tokens": pa.float64(),
    "phones": _STRINGS,
    "tones": _STRINGS,
    "durations": _FRAMES,
    "phone_ends": pa.list_(pa.float64()),  # seconds
    "marks_long_pauses": pa.bool_(),
    "alignment_error": pa.string(),
}
COLUMNS = COMMON | OCCASIONAL

# Working columns, which are neither stored nor part of what identifies a corpus.
WRITTEN_PATH = "@written_path"  # of the audio or the features, before any folder or extension was added
PLAIN_TEXT = "@plain_text"  # the usual field's transcript; only where another field's is preferred
FORMER_ID = "@former_id"  # the id that version 0.1 gave the row; only where that is another

# A format's module sets a column outright with the key "@column". Otherwise the first of these names does.
USUAL_NAMES = {
    "id": "id utt utt_id uttid utterance_id key",
    "text": "text txt transcript transcription sentence wrd words normalized_text tgt_text caption utterance "
    "text_normalized",
    "speaker": "speaker speaker_id spk_id spk speaker_name client_id utt2spk",
    "duration": "duration duration_s duration_sec duration_seconds seconds",
    "audio_path": "audio_filepath audio_filename audio_path audio_file wav wav_path wav_file wav_filename file_name "
    "filename audio path filepath file_path file feat",
    "offset": "offset start start_time",
    "end": "end end_time",
    "channel": "channel channel_from_0 channel_from_1",
    # These two fill no column of the same name, and their fields are still carried.
    "language": "language lang locale language_code lang_id source_lang src_lang",
    "split": "split",
}
FIRST_CHANNELS = {"channel_from_0": 0, "channel_from_1": 1}  # names that say how their numbers count
_TIMES = ("offset", "end", "duration")
_SYNONYMS = {"audio": "audio_path", "start": "offset"}
NO_NUMBER = ("", "nan", "na", "n/a", "null", "none", "-")
_LARGEST = 2.0**53  # past it, floats skip whole numbers
_ABSOLUTE_FOLDER = re.compile(r"(?<!\w)(?:[A-Za-z]:)?[/\\](?:.*[/\\])?")
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2},\d{3}")


@functools.lru_cache(maxsize=4096)
def canonical(name: str) -> str:
    """`" Audio Path "` is `"audio_path"`."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def parse_columns(columns: Mapping[str, str] | Iterable[str] | None) -> dict[str, str]:
    """From `{"text": "NAME"}` or `["text=NAME"]`. An empty name leaves the column unfilled."""
    parsed = {}
    for entry in [columns] if isinstance(columns, str) else columns or ():
        column, equals, name = (entry, "=", columns[entry]) if isinstance(columns, Mapping) else entry.partition("=")
        column = _SYNONYMS.get(canonical(column), canonical(column))
        if not equals or column not in USUAL_NAMES:
            raise HfspeechError(f"Cannot use --column {entry}. Write FIELD=NAME; the fields: {', '.join(USUAL_NAMES)}.")
        parsed[column] = "" if name is None else str(name)
    return parsed


def keys_for(column: str, keys: Iterable[str], chosen: Mapping[str, str]) -> list[str]:
    """The keys that can fill a column, best first."""
    keys = list(keys)
    listed = listed_keys(column, keys, chosen)
    if column in chosen or (listed and column not in _TIMES):
        return listed
    named = {key: canonical(key) for key in keys if key[:1] != "@"}
    if column == "audio_path":  # as an audiofolder names the files of its column `audio`
        return sorted((key for key in named if named[key].endswith("_file_name")), key=lambda key: "audio" not in key)
    taken = set(map(canonical, chosen.values()))
    timed = [key for key, name in named.items() if name not in taken and (time_name(name) or [""])[0] == column]
    plain_first = sorted(timed, key=lambda key: not re.search("start|end", named[key]))
    return listed + [key for key in plain_first if key not in listed]


def listed_keys(column: str, keys: Collection[str], chosen: Mapping[str, str]) -> list[str]:
    """Those that are chosen, or that have one of the usual names."""
    names = [canonical(chosen[column])] if column in chosen else USUAL_NAMES.get(column, "").split()
    outright = [f"@{column}"] if f"@{column}" in keys and column not in chosen else []
    return outright + [key for name in names if name for key in keys if key[:1] != "@" and canonical(key) == name]


def take(records: list[dict[str, Any]], keys: list[str], unused: dict[str, None]) -> list[Any]:
    """Each record's value for the first of the keys that it has. Keys with nothing else to give leave `unused`."""
    taken = list(map(dict.get, records, repeat(keys[0])))
    unused.pop(keys[0], None)
    for key in keys[1:] if None in taken else ():
        pairs = [(value, record.get(key)) for value, record in zip(taken, records, strict=True)]
        if all(None in pair for pair in pairs):
            unused.pop(key, None)
        taken = [other if value is None else value for value, other in pairs]
    return taken


def to_column(column: str, label: str, values: list[Any], faults: dict[int, RowError]) -> pa.Array:
    """Values that do not fit become null, and faults. `label` is the manifest's name for the field."""
    kind, is_time = COLUMNS[column], column in _TIMES
    unit = named.seconds if is_time and (named := time_name(canonical(label))) else 1.0
    first = FIRST_CHANNELS.get(canonical(label), 0) if column == "channel" else 0
    try:
        array = pa.array(values, kind)
        if _is_faithful(array, values) and not first and not (is_time and bool in map(type, values)):
            return array if unit == 1 else pc.divide(array, 1 / unit)
    except (pa.ArrowException, TypeError, OverflowError):
        pass
    convert, expected = _CONVERTERS.get(kind) or (lambda value: pa.scalar(value, kind).as_py(), f"a {kind}")
    if column == "channel":
        convert, expected = functools.partial(channel, first=first), f"a whole number from {first}, left, right or mix"
    elif is_time:
        convert, expected = functools.partial(seconds, unit), f"a time such as {62.5 / unit:g} or 00:01:02.5"
    converted = []
    for row, value in enumerate(values):
        try:
            converted.append(None if value is None or value != value else convert(value))
        except (pa.ArrowException, TypeError, ValueError, OverflowError):
            shown = _ABSOLUTE_FOLDER.sub("", f"{value!r:.200}")[:40]  # the message is saved
            faults.setdefault(row, RowError("bad_record", f"`{label.lstrip('@')}` is {shown}, not {expected}"))
            converted.append(None)
    return pa.array(converted, kind)


def _is_faithful(array: pa.Array, values: list[Any]) -> bool:
    """Arrow cuts a fraction off without a word, and takes a string for the list of its letters."""
    if array.type == pa.float64():
        return pc.all(pc.less(pc.abs(array), _LARGEST)).as_py() is not False
    if array.type == pa.int64():
        return float not in map(type, values)
    if array.type == _FRAMES:
        return array.flatten().cast(pa.float64()).equals(pa.array(values, pa.list_(pa.float64())).flatten())
    return array.type != _STRINGS or str not in map(type, values)


def _strings(value: Any) -> list[str | None]:
    if isinstance(value, str):
        raise TypeError
    return pa.scalar(value, _STRINGS).as_py()


def _frames(value: Any) -> list[int | None]:
    return pa.array([value], pa.list_(pa.float64())).cast(_FRAMES)[0].as_py()  # which refuses a fraction


def _string(value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise TypeError
    return str(value)


def number(value: Any) -> float | None:
    if isinstance(value, str):
        value = value.strip()
        if value.lower() in NO_NUMBER:
            return None
        if _THOUSANDS_OR_DECIMAL.fullmatch(value):
            raise ValueError
        value = value.replace(",", ".")
    if not abs(result := float(value)) < _LARGEST:
        raise ValueError
    return result


def seconds(unit: float, value: Any) -> float | None:
    """`unit` is the seconds in one of a plain number."""
    if isinstance(value, bool):
        raise TypeError
    if isinstance(value, str):
        if (on_clock := clock_seconds(value)) is not None:
            return on_clock
        if unit != 1 and _THOUSANDS_OR_DECIMAL.fullmatch(value.strip().replace(".", ",")):
            raise ValueError
    count = number(value)
    return count and count / (1 / unit)


def _integer(value: Any) -> int | None:
    result = number(value)
    if result is not None and not result.is_integer():
        raise ValueError
    return None if result is None else int(result)


def channel(value: Any, first: int = 0) -> int | None:
    """Counted from 0. `first` is what the table calls the first channel."""
    if isinstance(value, str) and (name := value.strip().lower()) in channels.NAMES:
        return channels.NAMES[name]
    counted = None if value is None else _integer(value)
    if first and counted is not None and counted < first:
        raise ValueError
    return None if counted is None else counted - first


_CONVERTERS: dict[pa.DataType, tuple[Callable[[Any], Any], str]] = {
    pa.string(): (_string, "text"),
    _STRINGS: (_strings, "a list of texts"),
    _FRAMES: (_frames, "a list of whole numbers of frames"),
    pa.float64(): (number, "a plain number such as 1234.5"),
    pa.int64(): (_integer, "a whole number"),
}
