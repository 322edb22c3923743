"""Pass 1 over one shard: decode once; keep the rows, their sums, and a few measurements of each."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hfspeech import tables
from hfspeech.audio.decode import AudioReader
from hfspeech.audio.measure import Measures
from hfspeech.errors import RowError, RunError
from hfspeech.features.cmvn import Cmvn
from hfspeech.files import write_text
from hfspeech.scan.cutter import Shard
from hfspeech.scan.plan import DETAIL, REASON
from hfspeech.steps import statistics
from hfspeech.steps.alignment import ALIGNMENT_COLUMNS
from hfspeech.steps.audio import Featurizer
from hfspeech.steps.labels import TokenCounts, ids_of, label_table, token_counts
from hfspeech.steps.lengths import Bounds, ctc_faults
from hfspeech.text import portable
from hfspeech.text.base import Encoded
from hfspeech.text.normalize import wording
from hfspeech.text.phones import PhoneTokenizer
from hfspeech.text.units import count_characters

ID_COLUMNS = ("labels", "phone_ids", "tone_ids", "duration_labels")


@dataclass(frozen=True)
class Job:
    """All that a worker needs besides its shard."""

    folder: Path
    featurizer: Featurizer
    tokenizer: Any
    portable_tokenizer: Any  # to be compared with ours, if it is not exact by construction
    bounds: Bounds
    ctc_subsampling: int | str | None
    by_speaker: bool
    carried: tuple[str, ...]

    def file(self, shard: Shard, kind: str) -> Path:
        return self.folder / f"{shard.path.name}.{kind}"


@dataclass
class Tally:
    """What a shard's scan found, apart from its rows."""

    rejects: list[tables.Reject] = field(default_factory=list)
    counts: TokenCounts = field(default_factory=TokenCounts)
    characters: Counter[str] = field(default_factory=Counter)
    portable: bool = True

    @classmethod
    def load(cls, job: Job, shard: Shard) -> "Tally":
        return msgspec.json.decode(
            job.file(shard, "tally").read_bytes(), type=cls, dec_hook=lambda _, saved: Counter(saved)
        )


def scan_shard(job: Job, shard: Shard, crashing: Collection[int] = ()) -> None:
    """Writes `rows`, `measures` and `sums`, then `tally`, which marks the shard as done."""
    if not shard.path.exists():
        raise RunError(f"A worker cannot see {shard.path.parent}. The output and the audio must be on shared storage.")
    if job.file(shard, "tally").exists():
        return
    tally, measures = Tally(), []
    sums: dict[str, Cmvn] = {}

    def kept_rows() -> Iterator[pa.Table]:
        with AudioReader() as reader:
            for batch in tables.load_batches(shard.path):
                table = _scan_batch(job, shard, batch, reader, tally, crashing)
                measures.append(_measure(table, tally))
                if "input_features" in table.column_names:
                    statistics.accumulate(sums, statistics.sum_table(table, job.by_speaker))
                names = ("row", "id", "text", "speaker", "duration", "input_features", "length", *ID_COLUMNS)
                stored = (
                    [*names, *["audio"] * job.featurizer.keep_audio, *job.carried]
                    if job.featurizer.compute
                    else ["row"]
                )
                yield table.select([name for name in stored if name in table.column_names])

    tables.save_batches(job.file(shard, "rows"), kept_rows())
    tables.save(job.file(shard, "measures"), pa.concat_tables(measures).combine_chunks())
    save_sums(job.file(shard, "sums"), sums)
    write_text(job.file(shard, "tally"), msgspec.json.encode(tally).decode())


def _scan_batch(
    job: Job, shard: Shard, table: pa.Table, reader: AudioReader, tally: Tally, crashing: Collection[int]
) -> pa.Table:
    def keep(result: tables.Sorted) -> pa.Table:
        tally.rejects += result.rejects
        return result.kept

    lost = pc.indices_nonzero(table[REASON].is_valid()).to_pylist()
    faults = {position: RowError(table[REASON][position].as_py(), table[DETAIL][position].as_py()) for position in lost}
    for position in np.flatnonzero(np.isin(table["row"].to_numpy(), list(crashing))).tolist():
        faults[position] = RowError("decoder_crash", "decoding this row's audio killed the process")
    table = keep(tables.sort_out(tables.put(table, **{"@stated": table["duration"]}), faults))
    if not isinstance(job.tokenizer, PhoneTokenizer):
        table = tables.without(table, *ALIGNMENT_COLUMNS)
    elif "alignment_error" not in table.column_names:  # so that a row without an alignment is a fault
        table = tables.put(table, alignment_error=pa.nulls(len(table), pa.string()))
    table = keep(job.featurizer(table, reader))

    table = keep(label_table(table, job.tokenizer, counts=tally.counts))
    if job.portable_tokenizer and tally.portable:
        tally.portable = portable.agrees(job.portable_tokenizer, table["text"].to_pylist(), Encoded(ids_of(table)))
    if not shard.filtered:
        return table
    faults = ctc_faults(table, job.ctc_subsampling) if job.ctc_subsampling else {}
    return keep(tables.sort_out(table, faults | job.bounds.faults(table)))


def _measure(table: pa.Table, tally: Tally) -> pa.Table:
    """The scan's table: small enough to hold for every row of a corpus."""
    texts = table["text"].to_pylist()
    wordings = list(map(wording, texts))
    tally.characters += count_characters("".join(texts))
    speeds = np.nan_to_num(tables.numbers(table, "speed"), nan=1.0)
    return tables.put(
        table.select(["row", "id", "source", "speaker", "duration", "length", *Measures._fields]),
        speed=speeds.astype(np.float32),
        stated=(tables.numbers(table, "@stated") / speeds).astype(np.float32),
        tokens=token_counts(table).astype(np.int32),
        letters=pa.array(map(len, wordings), pa.int32()),
        text_hash=pa.array([xxhash.xxh3_64_intdigest(text.encode()) >> 1 for text in wordings], pa.int64()),
        characters=pa.array(["".join(set(text)) for text in texts], pa.string()),
    )


def decode_rows(job: Job, shard: Shard, start: int, stop: int) -> None:
    """Decode these rows and keep nothing: does one of them crash?"""
    with AudioReader() as reader:
        for batch in tables.load_batches(shard.path):
            rows = batch["row"].to_numpy()
            job.featurizer(batch.filter((rows >= start) & (rows < stop) & batch[REASON].is_null().to_numpy()), reader)


def kept_batches(job: Job, shard: Shard, dropped: Collection[int]) -> Iterator[pa.Table]:
    for table in tables.load_batches(job.file(shard, "rows")):
        yield table.filter(~np.isin(table["row"].to_numpy(), list(dropped))) if dropped else table


def sum_remaining(job: Job, shard: Shard, dropped: Collection[int]) -> None:
    """Statistics must come from the rows that are left."""
    if not job.file(shard, "remaining").exists():
        sums: dict[str, Cmvn] = {}
        for table in kept_batches(job, shard, dropped):
            statistics.accumulate(sums, statistics.sum_table(table, job.by_speaker))
        save_sums(job.file(shard, "remaining"), sums)


def save_sums(path: Path, sums: dict[str, Cmvn]) -> None:
    tables.save(path, pa.Table.from_pylist([{"key": key, **cmvn._to_dict()} for key, cmvn in sums.items()]))


def load_sums(path: Path) -> list[tuple[str, Cmvn]]:
    return [(row["key"], Cmvn._from_dict(row)) for row in tables.load(path).to_pylist()]
