"""Carving held-out splits out of the training rows. A row or a group that has had a side keeps it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.manifests.fields import FORMER_ID
from hfspeech.plan.corrected_rows import DROPPED, OLD_SPEAKER, OLD_TEXT
from hfspeech.plan.identity import PERSON
from hfspeech.plan.row_recipe import RowRecipe
from hfspeech.plan.spool import REASON, Chunk, gather, is_kept, losing, rewrite_with
from hfspeech.progress import tell
from hfspeech.stages.segments import CLIP, RECORDING, embedded_names, originals
from hfspeech.stored.sides import (
    GROUP_KEYS,
    GROUPINGS,
    NO_KEY,
    TRAINING,
    UNKNOWN,
    Keys,
    Sides,
    has_only_a_role,
    name_keys,
    sentence_keys,
)

_TARGET = "@carved"  # the position of a row's new split, or TRAINING
_NAMES = ("id", FORMER_ID, "text", "speaker", PERSON, "source", REASON, OLD_TEXT, OLD_SPEAKER)
_COLUMNS = pa.schema({**dict.fromkeys(_NAMES, pa.string()), CLIP: pa.int64(), RECORDING: pa.int64()})
_CLASH, _COPY, _GIVEN = -3, -4, -5  # in place of a side
_FAULTS = {
    _CLASH: RowError("held_out_group", "its speaker, recording or sentence belongs to a split that --split made"),
    _COPY: RowError("held_out_group", "it is a copy, at another speed, of a row that --split held out"),
    _GIVEN: RowError("held_out_group", "its group is held out, and another input gives that split this clip"),
}
_OFFSET_ENDING = r"@\d+\.\d{3}$"
# Version 0.1.0 gave every stored clip this name. Only the ids, as we made them, tell their recordings.
_UNTELLING_NAME, _SEGMENT_ENDING = "audio.flac", r"(?:@[\d.]+|-\d{4})$"

_FACTOR = 2  # by which a share may be missed before a finer grouping is tried
_GROUPING_NAMES = list(GROUPINGS)


def carve(chunks: list[Chunk], recipe: RowRecipe, remembered: Sides | None, given: list[Chunk]) -> Sides:
    """Mark the training rows that go to each new split, and return what the corpus is to remember.

    `given` has the rows that the inputs themselves put in those splits.
    """
    table = _as_if_none_were_dropped(_gathered(chunks, len(recipe.shares)), recipe)
    kept, memory = is_kept(table), _usable(remembered, recipe)
    keys = _keys(table) if recipe.split_by == "speaker" else _keys_without_roles(table, memory, [])
    if not kept.any():  # the scan will say why
        return memory
    if recipe.split_by == "speaker" and len(nameless := table.filter(kept & table["speaker"].is_null().to_numpy())):
        source = nameless["source"][0]
        raise HfspeechError(f"{source}: the row has no speaker. Pass --column speaker=NAME, or another --split-by.")
    inputs = np.repeat([chunk.input for chunk in chunks], [len(chunk.load()) for chunk in chunks])
    sides, by, memory, knows_rows = _recall(table, keys, memory)
    is_free = kept & (sides != _CLASH)
    rows = RowsToGroup(keys.take(is_free), name_keys(originals(table["id"]))[is_free], inputs[is_free])
    chosen, chosen_by, tried = sides[is_free], by[is_free], _groupings(recipe)
    if len(chosen):
        choose_sides(rows, chosen, chosen_by, list(recipe.shares.values()), tried)
    if empty := [name for position, name in enumerate(recipe.shares) if position not in chosen]:
        if len(memory.table) and not knows_rows:  # what is remembered is of other data, with a few names in common
            return carve(chunks, recipe, None, given)
        if not knows_rows:
            raise HfspeechError(
                f"{len(recipe.shares) + 1} splits cannot be made from {count_groups(rows, tried[-1])} {tried[-1]}(s). "
                "Ask for fewer, or change --split-by."
            )
        warn(f"No row is left for {empty[0]!r}, and none leaves training for it. To split anew, delete sides.arrow.")
    sides[is_free] = chosen
    _tell_choice(chosen, chosen_by, recipe, knows_rows)
    sides[(sides >= 0) & kept & _is_copy(table)] = _COPY
    for position, name in enumerate(recipe.shares):
        theirs = gather((chunk for chunk in given if chunk.split == name), _COLUMNS)
        clips = theirs[CLIP].filter(is_kept(theirs)).drop_null().to_numpy()
        sides[(sides == position) & kept & np.isin(keys.clip, clips)] = _GIVEN
    rewrite_with(chunks, np.stack([sides, keys.recording], axis=1), _marked)
    return memory.with_rows(rows.keys, chosen, chosen_by)


def keep_held_out(chunks: list[Chunk], stored: list[Chunk], memory: Sides, restores: bool) -> Sides:
    """For training rows that are appended: lose those of a group that was carved out, and remember the others."""
    table = _gathered(chunks, 0)
    keys = _keys_without_roles(table, memory, stored)
    sides, by, memory, _ = _recall(table, keys, memory)
    is_lost = (sides >= 0) | (sides == _CLASH)
    marks = np.where(is_lost, sides if restores else _CLASH, TRAINING)
    rewrite_with(chunks, np.stack([marks, keys.recording], axis=1), _marked)
    usual = np.bincount(memory.table["by"].to_numpy(), minlength=1).argmax()
    joins = is_kept(table) & ~is_lost
    return memory.with_rows(keys.take(joins), np.full(joins.sum(), TRAINING), np.where(by < 0, usual, by)[joins])


def has_carved_rows(table: pa.Table, memory: Sides) -> bool:
    """Whether any of these rows is known, by its clip or its label, to have been held out."""
    keys = _keys(tables.conform(table.filter(is_kept(table)), _COLUMNS))
    return any((memory.look_up(own)[0] >= 0).any() for own in (keys.clip, keys.label))


def stays(table: pa.Table) -> np.ndarray:
    """Which rows remain in their own split."""
    return ~(tables.numbers(table, _TARGET) >= 0)


def divide(table: pa.Table, carved: list[str]) -> Iterator[tuple[str | None, pa.Table]]:
    """A chunk's rows that stay, under None, and then those of each carved split."""
    yield None, table if _TARGET not in table.column_names else table.filter(stays(table))
    for position, name in enumerate(carved if _TARGET in table.column_names else ()):
        yield name, table.filter(table[_TARGET].to_numpy() == position)


