"""Choosing rows before any audio is decoded: by condition, by speaker, and by hours."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hfspeech import tables
from hfspeech.columns import ROW_CORPUS, ROW_LANGUAGE
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.languages import language_code
from hfspeech.manifests import fields
from hfspeech.manifests.rows import carried_name
from hfspeech.plan.identity import name_of
from hfspeech.plan.read_inputs import Spool, carried_fields
from hfspeech.plan.row_recipe import Condition, RowRecipe
from hfspeech.plan.splitting import stays
from hfspeech.plan.spool import STORED, Chunk, is_kept, losing, losing_where, rewrite, rewrite_with
from hfspeech.pool import CRASHED, Pool
from hfspeech.progress import count
from hfspeech.splits import Role
from hfspeech.stages.segments import originals, with_durations

_SECONDS = "@listed_seconds"  # as the manifest states them, or else the file's header
_OUR_FIELDS = {"id": "id", "text": "text", "speaker": "speaker", "duration": _SECONDS, "language": ROW_LANGUAGE}
_SECONDS_A_FRAME = 0.01  # of stored features whose duration is not stated
_SEED = 1  # so that the choice has nothing to do with --split's


def select_by_condition(spool: Spool, roles: dict[str, Role], recipe: RowRecipe, pool: Pool) -> None:
    """In every split. But a test set's score must not depend on what the training rows were chosen for."""
    for position, entry in enumerate(recipe.inputs):
        for condition in [*recipe.where, *entry.where]:
            column = _column_for(condition, spool, position, recipe)
            own = _subject_to(condition, column, _with_repeats(spool, position), roles)
            if own and column is None:
                raise _no_such_field(condition, spool, position, recipe)
            if column == _SECONDS:
                _read_durations(own, pool)
            if column == ROW_LANGUAGE:
                codes = tuple((language_code(text) or text, None) for text, _ in condition.values)
                condition = replace(condition, values=codes)
            rewrite(own, _meeting(condition, column or ""))


def _with_repeats(spool: Spool, position: int) -> list[Chunk]:
    return [chunk for chunk in (*spool.chunks, *spool.repeats) if chunk.input == position]


def _subject_to(condition: Condition, column: str | None, chunks: list[Chunk], roles: dict[str, Role]) -> list[Chunk]:
    spared = set()
    for split in dict.fromkeys(chunk.split for chunk in chunks if roles[chunk.split] is not Role.TRAINING):
        if column in (_SECONDS, "text"):
            spared |= {split} if roles[split] is Role.HELD_OUT else set()
        elif not any(_has_field(chunk.load(), column) for chunk in chunks if chunk.split == split):
            warn(f"The split {split!r} has no field {condition.field!r}, so --where leaves it alone.")
            spared.add(split)
    return [chunk for chunk in chunks if chunk.split not in spared]


def _has_field(table: pa.Table, column: str | None) -> bool:
    """Every table has our own columns, filled or not."""
    return column in table.column_names and (
        column not in _OUR_FIELDS.values() or table[column].null_count < len(table)
    )


def _meeting(condition: Condition, column: str) -> Callable[[pa.Table], pa.Table]:
    def select(table: pa.Table) -> pa.Table:
        fails = np.array([not condition.holds(cell) for cell in tables.values(table, column)], bool)
        return losing_where(table, fails, RowError("not_selected", f"it does not meet {condition.text!r}"))

    return select


def _known_fields(spool: Spool, position: int) -> dict[str, str]:
    """The columns that hold the fields which we read, under our name for them and under the manifest's."""
    taken = {name: column for reading in spool.readings[position] for column, name in reading.taken.items()}
    as_written = {"audio_path": fields.WRITTEN_PATH, "channel": "channel"} | _OUR_FIELDS
    # A field that became `duration` may have been in another unit.
    known = {name: as_written[column] for name, column in taken.items() if column in as_written.keys() - {"duration"}}
    return known | _OUR_FIELDS


def _column_for(condition: Condition, spool: Spool, position: int, recipe: RowRecipe) -> str | None:
    wanted = fields.canonical(condition.field)
    if column := {fields.canonical(name): column for name, column in _known_fields(spool, position).items()}.get(
        wanted
    ):
        return column
    column = carried_name(carried_fields(recipe)[wanted])
    return column if any(column in chunk.load().column_names for chunk in _with_repeats(spool, position)) else None


def _no_such_field(condition: Condition, spool: Spool, position: int, recipe: RowRecipe) -> HfspeechError:
    readings = spool.readings[position]
    taken = {name for reading in readings for name in reading.taken.values()}
    others = [name for reading in readings for name in reading.fields if name not in taken]
    remedy = " To ask it of one input only, use a recipe's `inputs`." if len(recipe.inputs) > 1 else ""
    if recipe.corpus:
        remedy = " To append it without the corpus's conditions, pass --where ''."
    return HfspeechError(
        f"--where: {name_of(recipe.inputs[position])} has no field {condition.field!r}. "
        f"It has: {', '.join(dict.fromkeys([*_OUR_FIELDS, *_known_fields(spool, position), *others]))}.{remedy}"
    )


