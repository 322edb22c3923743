"""Keys that tell a row's recording and its clip again, wherever the files lie and whatever the row is called."""

import contextlib
import functools
import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hfspeech import tables
from hfspeech.audio import locations
from hfspeech.errors import RowError
from hfspeech.stages.segments import Segment, segments

RECORDING, CLIP = "@recording", "@clip"  # null where the file is missing
COPY_SUFFIX = r"-sp\d\.\d+$"  # how the id of a copy ends
_BLOCK, _MOST_BYTES = 4096, 1 << 24
_STORED_NAME = re.compile(r"recording-([0-7][0-9a-f]{15})\.flac")


def key_of(data: str | bytes, seed: int = 0) -> int:
    """A hash that fits int64."""
    return xxhash.xxh3_64_intdigest(data.encode(errors="replace") if isinstance(data, str) else data, seed) >> 1


def originals(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """For each id, that of the row which it is a copy of, or else its own."""
    return pc.replace_substring_regex(ids, COPY_SUFFIX, "")


def stored_names(table: pa.Table, audio_column: str | None = None) -> list[str]:
    """For the clips that a corpus stores, so that one made from it knows which were cut from the same recording."""
    rows = zip(segments(table, audio_column), embedded_names(table, audio_column), strict=True)
    is_part = [segment.is_part or _STORED_NAME.fullmatch(name or "") for segment, name in rows]
    keys = with_keys(table, audio_column)[RECORDING].to_pylist() if any(is_part) else is_part
    return [f"recording-{key:016x}.flac" if part else "clip.flac" for part, key in zip(is_part, keys, strict=True)]


def embedded_names(table: pa.Table, audio_column: str | None = None) -> list[str | None]:
    name = audio_column or "audio"
    kind = table[name].type if name in table.column_names else pa.null()
    if pa.types.is_struct(kind) and "path" in kind.names:
        return pc.struct_field(table[name], "path").to_pylist()
    return [None] * len(table)


def with_keys(table: pa.Table, audio_column: str | None = None) -> pa.Table:
    """Add RECORDING and CLIP, unless they are there."""
    if CLIP in table.column_names:
        return table
    content_key = functools.cache(_content_key)
    recordings, clips = [], []
    for segment, name in zip(segments(table, audio_column), embedded_names(table, audio_column), strict=True):
        source = segment.source or segment.features_path or ""
        content = _file_key(source, content_key) if isinstance(source, str) else key_of(source)
        stored = _STORED_NAME.fullmatch(name or "")
        recordings.append(int(stored[1], 16) if stored else content)
        clips.append(None if content is None else key_of(_part(segment), content))
    return tables.put(table, **{RECORDING: pa.array(recordings, pa.int64()), CLIP: pa.array(clips, pa.int64())})


def _content_key(location: str) -> int | None:
    """From its size and a few blocks, as a recording of hours is not read whole for one segment of it."""
    with contextlib.suppress(RowError, OSError):
        locations.require_file(location)
        span = locations.open_span(location)
        with span.file:
            blocks = [span.at(span.size * third // 3, _BLOCK) for third in range(3)]
            if any(block.count(block[:1]) > _BLOCK // 2 for block in blocks):  # padded clips share their silence
                blocks.append(span.at(0, _MOST_BYTES))
        return key_of(b"".join(blocks), span.size)
    return None


def _file_key(location: str, content_key: Callable[[str], int | None]) -> int | None:
    if locations.member_size(location) is not None:
        return content_key(location)
    content = content_key(locations.file_of(location))
    return content and key_of(locations.name_of(location), content)  # which ends in the place of a matrix in its ark


def _part(segment: Segment) -> str:
    """Without an offset, a duration only describes the file."""
    times = segment.offset, None if segment.offset is None else segment.duration
    numbers = *times, segment.channel, segment.start_sample, segment.stop_sample
    return ",".join("" if number is None else f"{number:.3f}" for number in numbers)
