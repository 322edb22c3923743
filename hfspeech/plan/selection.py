"""Choosing training rows before any audio is decoded: by condition, by speaker, and by hours."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import xxhash

from hfspeech import tables
from hfspeech.columns import ROW_LANGUAGE
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.languages import language_code
from hfspeech.manifests import fields
from hfspeech.manifests.rows import carried_name
from hfspeech.plan.conditions import Condition
from hfspeech.plan.identity import name_of
from hfspeech.plan.reading import Spool, carried_fields
from hfspeech.plan.rows import RowRecipe
from hfspeech.plan.splitting import stays
from hfspeech.plan.spool import Chunk, is_sound, losing, losing_where, rewrite
from hfspeech.pool import CRASHED, Pool
from hfspeech.stages.segments import with_durations

_SECONDS = "@listed_seconds"  # as the manifest states them, or else the file's header
_OUR_FIELDS = {"id": "id", "text": "text", "speaker": "speaker", "duration": _SECONDS, "language": ROW_LANGUAGE}
_SECONDS_A_FRAME = 0.01  # of stored features whose duration is not stated
_SEED = 1  # so that the choice has nothing to do with --split's


def select_by_condition(spool: Spool, chunks: list[Chunk], recipe: RowRecipe, pool: Pool) -> None:
    for position, entry in enumerate(recipe.inputs):
        own = [chunk for chunk in chunks if chunk.input == position]
        for condition in [*recipe.where, *entry.where] if own else ():
            column = _column_for(condition, spool, position, recipe)
            if column == _SECONDS:
                _read_durations(own, pool)
            if column == ROW_LANGUAGE:
                codes = tuple((language_code(text) or text, None) for text, _ in condition.values)
                condition = replace(condition, values=codes)
            rewrite(own, _meeting(condition, column))


def _meeting(condition: Condition, column: str) -> Callable[[pa.Table], pa.Table]:
    def select(table: pa.Table) -> pa.Table:
        fails = np.array([not condition.holds(cell) for cell in tables.values(table, column)], bool)
        return losing_where(table, fails, RowError("not_selected", f"it does not meet {condition.text!r}"))

    return select


def _column_for(condition: Condition, spool: Spool, position: int, recipe: RowRecipe) -> str:
    """The column that holds a field: under our name for it, or under the manifest's."""
    readings, wanted = spool.readings[position], fields.canonical(condition.field)
    taken = {name: column for reading in readings for column, name in reading.taken.items()}
    as_written = {"audio_path": fields.WRITTEN_PATH, "channel": "channel"} | _OUR_FIELDS
    # A field that became `duration` may have been in another unit.
    known = {name: as_written[column] for name, column in taken.items() if column in as_written.keys() - {"duration"}}
    known |= _OUR_FIELDS
    if column := {fields.canonical(name): column for name, column in known.items()}.get(wanted):
        return column
    if (column := carried_name(carried_fields(recipe)[wanted])) in spool.columns[position]:
        return column
    others = [name for reading in readings for name in reading.fields if name not in taken]
    for_one = " To ask it of one input only, use a recipe's `inputs`." if len(recipe.inputs) > 1 else ""
    raise HfspeechError(
        f"--where: {name_of(recipe.inputs[position])} has no field {condition.field!r}. "
        f"It has: {', '.join(dict.fromkeys([*_OUR_FIELDS, *known, *others]))}.{for_one}"
    )


def select_by_quota(chunks: list[Chunk], recipe: RowRecipe, pool: Pool) -> None:
    """Rows are taken in the order of their ids' hashes, so a larger quota only adds rows, on any machine."""
    by_input = {position: entry.max_hours for position, entry in enumerate(recipe.inputs) if entry.max_hours}
    if not chunks or not (recipe.max_per_speaker or recipe.max_hours or by_input):
        return
    if recipe.max_hours or by_input:
        _read_durations([chunk for chunk in chunks if recipe.max_hours or chunk.input in by_input], pool)
    parts = [_candidates(chunk) for chunk in chunks]
    rows = np.concatenate(parts)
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
        if nameless := np.count_nonzero(speakers == 0):
            warn(f"--max-per-speaker leaves alone the {nameless:,} rows that have no speaker.")
        remaining = leave_out((_turns(speakers) >= most) & (speakers != 0), f"its speaker has {most} rows already")
    for position, hours in by_input.items():
        is_own = rows["input"][remaining] == position
        is_over = is_own & (np.cumsum(rows["seconds"][remaining] * is_own) > hours * 3600)
        remaining = leave_out(is_over, f"it is past its input's {hours:g} hours")
    if recipe.max_hours:
        is_over = np.cumsum(rows["seconds"][remaining]) > recipe.max_hours * 3600
        leave_out(is_over, f"it is past --max-hours {recipe.max_hours:g}")

    by_chunk = iter(np.split(verdicts, np.cumsum([len(part) for part in parts])[:-1]))
    rewrite(
        chunks,
        lambda table: losing(table, {row: faults[at] for row, at in enumerate(next(by_chunk).tolist()) if at >= 0}),
    )


def _candidates(chunk: Chunk) -> np.ndarray:
    """What the quotas need to know of each row. A speaker of 0 is none."""
    table = chunk.load()
    kinds = [("is_candidate", bool), ("rank", np.uint64), ("speaker", np.uint64), ("input", int), ("seconds", float)]
    rows = np.zeros(len(table), kinds)
    rows["is_candidate"], rows["input"] = is_sound(table) & stays(table), chunk.input
    rows["seconds"] = np.maximum(np.nan_to_num(tables.numbers(table, _SECONDS)), 0)
    for key, column in (("rank", "id"), ("speaker", "speaker")):
        names = table[column].to_pylist()
        rows[key] = [xxhash.xxh3_64_intdigest(name.encode(), _SEED) if name else 0 for name in names]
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
