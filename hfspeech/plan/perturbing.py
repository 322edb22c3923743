"""Copies of the training rows at other speeds."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.errors import HfspeechError
from hfspeech.plan.spool import is_sound
from hfspeech.stages.audio import SPEED

COPY_SUFFIX = r"-sp\d\.\d+$"  # how the id of a copy ends
IS_COPY = "@copy"  # false for the first of a row's sound copies


def originals(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """For each id, that of the row which it is a copy of, or else its own."""
    return pc.replace_substring_regex(ids, COPY_SUFFIX, "")


def perturb(table: pa.Table, speeds: list[float], lose_some: Callable[[pa.Table], pa.Table]) -> pa.Table:
    """One copy of each sound row for each speed, side by side. `lose_some` may mark copies as lost."""
    if not speeds:
        return tables.put(table, **{IS_COPY: np.zeros(len(table), bool)})
    if pc.any(pc.match_substring_regex(table["id"], COPY_SUFFIX)).as_py():
        raise HfspeechError("Some ids end in -sp and a factor, so they are perturbed already. Drop --speed-perturb.")
    sound = is_sound(table)
    origins = np.repeat(np.arange(len(table)), np.where(sound, len(speeds), 1))
    copy = np.arange(len(origins)) - np.searchsorted(origins, origins)
    speed = np.where(sound[origins], np.array(speeds)[copy], 1.0)
    table = table.take(origins)
    suffixes = pa.array(["" if factor == 1 else f"-sp{factor}" for factor in speed.tolist()], pa.string())
    changed = {"@seconds": table["@seconds"].to_numpy() / speed, SPEED: speed}
    table = lose_some(tables.put(table, id=pc.binary_join_element_wise(table["id"], suffixes, ""), **changed))
    is_copy, left = np.ones(len(table), bool), np.flatnonzero(is_sound(table))
    is_copy[left[np.unique(origins[left], return_index=True)[1]]] = False
    return tables.put(table, **{IS_COPY: is_copy})
