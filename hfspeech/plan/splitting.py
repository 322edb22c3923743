"""Carving new splits out of the training rows, so that no speaker, sentence or recording is in two."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import xxhash

from hfspeech import tables
from hfspeech.errors import HfspeechError
from hfspeech.text.normalize import wording


def _hashes(names: Iterable[str]) -> np.ndarray:
    return np.fromiter((xxhash.xxh3_64_intdigest(name.encode()) for name in names), np.uint64)


def group_keys(table: pa.Table, by: str) -> np.ndarray:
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


def assign(keys: np.ndarray, shares: dict[str, float], by: str) -> np.ndarray:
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
