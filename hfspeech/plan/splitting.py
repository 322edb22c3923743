"""Carving new splits out of the training rows, so that no speaker, sentence or recording is in two."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import xxhash

from hfspeech import tables
from hfspeech.errors import HfspeechError
from hfspeech.manifests.split_names import split_name
from hfspeech.plan.spool import Chunk, is_sound, rewrite
from hfspeech.text.normalize import wording

_TARGET = "@carved"  # the position of a row's new split, or -1


def carve(chunks: list[Chunk], shares: dict[str, float], by: str, taken: list[str]) -> list[str]:
    """Mark the sound rows that go to each new split, and return those splits' names."""
    names = [split_name(name) for name in shares]
    if clashing := [name for name in names if name in taken or name.lower().startswith("train")]:
        raise HfspeechError(f"--split cannot make {clashing[0]!r}: it exists, or names a training split. Rename it.")
    if not names:
        return []
    keys = [_group_keys(table.filter(is_sound(table)), by) for table in map(Chunk.load, chunks)]
    targets = iter(np.split(_assign(np.concatenate(keys), shares, by), np.cumsum([len(part) for part in keys])[:-1]))

    def mark(table: pa.Table) -> pa.Table:
        marks = np.full(len(table), -1)
        marks[is_sound(table)] = next(targets)
        return tables.put(table, **{_TARGET: marks})

    rewrite(chunks, mark)
    return names


def stays(table: pa.Table) -> np.ndarray:
    """Which rows remain in their own split."""
    return ~(tables.numbers(table, _TARGET) >= 0)


def divide(table: pa.Table, split: str, carved: list[str]) -> Iterator[tuple[str, pa.Table]]:
    """A chunk's rows, by the split that they end up in."""
    if _TARGET not in table.column_names:
        yield split, table
        return
    for position, name in enumerate([split, *carved], -1):
        yield name, table.filter(table[_TARGET].to_numpy() == position)


def _hashes(names: Iterable[str]) -> np.ndarray:
    return np.fromiter((xxhash.xxh3_64_intdigest(name.encode()) for name in names), np.uint64)


def _group_keys(table: pa.Table, by: str) -> np.ndarray:
    """`(rows, 2)`: which group each row is in, and a rank that is the same on every machine."""
    if by == "recording":
        # An ark holds many recordings, and embedded audio has no path: there each row is its own.
        pairs = zip(table["audio_path"].to_pylist(), table["id"].to_pylist(), strict=True)
        groups = _hashes(path or name for path, name in pairs)
        return np.stack([groups, _hashes(table["id"].to_pylist())], axis=1)
    if by == "speaker" and table["speaker"].null_count:
        source = table.filter(table["speaker"].is_null())["source"][0]
        raise HfspeechError(f"{source}: the row has no speaker. Pass --column speaker=NAME, or another --split-by.")
    groups = _hashes(tables.values(table, "speaker") if by == "speaker" else map(wording, table["text"].to_pylist()))
    return np.stack([groups, groups], axis=1)


def _assign(keys: np.ndarray, shares: dict[str, float], by: str) -> np.ndarray:
    """For each row, the position in `shares` of its new split, or -1 to stay. Shares are of the rows."""
    _, group_of, sizes = np.unique(keys[:, 0], return_inverse=True, return_counts=True)
    if len(sizes) <= len(shares):
        raise HfspeechError(
            f"{len(shares) + 1} splits cannot be made from {len(sizes)} {by}(s). Ask for fewer, or change --split-by."
        )
    ranks = np.full(len(sizes), np.iinfo(np.uint64).max)
    np.minimum.at(ranks, group_of, keys[:, 1])
    order, targets = np.argsort(ranks, kind="stable"), np.full(len(sizes), -1)
    for position, share in enumerate(shares.values()):
        free, missing = order[targets[order] < 0], share * len(keys)
        spare = len(free) - (len(shares) - position)  # one group stays for each later split, and one for training
        taken: list[int] = []
        for group in free:
            if missing < 0.5 or len(taken) == spare:
                break
            if sizes[group] < 2 * missing:  # it brings the split nearer to its share
                taken.append(group)
                missing -= sizes[group]
        targets[taken or free[np.argmin(sizes[free])]] = position
    return targets[group_of]
