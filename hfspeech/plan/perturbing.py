"""Copies of the training rows at other speeds."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.columns import ESTIMATED_SECONDS, SPEED
from hfspeech.errors import HfspeechError
from hfspeech.plan.spool import is_kept
from hfspeech.stages.keys import COPY_SUFFIX

IS_COPY = "@copy"  # false for the first of a row's kept copies


def perturb(table: pa.Table, speeds: list[float], lose_some: Callable[[pa.Table], pa.Table]) -> pa.Table:
    """One copy of each kept row for each speed, side by side. `lose_some` may mark copies as lost."""
    if not speeds:
        return tables.put(table, **{IS_COPY: np.zeros(len(table), bool)})
    if pc.any(pc.match_substring_regex(table["id"], COPY_SUFFIX)).as_py():
        raise HfspeechError("Some ids end in -sp and a factor, so they are perturbed already. Drop --speed-perturb.")
    kept = is_kept(table)
    origins = np.repeat(np.arange(len(table)), np.where(kept, len(speeds), 1))
    copy = np.arange(len(origins)) - np.searchsorted(origins, origins)
    speed = np.where(kept[origins], np.array(speeds)[copy], 1.0)
    table = table.take(origins)
    suffixes = pa.array(["" if factor == 1 else f"-sp{factor}" for factor in speed.tolist()], pa.string())
    changed = {ESTIMATED_SECONDS: table[ESTIMATED_SECONDS].to_numpy() / speed, SPEED: speed}
    table = lose_some(tables.put(table, id=pc.binary_join_element_wise(table["id"], suffixes, ""), **changed))
    is_copy, left = np.ones(len(table), bool), np.flatnonzero(is_kept(table))
    is_copy[left[np.unique(origins[left], return_index=True)[1]]] = False
    return tables.put(table, **{IS_COPY: is_copy})
