"""What a new build would lose of the corpus in its folder, or bring back that it left out."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.columns import ROW_INPUT
from hfspeech.errors import HfspeechError, warn
from hfspeech.manifests.fields import FORMER_ID
from hfspeech.plan.planner import Plan
from hfspeech.plan.spool import REASON
from hfspeech.plan.stored import planned_rows
from hfspeech.recipe.resolver import Recipe
from hfspeech.stages.keys import CLIP, originals, with_keys
from hfspeech.stored.corpus import StoredCorpus

_PLANNED = pa.schema({**dict.fromkeys(("id", FORMER_ID, REASON), pa.string()), CLIP: pa.int64()})


def check_losses(previous: StoredCorpus, recipe: Recipe, plan: Plan, discard_appended: bool) -> None:
    if previous.summary.get("appended") and not discard_appended:
        _require_appended_rows(previous, plan)
    if dropped := [text for text in previous.settings["where"] if text not in recipe.settings["where"]]:
        warn(f"The corpus was built with --where {dropped[0]!r}, and this one is not. Rows it left out come back.")
    if any("excluded" in split["reasons"] for split in previous.splits.values()):
        excluded = pa.array([each["id"] for each in previous.rejects if each["reason"] == "excluded"], pa.string())
        rows = _planned(plan, with_clips=False)
        back = rows.filter(pc.and_(pc.is_in(rows["id"], excluded), rows[REASON].is_null()))
        if len(back):
            warn(f"{len(back):,} rows that --exclude left out come back, such as {back['id'][0]}. No list names them.")


def has_stored_audio(previous: StoredCorpus, plan: Plan) -> bool:
    """Whether the plan has every clip that the command stored, so that building again loses nothing."""
    rows = _stored(previous)
    return bool(_is_given(rows, plan)[0][~_was_appended(rows, previous)].all())


def _require_appended_rows(previous: StoredCorpus, plan: Plan) -> None:
    """A row whose audio has changed goes by its id, provided that half of its input's rows have not."""
    try:
        rows = _stored(previous)
    except HfspeechError as error:
        raise HfspeechError(
            f"{error} So it cannot be told whether the rows appended to {previous.folder} are given again. If they "
            "are, or may be lost, pass --discard-appended."
        ) from None
    inputs, (is_given, has_id) = rows[ROW_INPUT].fill_null(-1).to_numpy(), _is_given(rows, plan)
    is_appended = _was_appended(rows, previous)
    for number in np.unique(inputs[is_appended]):
        is_given |= (inputs == number) & has_id & (is_given[inputs == number].mean() >= 0.5)
    if (
        unmarked := previous.summary["appended"] - is_appended.sum()
    ) > 0:  # version 0.1.0 recorded only how many there are
        is_appended |= (inputs < 0) & (((inputs < 0) & ~is_given).sum() >= unmarked / 2)
    if len(lost := rows.filter(is_appended & ~is_given)):
        raise HfspeechError(
            f"--overwrite would lose {len(lost):,} rows that were appended to {previous.folder}, such as "
            f"{lost['id'][0]}. Give their inputs too, or pass --discard-appended to lose them."
        )


def _stored(corpus: StoredCorpus) -> pa.Table:
    return pa.concat_tables(planned_rows(corpus, shard).select(["id", CLIP, ROW_INPUT]) for shard in corpus.shards)


def _was_appended(rows: pa.Table, corpus: StoredCorpus) -> np.ndarray:
    numbers = [number for number, record in enumerate(corpus.inputs) if record.get("appended")]
    return np.isin(rows[ROW_INPUT].fill_null(-1).to_numpy(), numbers)


def _planned(plan: Plan, *, with_clips: bool) -> pa.Table:
    batches = (batch for shard in plan.shards for batch in tables.load_batches(shard.path))
    return pa.concat_tables(tables.conform(with_keys(batch) if with_clips else batch, _PLANNED) for batch in batches)


def _is_given(rows: pa.Table, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """Whether the plan has each row's clip, and its id, less any prefix. A row without a clip goes by its id."""
    planned = _planned(plan, with_clips=True)
    names = pa.chunked_array([*planned["id"].chunks, *planned[FORMER_ID].chunks])
    by_id = pc.is_in(_last_parts(rows["id"]), _last_parts(names).combine_chunks())
    by_clip = pc.is_in(rows[CLIP], planned[CLIP].combine_chunks())
    return pc.if_else(rows[CLIP].is_null(), by_id, by_clip).to_numpy(), by_id.to_numpy()


def _last_parts(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(originals(ids), "^.*/", "")
