"""A corrected row stays on its side. So a training row that turns out to belong with held-out ones is left out."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.columns import CORRECTED
from hfspeech.errors import RowError
from hfspeech.plan.corrected_rows import OLD_SPEAKER
from hfspeech.plan.row_recipe import RowRecipe
from hfspeech.plan.splitting import stays
from hfspeech.plan.spool import STORED, Chunk, gather, is_kept, losing_where, rewrite
from hfspeech.splits import Role
from hfspeech.stages.segments import CLIP, RECORDING
from hfspeech.stored.sides import Keys, Sides, has_only_a_role, sentence_keys

_SPEAKER = RowError("held_out_group", "it was corrected to a speaker who is held out")
_SENTENCE = RowError("held_out_group", "it was corrected to a sentence that --split held out")


def protect_held_out(
    chunks: list[Chunk], roles: dict[str, Role], sides: Sides | None, recipe: RowRecipe
) -> Sides | None:
    """After carving. Returns `sides` with the new names and sentences of the carved rows, for later appends."""
    edited = [chunk for chunk in chunks if chunk.input != STORED and CORRECTED in chunk.load().column_names]
    training = [chunk for chunk in edited if roles[chunk.split] is Role.TRAINING]
    if not training:
        return sides
    voices = gather(chunks, pa.schema({"speaker": pa.string(), RECORDING: pa.int64()}))
    role_names = voices["speaker"].filter(has_only_a_role(voices["speaker"], voices[RECORDING], sides)).unique()
    for table in map(Chunk.load, training):
        if sides and len(rows := table.filter(_is_corrected(table) & ~stays(table) & is_kept(table))):
            keys = _keys(rows).without_speakers(pc.is_in(rows["speaker"], role_names).to_numpy())
            side, by = sides.look_up(keys.clip)
            sides = sides.with_rows(keys.take(side >= 0), side[side >= 0], by[side >= 0])
    speakers = pa.array(_held_out_speakers(chunks, roles, recipe), pa.string())

    def protect(table: pa.Table) -> pa.Table:
        trains = _is_corrected(table) & stays(table)
        table = losing_where(table, trains & pc.is_in(table["speaker"], speakers).to_numpy(), _SPEAKER)
        if sides:
            trains[trains] = sides.look_up(_keys(table.filter(trains)).text)[0] >= 0
            table = losing_where(table, trains, _SENTENCE)
        return table

    rewrite(training, protect)
    return sides


def _is_corrected(table: pa.Table) -> np.ndarray:
    return table[CORRECTED].fill_null(False).to_numpy()


def _keys(rows: pa.Table) -> Keys:
    return Keys.of(rows["id"], rows["speaker"], sentence_keys(rows["text"]), rows[CLIP], rows[RECORDING])


def _held_out_speakers(chunks: list[Chunk], roles: dict[str, Role], recipe: RowRecipe) -> set[str]:
    """Not those who were on both sides before any correction, as the one voice of a corpus is, under any name."""
    training: set[tuple[str | None, str | None]] = set()  # each speaker's old name, and the new one
    held_out: set[tuple[str | None, str | None]] = set()
    for chunk in (chunk for chunk in chunks if roles[chunk.split] is not Role.NEITHER):
        table = chunk.load()
        old = table["speaker"]
        if OLD_SPEAKER in table.column_names:
            old = pc.if_else(_is_corrected(table), table[OLD_SPEAKER], old)
        trains = stays(table) & (roles[chunk.split] is Role.TRAINING)
        for side, mask in ((training, trains), (held_out, ~trains)):
            side.update(zip(old.filter(mask).to_pylist(), tables.values(table.filter(mask), "speaker"), strict=True))
    shared = {new for old, new in training if old == new or ((old, new) in held_out and (old or recipe.for_synthesis))}
    return {new for _, new in held_out if new and new not in shared}
