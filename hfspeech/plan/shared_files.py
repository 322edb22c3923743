"""Rows that share a recording, and do not say where in it their words are."""

import contextlib
from collections import defaultdict
from difflib import SequenceMatcher

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.audio.decode import AudioReader
from hfspeech.audio.opening import track_position
from hfspeech.columns import ROW_LANGUAGE
from hfspeech.errors import RowError
from hfspeech.manifests.time_columns import WHOLE_FILES
from hfspeech.plan.corrected_rows import DROPPED
from hfspeech.plan.spool import REASON, Chunk, gather, is_kept, losing_where, rewrite_with
from hfspeech.pool import CRASHED, Pool
from hfspeech.stages.segments import with_durations
from hfspeech.text.normalize import wording

_PLACE = pa.schema(
    {"audio_path": pa.string(), "channel": pa.int64(), "offset": pa.float64(), "duration": pa.float64()}
    | {"start_sample": pa.int64(), ROW_LANGUAGE: pa.string(), REASON: pa.string()}
)
_ALIKE = 0.7  # as two people's transcripts of one clip are, but also one phrase around different words
# Letters a second, and seconds a row, at which a file has room for all its texts. Those that are alike need more.
_FAST, _UNHURRIED = (22, 0.6), (10, 2.0)
_FAULT = RowError(
    "bad_segment",
    "other rows have other words from the same file, and this one lacks its start or its end. "
    "If the table has them under other names, pass --column offset=NAME --column end=NAME. "
    f"If each row is the whole file, pass {WHOLE_FILES}",
)


def lose_rows_without_times(chunks: list[Chunk], pool: Pool) -> None:
    """Of one input. Where the texts could not all be said in the file, they are not its parts but rivals for it."""
    rows = gather(chunks, _PLACE)
    is_open = np.isnan(tables.numbers(rows, "offset") + tables.numbers(rows, "duration"))
    is_open &= rows["start_sample"].is_null().to_numpy() & rows["audio_path"].is_valid().to_numpy() & is_kept(rows)
    files = pc.index_in(rows["audio_path"], rows["audio_path"].unique()).to_numpy()
    # A row that --where leaves out still shows that the file has other words. One that is excluded by name is wrong.
    is_wanted = ~pc.is_in(rows[REASON], pa.array(["excluded", DROPPED])).to_numpy()
    suspect = is_wanted & (np.bincount(files)[files] > 1) & np.isin(files, files[is_open])
    if not suspect.any():
        return
    texts = gather(chunks, pa.schema({"text": pa.string()}))["text"].filter(suspect).to_pylist()
    places = rows.filter(suspect).to_pylist()
    sounds = pool.run(_sounds, [(place["audio_path"], place[ROW_LANGUAGE], place["channel"]) for place in places])
    if sounds is CRASHED:  # for decoding to report
        return
    groups: dict[tuple[str, int, int | None], dict[int, str]] = defaultdict(dict)  # a sound's rows, with their words
    for position, sound, text in zip(np.flatnonzero(suspect).tolist(), sounds, texts, strict=True):
        groups[sound][position] = wording(text or "")
    parted = {place: own for place, own in groups.items() if len(set(own.values()) - {""}) > 1}
    lengths = pool.run(_seconds, [path for path, _, _ in parted]) if parted else []
    starts, is_lost = np.nan_to_num(tables.numbers(rows, "offset"), nan=-1), np.zeros(len(rows), bool)
    for own, seconds in zip(parted.values(), [] if lengths is CRASHED else lengths, strict=False):
        positions = np.array([*own])
        if seconds >= _seconds_to_say([text for text in dict.fromkeys(own.values()) if text]):
            is_last = (starts[positions] == starts[positions].max()) & (starts[positions] > 0)  # and so runs to the end
            is_lost[positions] = is_open[positions] & ~is_last
    if is_lost.any():
        rewrite_with(chunks, is_lost, lambda table, own: losing_where(table, own, _FAULT))


def _seconds_to_say(texts: list[str]) -> float:
    are_alike = all(SequenceMatcher(None, texts[0][:200], other[:200]).ratio() >= _ALIKE for other in texts[1:])
    letters_a_second, seconds_a_row = _UNHURRIED if are_alike else _FAST
    return max(seconds_a_row * len(texts), sum(map(len, texts)) / letters_a_second)


def _sounds(places: list[tuple[str, str | None, int | None]]) -> list[tuple[str, int, int | None]]:
    """For a row's file, language and channel: the file, the track and the channel that it is read from."""
    sounds = {}
    with AudioReader() as reader:
        for path, language, channel in set(places):
            is_mono = False
            with contextlib.suppress(RowError):  # for decoding to report
                is_mono = channel is not None and reader.channels(path, language) == 1
            sounds[path, language, channel] = path, track_position(path, language), None if is_mono else channel
    return [sounds[place] for place in places]


def _seconds(paths: list[str]) -> list[float]:
    """In a worker, since even a header can crash a decoder. NaN for a file that cannot be read."""
    return tables.numbers(with_durations(pa.table({"audio_path": paths})), "duration").tolist()