def select_by_quota(chunks: list[Chunk], stored: list[Chunk], recipe: RowRecipe, pool: Pool) -> None:
    """Rows are taken in the order of their ids' hashes, so a larger quota only adds rows, on any machine.

    The training rows that are `stored` come first, and stay.
    """
    by_input = {position: entry.max_hours for position, entry in enumerate(recipe.inputs) if entry.max_hours}
    if not chunks or not (recipe.max_per_speaker or recipe.max_hours or by_input):
        return
    if recipe.max_hours or by_input:
        _read_durations([chunk for chunk in chunks if recipe.max_hours or chunk.input in by_input], pool)
    parts = [_candidates(chunk) for chunk in chunks]
    rows = np.concatenate([*parts, *(_stored_candidates(chunk, recipe) for chunk in stored)])
    order = np.argsort(rows["rank"], kind="stable")
    remaining = order[rows["is_candidate"][order]]
    faults: list[RowError] = []
    verdicts = np.full(len(rows), -1)

    def leave_out(is_over: np.ndarray, detail: str) -> np.ndarray:
        verdicts[remaining[is_over]] = len(faults)
        faults.append(RowError("not_selected", detail))
        return remaining[~is_over]

    if most := recipe.max_per_speaker:
        speakers = rows["speaker"][remaining]
        if nameless := int(np.count_nonzero(speakers == 0)):
            warn(f"--max-per-speaker leaves alone {count(nameless, 'row')} with no speaker.")
        remaining = leave_out(
            (_turns(speakers) >= most) & (speakers != 0), f"its speaker has {count(most, 'row')} already"
        )
    for position, hours in by_input.items():
        is_own = rows["input"][remaining] == position
        is_over = is_own & (np.cumsum(rows["seconds"][remaining] * is_own) > hours * 3600)
        remaining = leave_out(is_over, f"it is past its input's {hours:g} hours")
    if recipe.max_hours:
        is_over = np.cumsum(rows["seconds"][remaining]) > recipe.max_hours * 3600
        leave_out(is_over, f"it is past --max-hours {recipe.max_hours:g}")

    rewrite_with(
        chunks, verdicts, lambda table, own: losing(table, {row: faults[at] for row, at in enumerate(own) if at >= 0})
    )


def _candidates(chunk: Chunk) -> np.ndarray:
    """What the quotas need to know of each row. A speaker of 0 is none."""
    table = chunk.load()
    kinds = [("is_candidate", bool), ("rank", np.uint64), ("speaker", np.uint64), ("input", int), ("seconds", float)]
    rows = np.zeros(len(table), kinds)
    rows["is_candidate"], rows["input"] = is_kept(table) & stays(table), chunk.input
    rows["seconds"] = np.maximum(np.nan_to_num(tables.numbers(table, _SECONDS)), 0)
    for key, column in (("rank", "id"), ("speaker", "speaker")):
        names = table[column].to_pylist()
        rows[key] = [xxhash.xxh3_64_intdigest(name.encode(), _SEED) if name else 0 for name in names]
    return rows


def _stored_candidates(chunk: Chunk, recipe: RowRecipe) -> np.ndarray:
    """Each row counts once, however many copies it has."""
    table, rows = chunk.load(), _candidates(chunk)
    ids = originals(table["id"])
    positions = {name_of(entry): position for position, entry in enumerate(recipe.inputs)}
    rows["is_candidate"] &= pc.index_in(ids, ids.combine_chunks()).to_numpy() == np.arange(len(ids))
    pairs = zip(table["id"].to_pylist(), ids.to_pylist(), strict=True)
    speeds = [float(name.rpartition("-sp")[2]) if name != own else 1 for name, own in pairs]
    rows["rank"], rows["seconds"] = 0, tables.numbers(table, "duration") * speeds
    rows["input"] = [positions.get(name, STORED) for name in tables.values(table, ROW_CORPUS)]
    return rows


def _turns(groups: np.ndarray) -> np.ndarray:
    """For each element, how many before it are of its group."""
    order = np.argsort(groups, kind="stable")
    turns = np.empty(len(groups), int)
    turns[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return turns


def _read_durations(chunks: list[Chunk], pool: Pool) -> None:
    """In the workers, since even a header can crash a decoder."""
    for _, result in pool.results(_add_durations, [(chunk,) for chunk in chunks]):
        if result is CRASHED:
            raise HfspeechError("Reading an audio file's header killed the process. `hfspeech check` will name it.")


def _add_durations(chunk: Chunk) -> None:
    if _SECONDS not in (table := chunk.load()).column_names:
        measured = with_durations(chunk.load(with_audio=True))
        seconds = tables.numbers(measured, "duration")
        seconds = np.where(np.isnan(seconds), tables.numbers(measured, "num_frames") * _SECONDS_A_FRAME, seconds)
        tables.save(chunk.path, tables.put(table, **{_SECONDS: pa.array(seconds, from_pandas=True)}))
