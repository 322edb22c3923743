"""A finished corpus as the input of `check`: its rows as they were stored, with no need of their sources."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hfspeech import columns, tables
from hfspeech.audit import phrases
from hfspeech.audit.verdict import Situation
from hfspeech.columns import ESTIMATED_SECONDS
from hfspeech.features.front_end import make_front_end
from hfspeech.files import expanded, read_json
from hfspeech.manifests.trees import is_corpus
from hfspeech.plan import sizing
from hfspeech.plan.planner import Plan
from hfspeech.plan.rows import Input
from hfspeech.plan.sharding import Shard, Sharder
from hfspeech.plan.stored import STORED_FILE, STORED_LINE, Existing, placed, read_index, unreadable
from hfspeech.pool import Pool
from hfspeech.recipe.files import read_saved_options
from hfspeech.scan.job import Job
from hfspeech.scan.result import Scan, run_scan
from hfspeech.stages.audio import PRINT, Decode, Identify, Measure
from hfspeech.stages.batch import Batch, Stage
from hfspeech.stages.keys import CLIP, RECORDING
from hfspeech.stages.quality import MeasureQuality
from hfspeech.version import check_format_version

_HASH = "@indexed_hash"
_READ = ("id", "text", "speaker", "duration", "length", "labels", "phone_ids", "audio", "corpus", "language")
_BATCH_ROWS, _BATCH_ROWS_WITH_AUDIO = 8192, 64


@dataclass(frozen=True)
class StoredCorpus:
    folder: Path
    summary: dict[str, Any]
    options: dict[str, Any]  # that it was prepared with

    @property
    def has_audio(self) -> bool:
        return columns.AUDIO.name in self.summary["columns"]

    @property
    def scope(self) -> str:
        sentences = ["This covers the rows as they are stored."]
        if rejected := sum(split["rejected"] for split in self.summary["splits"].values()):
            sentences.append(f"rejects.jsonl lists the {phrases.count(rejected, 'row')} that prepare left out.")
        if not self.has_audio:
            sentences.append("The corpus holds no audio, so its sound is not judged.")
        return " ".join(sentences)

    @property
    def situation(self) -> Situation:
        recipe = str(self.folder / "recipe.yaml")
        rebuild = ["hfspeech", "prepare", "MANIFEST", "--config", recipe, "--out", str(self.folder), "--overwrite"]
        return Situation("stored corpus", shlex.join(rebuild), dropped=self.options["drop"])

    def scan(self, filters: list[Stage], scratch: Path, pool: Pool) -> Scan:
        """Measure what is stored, and try `filters` on its training rows."""
        plan = self._plan(scratch)
        job = Job(
            folder=scratch,
            front_end=make_front_end("none", self.options["sampling_rate"]),
            tokenizer=None,
            added=[],
            stages=[Decode(), Measure(), Identify(), MeasureQuality()] if self.has_audio else [_FromIndex()],
            filters=filters,
            columns=[],
            renamed={},
            breakdowns={name: name for name in ("corpus", "language") if name in plan.schema.names},
            by_speaker=False,
            portable_tokenizer=None,
        )
        return run_scan(job, plan, pool)

    def _plan(self, scratch: Path) -> Plan:
        existing = Existing.of(self.folder, self.summary, self.options)
        plan = Plan(pa.schema([]), existing.roles)
        shard_seconds = sizing.shard_seconds(3600 * sum(split["hours"] for split in existing.splits.values()))
        for number, (split, role) in enumerate(existing.roles.items()):
            sharder = Sharder(split, role, scratch / str(number), shard_seconds, carved=split in existing.carved)
            for shard in (shard for shard in existing.shards if shard.split == split):
                for table in self._planned_rows(shard):
                    plan.read[split] += len(table)
                    plan.schema = table.schema
                    sharder.add(table)
            plan.shards += sharder.finish()
        return plan

    def _planned_rows(self, shard: Shard) -> Iterator[pa.Table]:
        path, index = self.folder / shard.name, read_index(shard)
        with _reading(path) as file:
            wanted, done = [name for name in _READ if name in file.schema_arrow.names], 0
            for batch in file.iter_batches(_BATCH_ROWS_WITH_AUDIO if self.has_audio else _BATCH_ROWS, columns=wanted):
                own = index.slice(done, len(batch))
                known = {CLIP: own["clip"], RECORDING: own["recording"], PRINT: own["print"], _HASH: own["audio_hash"]}
                table, done = placed(pa.Table.from_batches([batch]), path, done), done + len(batch)
                yield tables.put(
                    table, **known, **{ESTIMATED_SECONDS: table["duration"], columns.ROW_INPUT: own["input"]}
                )


def stored_corpus(inputs: Sequence[Input]) -> StoredCorpus | None:
    """The corpus, if the inputs are one and nothing else."""
    if len(inputs) != 1 or inputs[0].split or not isinstance(inputs[0].source, str | Path):
        return None
    folder = expanded(inputs[0].source)
    if not is_corpus(folder) or not (folder / "summary.json").exists():
        return None
    summary = read_json(folder / "summary.json")
    check_format_version(summary.get("format_version"), f"The corpus {folder}")
    return StoredCorpus(folder, summary, read_saved_options(folder))


def stored_features(row: pa.Table) -> np.ndarray | None:
    """The `(frames, bins)` that a finished corpus holds for this planned row, if it is from one."""
    if STORED_FILE not in row.column_names:
        return None
    line, name = row[STORED_LINE][0].as_py(), columns.INPUT_FEATURES.name
    with _reading(Path(row[STORED_FILE][0].as_py())) as file:
        for group in range(file.num_row_groups if name in file.schema_arrow.names else 0):
            if line < (rows := file.metadata.row_group(group).num_rows):
                cell = file.read_row_group(group, [name])[name].slice(line, 1)
                return tables.column_to_matrices(cell)[0].astype(np.float32)
            line -= rows
    return None


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise unreadable(path, error) from None


class _FromIndex:
    """Stands in for decoding, where there is no audio. The index still tells which rows had the same."""

    adds = ()

    def __call__(self, batch: Batch) -> Batch:
        measured = Measure()(replace(batch, clips=[None] * len(batch.table)))
        return measured.with_columns({"@audio_hash": batch.table[_HASH]})
