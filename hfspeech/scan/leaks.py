"""Finding the audio that is in both a training split and a held-out one. Only the held-out prints are held at once."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech.errors import RowError
from hfspeech.pool import Pool
from hfspeech.scan.job import Job
from hfspeech.scan.scanning import Scan, prints_of
from hfspeech.stages.segments import originals
from hfspeech.stored.corpus import Shard


def without_leaks(scan: Scan, pool: Pool) -> Scan:
    """Reject each training row whose audio is held out. If the corpus has that row already, the held-out one goes."""
    is_stored = scan.of_shards(lambda shard: shard.stored_in is not None)
    training, held_out = scan.training, scan.held_out
    faults: dict[int, RowError] = {}
    # One training clip may hold several of them, and a search gives only one.
    while twins := find_twins(scan, training & is_stored, held_out & ~is_stored, pool):
        faults |= {twin: _fault(scan, row) for row, twin in twins.items()}
        held_out[list(twins.values())] = False
    twins = find_twins(scan, training & ~is_stored, held_out, pool)
    return scan.without(faults | {row: _fault(scan, twin) for row, twin in twins.items()})


def find_twins(scan: Scan, rows: np.ndarray, others: np.ndarray, pool: Pool) -> dict[int, int]:
    """For those of `rows` that share their audio with one of `others`, its position. Both are masks of the table."""
    if not rows.any() or not others.any():
        return {}
    positions, twins = np.flatnonzero(others), np.full(len(rows), -1)
    # A print says too little of a very short clip, or of a steady tone. Stored features have only their file's key.
    hashes = scan.table["audio_hash"]
    for keys in (hashes, pc.if_else(hashes.is_null(), scan.table["clip"], None)):
        found = pc.index_in(keys, keys.take(positions).combine_chunks(), skip_nulls=True)
        twins = np.maximum(twins, found.fill_null(-1).to_numpy())
    if scan.table["audio_hash"].null_count < len(rows):
        folder = _save_index(scan, others)
        searched = list(_by_shard(scan, rows & (twins < 0)))
        tasks = [(scan.job, shard, numbers, folder) for shard, _, numbers in searched]
        for task, copies in pool.each(_find_copies, tasks):
            twins[searched[task][1]] = copies
    twins = _with_copies(scan, np.where(rows, twins, -1))
    leaking = np.flatnonzero(rows & (twins >= 0))
    return dict(zip(leaking.tolist(), positions[twins[leaking]].tolist(), strict=True))


def _with_copies(scan: Scan, twins: np.ndarray) -> np.ndarray:
    """A row's copies at other speeds have other prints, so they leak with it by their ids."""
    leaking, ids = np.flatnonzero(twins >= 0), scan.table["id"]
    if not len(leaking):
        return twins
    names = originals(ids)
    found = pc.index_in(names, names.take(leaking).combine_chunks(), skip_nulls=True).fill_null(-1).to_numpy()
    is_copy = pc.not_equal(names, ids).to_numpy() & (found >= 0)
    return np.where(is_copy, twins[leaking][found], twins)


def unchecked_rows(scan: Scan) -> int:
    """How many could be part of a leak that is not seen: stored features, and rows stored without an index."""
    if not scan.training.any() or not scan.held_out.any():
        return 0
    return int((scan.table["audio_hash"].is_null().to_numpy() & (scan.training | scan.held_out)).sum())


def same_audio_as(scan: Scan, twin: int) -> str:
    return f"the same audio as {scan.name_of(twin)}"


def _fault(scan: Scan, twin: int) -> RowError:
    return RowError("audio_leak", same_audio_as(scan, twin))


def _by_shard(scan: Scan, mask: np.ndarray) -> Iterator[tuple[Shard, np.ndarray, np.ndarray]]:
    """The shards that have any of these rows, with the rows' positions in the table and their numbers in the shard."""
    for shard, rows in scan.by_shard():
        if len(positions := rows.start + np.flatnonzero(mask[rows])):
            yield shard, positions, scan.numbers(positions)


def _save_index(scan: Scan, rows: np.ndarray) -> Path:
    from hfspeech.features.audio_prints import index_prints  # loads Numba

    parts = [prints_of(scan.job, shard, numbers) for shard, _, numbers in _by_shard(scan, rows)]
    index = index_prints(pa.chunked_array([chunk for part in parts for chunk in part.chunks]))
    (folder := scan.job.folder / "held-out").mkdir(exist_ok=True)
    index.save(folder)
    return folder


def _find_copies(job: Job, shard: Shard, numbers: np.ndarray, folder: Path) -> np.ndarray:
    from hfspeech.features.audio_prints import PrintIndex, find_copies

    return find_copies(prints_of(job, shard, numbers), PrintIndex.load(folder))
