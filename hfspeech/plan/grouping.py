"""Choosing the groups of rows that a new split takes. Each input gives its share, and no group is divided."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from hfspeech.stored.sides import GROUPINGS, NO_KEY, TRAINING, UNKNOWN, Keys

_FACTOR = 2  # by which a share may be missed before a finer grouping is tried
_GROUPING_NAMES = list(GROUPINGS)


@dataclass(frozen=True)
class RowsToGroup:
    keys: Keys
    ranks: np.ndarray  # the hashes of their ids
    inputs: np.ndarray


def choose_sides(rows: RowsToGroup, sides: np.ndarray, by: np.ndarray, shares: list[float], tried: list[str]) -> None:
    """Fill in `sides` and `by` where they are UNKNOWN, by the first of the groupings `tried` that meets the shares."""
    groups = cache(lambda grouping: _groups(rows, grouping))
    parts = _parts(rows.inputs, shares, [groups(grouping)[0] for grouping in tried])
    for part in np.unique(parts):
        own = parts == part
        is_fresh = (sides[own] == UNKNOWN).all()
        known = by[own & (by != UNKNOWN)]
        candidates = [_GROUPING_NAMES[np.bincount(known).argmax()]] if len(known) else tried
        for grouping in candidates:
            trial = _filled(sides, own, *groups(grouping), shares, insists=bool(is_fresh))
            has_speakers = "speaker" not in grouping or (rows.keys.speaker[own] != NO_KEY).any()
            if has_speakers and _meets_shares(trial, parts, part, shares):
                break
        by[(trial != UNKNOWN) & (by == UNKNOWN)] = _GROUPING_NAMES.index(grouping)
        sides[:] = trial


def count_groups(rows: RowsToGroup, grouping: str) -> int:
    return len(_groups(rows, grouping)[1])


def _groups(rows: RowsToGroup, grouping: str) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group, and each group's rank, which is the same on every machine."""
    recordings = np.where(rows.keys.recording == NO_KEY, rows.ranks, rows.keys.recording)
    keys = getattr(rows.keys, GROUPINGS[grouping][0])
    keys = np.where(keys == NO_KEY, recordings, keys)
    distinct, group_of = np.unique(keys, return_inverse=True)
    if len(GROUPINGS[grouping]) > 1:
        distinct, group_of = np.unique(_connected(group_of, recordings), return_inverse=True)
    ranks = np.full(len(distinct), np.iinfo(np.int64).max)
    np.minimum.at(ranks, group_of, rows.ranks if grouping == "recording" else keys)
    return group_of, ranks


def _connected(groups: np.ndarray, recordings: np.ndarray) -> np.ndarray:
    """The rows' groups, with those that share a recording joined."""
    _, first, recording_of = np.unique(recordings, return_index=True, return_inverse=True)
    pairs = np.stack([groups, groups[first][recording_of]], axis=1)
    parents = list(range(groups.max() + 1))

    def root(group: int) -> int:
        while parents[group] != group:
            parents[group] = group = parents[parents[group]]
        return group

    for one, other in np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0).tolist():
        parents[root(one)] = root(other)
    return np.array(list(map(root, range(len(parents)))))[groups]


def _parts(inputs: np.ndarray, shares: list[float], groupings: list[np.ndarray]) -> np.ndarray:
    """Each row's input, but for those that are too small to give a share of their own. They give one together."""
    sizes, most_groups = np.bincount(inputs), np.zeros(inputs.max() + 1, int)
    for groups in groupings:
        pairs = np.unique(inputs * (groups.max() + 1) + groups)
        most_groups = np.maximum(most_groups, np.bincount(pairs // (groups.max() + 1), minlength=len(sizes)))
    is_small = (sizes * min(shares) < 1) | (most_groups <= len(shares))
    return np.where(is_small[inputs], len(sizes), inputs)


def _filled(
    sides: np.ndarray, own: np.ndarray, group_of: np.ndarray, ranks: np.ndarray, shares: list[float], *, insists: bool
) -> np.ndarray:
    """`sides`, with every group of the rows `own` decided. With `insists`, each split takes at least one."""
    sizes = np.bincount(group_of[own], minlength=len(ranks))
    targets = np.full(len(ranks), UNKNOWN)
    np.maximum.at(targets, group_of, sides)
    order = np.argsort(ranks, kind="stable")
    order = order[sizes[order] > 0]
    for position, share in enumerate(shares):
        free = order[targets[order] == UNKNOWN]
        held = sizes[targets == position].sum()
        missing = share * own.sum() - held
        # One group stays for training, and one for each later split.
        spare = len(free) - sum(side not in targets[order] for side in (TRAINING, *range(position + 1, len(shares))))
        taken: list[int] = []
        for group in free:
            if missing < 0.5 or len(taken) >= spare:
                break
            if sizes[group] < 2 * missing:  # it brings the split nearer to its share
                taken.append(group)
                missing -= sizes[group]
        is_needed = (insists and share * own.sum() >= 1) or not (sides == position).any()
        if not taken and not held and spare > 0 and is_needed:
            taken = [free[np.argmin(sizes[free])]]
        targets[taken] = position
    targets[(targets == UNKNOWN) & (sizes > 0)] = TRAINING
    return np.where((sides == UNKNOWN) & (sizes[group_of] > 0), targets[group_of], sides)


def _meets_shares(sides: np.ndarray, parts: np.ndarray, part: int, shares: list[float]) -> bool:
    """For this part of the rows; and no other, which has some of its groups, may have given too much by that."""
    sizes = np.bincount(parts)
    for position, share in enumerate(shares):
        held, wanted = np.bincount(parts[sides == position], minlength=len(sizes)), share * sizes
        is_over = held > np.maximum(_FACTOR * wanted, 1) + 1e-9
        if held[part] < wanted[part] / _FACTOR - 1e-9 or is_over[part:].any():
            return False
    return True
