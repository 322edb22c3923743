"""A finished corpus as the input of `check`: its rows as they were stored, with no need of their sources."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from hfspeech import columns, tables
from hfspeech.checking import phrases
from hfspeech.columns import ESTIMATED_SECONDS
from hfspeech.features.front_end import make_front_end
from hfspeech.files import expanded
from hfspeech.plan import sharding
from hfspeech.plan.planner import Plan
from hfspeech.plan.row_recipe import Input
from hfspeech.plan.sharding import Sharder
from hfspeech.plan.spool import STORED_FILE, STORED_LINE, placed
from hfspeech.pool import Pool
from hfspeech.scan.job import Job
from hfspeech.scan.scanning import Scan, run_scan
from hfspeech.stages.batch import Batch, Stage
from hfspeech.stages.order import stages_for
from hfspeech.stages.segments import CLIP, RECORDING
from hfspeech.stages.waveforms import PRINT, SHORT_OF_LEVEL, STATED, with_measures
from hfspeech.stored.corpus import NO_CORPUS, Shard, StoredCorpus, is_for_synthesis, read_index, reading

_INDEXED = "@indexed_"
_LOST_IN_STORING = {
    "in_turn": "@in_turn",
    "stated": STATED,
    "corrected": columns.CORRECTED,
}  # the index's names, and the stages'
_OF_THE_SOUND = {name: f"@{name}" for name in ("audio_hash", "level", "clipped")} | {"short_of_level": SHORT_OF_LEVEL}
_READ = ("id", "text", "speaker", "duration", "length", "labels", "phone_ids", "audio", "corpus", "language")
_BATCH_ROWS, _BATCH_ROWS_WITH_AUDIO = 8192, 64


def stored_corpus(inputs: Sequence[Input]) -> StoredCorpus:
    """The corpus, if the inputs are one and nothing else. Otherwise an empty one."""
    if len(inputs) != 1 or inputs[0].split or not isinstance(inputs[0].source, str | Path):
        return NO_CORPUS
    return StoredCorpus.find(expanded(inputs[0].source))


def scope_of(corpus: StoredCorpus) -> str:
    sentences = ["This covers the rows as they are stored."]
    if rejected := sum(split["rejected"] for split in corpus.splits.values()):
        sentences.append(f"rejects.jsonl lists the {phrases.count(rejected, 'row')} that prepare left out.")
    if not corpus.has_column("audio"):
        sentences.append("The corpus holds no audio, so its sound is not measured again.")
    return " ".join(sentences)


def scan_stored(corpus: StoredCorpus, filters: list[Stage], scratch: Path, pool: Pool) -> Scan:
    """Measure what is stored, and try `filters` on its training rows."""
    plan, has_audio = stored_plan(corpus, scratch, corpus.roles), corpus.has_column("audio")
    front_end = make_front_end(
        "none", corpus.settings["sampling_rate"], level=None if has_audio else corpus.settings["level"]
    )
    measuring = stages_for(front_end, measures=True, judges_sound=True, conditions=False)
    job = Job(
        folder=scratch,
        front_end=front_end,
        stages=[*measuring, _FromIndex(_LOST_IN_STORING)]
        if has_audio
        else [_FromIndex(_LOST_IN_STORING | _OF_THE_SOUND)],
        filters=filters,
        has_text=corpus.has_column("text"),
        for_synthesis=is_for_synthesis(corpus.summary, corpus.settings),
        is_pretrained=corpus.settings["unit"] is None,
        breakdowns={name: name for name in ("corpus", "language") if name in plan.schema.names},
    )
    return run_scan(job, plan, pool)


def stored_plan(corpus: StoredCorpus, scratch: Path, splits: Collection[str]) -> Plan:
    plan = Plan(pa.schema([]), corpus.roles)
    plan.unknown_rates = {name: split["unknown_rate"] for name, split in corpus.splits.items()}
    shard_seconds = sharding.shard_seconds(3600 * sum(split["hours"] for split in corpus.splits.values()))
    for number, (split, role) in enumerate(corpus.roles.items()):
        sharder = Sharder(split, role, scratch / str(number), shard_seconds, carved=split in corpus.carved)
        for shard in (shard for shard in corpus.shards if shard.split == split and split in splits):
            for table in _planned_rows(shard, _BATCH_ROWS_WITH_AUDIO if corpus.has_column("audio") else _BATCH_ROWS):
                if corpus.settings["features"] == "stored":  # so that the bounds count frames, as they did
                    table = tables.put(table, features_path=table[STORED_FILE])
                plan.read[split] += len(table)
                plan.schema = table.schema
                sharder.add(table)
        plan.shards += sharder.finish()
    return plan


def _planned_rows(shard: Shard, batch_rows: int) -> Iterator[pa.Table]:
    index = read_index(shard)
    with reading(shard.path) as file:
        wanted, done = [name for name in _READ if name in file.schema_arrow.names], 0
        for batch in file.iter_batches(batch_rows, columns=wanted):
            own = index.slice(done, len(batch))
            known = {CLIP: own["clip"], RECORDING: own["recording"], PRINT: own["print"]}
            known |= {_INDEXED + name: own[name] for name in _LOST_IN_STORING | _OF_THE_SOUND}
            table, done = placed(pa.Table.from_batches([batch]), shard.path, done), done + len(batch)
            yield tables.put(table, **known, **{ESTIMATED_SECONDS: table["duration"], columns.ROW_INPUT: own["input"]})


def stored_features(row: pa.Table) -> np.ndarray | None:
    """The `(frames, bins)` that a finished corpus holds for this planned row, if it is from one."""
    if STORED_FILE not in row.column_names:
        return None
    line, name = row[STORED_LINE][0].as_py(), columns.INPUT_FEATURES.name
    with reading(Path(row[STORED_FILE][0].as_py())) as file:
        for group in range(file.num_row_groups if name in file.schema_arrow.names else 0):
            if line < (rows := file.metadata.row_group(group).num_rows):
                cell = file.read_row_group(group, [name])[name].slice(line, 1)
                return tables.column_to_matrices(cell)[0].astype(np.float32)
            line -= rows
    return None


@dataclass(frozen=True)
class _FromIndex:
    """Takes these measures of the source audio from the index. Where there is no audio, it stands in for decoding."""

    working_names: dict[str, str]
    adds = ()

    def __call__(self, batch: Batch) -> Batch:
        if not batch.clips:
            batch = with_measures(replace(batch, clips=[None] * len(batch.table)), [None] * len(batch.table))
        return batch.with_columns(
            {working: batch.table[_INDEXED + name] for name, working in self.working_names.items()}
        )