def _usable(remembered: Sides | None, recipe: RowRecipe) -> Sides:
    if remembered is None or remembered.is_trial:
        return Sides(recipe.shares, is_trial=bool(recipe.limit))
    if recipe.split_by and not remembered.keeps_apart(recipe.split_by):
        warn(f"The rows were not split by {recipe.split_by} before, so they are split anew. Old scores do not compare.")
        return _usable(None, recipe)
    if remembered.shares != recipe.shares:
        warn("--split has other shares than before, so some rows change sides. Old scores do not compare.")
    return remembered.for_shares(recipe.shares)


def _groupings(recipe: RowRecipe) -> list[str]:
    if recipe.split_by:
        return [recipe.split_by]
    return ["recording"] if recipe.for_synthesis else ["speaker and recording", "speaker", "recording"]


def _gathered(chunks: list[Chunk], new_splits: int) -> pa.Table:
    """The rows as they were before any correction, each with the recording that it was cut or copied from."""
    table = gather(chunks, _COLUMNS)
    speakers = pc.if_else(table[OLD_TEXT].is_valid(), table[OLD_SPEAKER], table["speaker"])
    table = tables.put(table, text=pc.coalesce(table[OLD_TEXT], table["text"]), speaker=speakers)
    ids, recordings = originals(table["id"]), table[RECORDING]
    untold = np.array([name == _UNTELLING_NAME for chunk in chunks for name in _audio_names(chunk)], bool)
    stems = name_keys(pc.replace_substring_regex(ids, _SEGMENT_ENDING, ""))
    if untold.any() and len(np.unique(stems[untold])) > new_splits:
        recordings = pc.if_else(untold, stems, recordings)
    # A copy at another speed, or a segment that was exported to a file of its own, tells its source only by its id.
    sources = pc.replace_substring_regex(ids, _OFFSET_ENDING, "")
    is_derived = pc.is_in(sources, sources.filter(pc.not_equal(sources, table["id"])).combine_chunks(), skip_nulls=True)
    of_first = recordings.take(pc.index_in(sources, sources.combine_chunks()))
    return tables.put(table, **{RECORDING: pc.if_else(is_derived, of_first, recordings)})


def _as_if_none_were_dropped(table: pa.Table, recipe: RowRecipe) -> pa.Table:
    """Or a drop would shift the shares, and other rows would change sides."""
    counts = pc.equal(table[REASON], DROPPED).fill_null(False)
    if recipe.split_by == "speaker":
        counts = pc.and_(counts, table["speaker"].is_valid())
    return tables.put(table, **{REASON: pc.if_else(counts, None, table[REASON])})


def _audio_names(chunk: Chunk) -> list[str | None]:
    return embedded_names(chunk.load(with_audio=True))


def _people(table: pa.Table) -> pa.ChunkedArray:
    return pc.coalesce(table[PERSON], table["speaker"])


def _keys(table: pa.Table) -> Keys:
    return Keys.of(table["id"], _people(table), sentence_keys(table["text"]), table[CLIP], table[RECORDING])


def _keys_without_roles(table: pa.Table, memory: Sides, stored: list[Chunk]) -> Keys:
    """The stored rows have a say, since a few new ones may not show that a name is a role."""
    rows = pa.concat_tables([tables.conform(table, _COLUMNS), gather(stored, _COLUMNS)])
    return _keys(table).without_speakers(has_only_a_role(_people(rows), rows[RECORDING], memory)[: len(table)])


def _is_copy(table: pa.Table) -> np.ndarray:
    """Of a row that is there only at other speeds, the first stands for the original."""
    ids = originals(table["id"])
    kept = pc.coalesce(pc.index_in(ids, table["id"].combine_chunks()), pc.index_in(ids, ids.combine_chunks()))
    is_other = kept.to_numpy() != np.arange(len(table))
    return is_other & pc.not_equal(ids, table["id"]).fill_null(False).to_numpy()


def _recall(table: pa.Table, keys: Keys, memory: Sides) -> tuple[np.ndarray, np.ndarray, Sides, bool]:
    """Each row's side and grouping, if known; the memory with those rows' groups; and whether any row was known."""
    own_keys = [keys.clip, keys.label]
    if table[FORMER_ID].null_count < len(table):
        own_keys.append(_keys(tables.put(table, id=pc.coalesce(table[FORMER_ID], table["id"]))).label)
    sides, by = np.full((2, len(table)), UNKNOWN)
    for side, how in map(memory.look_up, own_keys):
        by, sides = np.where(sides == UNKNOWN, how, by), np.where(sides == UNKNOWN, side, sides)
    is_known, kept = sides != UNKNOWN, is_kept(table)
    teaches = is_known & kept  # a speaker may have a new name
    memory = memory.with_rows(keys.take(teaches), sides[teaches], by[teaches])
    is_settled = (sides >= 0) | ~kept
    groups = [*(getattr(keys, kind) for kind in GROUP_KEYS), np.where(is_known, NO_KEY, keys.unnamed)]
    for side, how in map(memory.look_up, groups):
        speaks = (side != UNKNOWN) & ~is_settled
        by = np.where(speaks & (sides == UNKNOWN), how, by)
        sides = np.where(speaks, np.where((sides == UNKNOWN) | (sides == side), side, _CLASH), sides)
    return sides, by, memory, bool(is_known.any())


def _marked(table: pa.Table, marks: np.ndarray) -> pa.Table:
    sides, recordings = marks.T
    table = losing(table, {row: _FAULTS[side] for row, side in enumerate(sides.tolist()) if side in _FAULTS})
    linked = pc.if_else(table[RECORDING].is_valid(), recordings, None)
    return tables.put(table, **{_TARGET: np.maximum(sides, TRAINING), RECORDING: linked})


def _tell_choice(sides: np.ndarray, by: np.ndarray, recipe: RowRecipe, knows_rows: bool) -> None:
    held_out = [f"{np.mean(sides == at):.1%} as {name}" for at, name in enumerate(recipe.shares) if at in sides]
    if not held_out:
        return
    counts = Counter(list(GROUPINGS)[number].partition(" ")[0] for number in by[sides >= 0].tolist())
    line = f"Held out {' and '.join(held_out)}, by {' or, in some inputs, by '.join(dict(counts.most_common()))}."
    if knows_rows:
        line += " Rows that were split before keep their side."
    elif "recording" in counts and len(_groupings(recipe)) > 1:
        line += " There are too few known speakers to keep them apart at that share."
    tell(line)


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
