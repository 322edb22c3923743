"""What `--append` needs to know of a finished corpus. It reads a few small columns, and none of the sources."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hfspeech import tables
from hfspeech.added.base import Learned
from hfspeech.corpus.folder import Summary, finished_summary, read_rejects
from hfspeech.manifests.rows import carried_name
from hfspeech.models.saving import our_processor_config
from hfspeech.plan.perturbing import COPY_SUFFIX
from hfspeech.plan.rows import Existing
from hfspeech.recipe.choices import Values
from hfspeech.recipe.files import read_saved_options
from hfspeech.stages.tokens import token_counts

_LIGHT = pa.schema({"id": pa.string(), "text": pa.string(), "speaker": pa.string(), "duration": pa.float64()})


@dataclass(frozen=True)
class Corpus:
    folder: Path
    summary: Summary
    saved: Values  # its recipe
    width: int  # of its features
    learned: dict[str, Learned]  # for its added columns
    rows: dict[str, pa.Table]  # by split: the light columns, and each row's number of `tokens`
    existing: Existing


def open_corpus(folder: Path) -> Corpus:
    summary, saved = finished_summary(folder), read_saved_options(folder)
    shards = [Path(name) for name in summary["files"] if name.endswith(".parquet")]
    by_split = defaultdict(list)
    next_shard = dict.fromkeys(summary["splits"], 0)
    for shard in shards:
        by_split[shard.parent.name].append(read_light_rows(folder / shard))
        next_shard[shard.parent.name] = max(next_shard[shard.parent.name], int(shard.stem) + 1)
    rows = {split: pa.concat_tables(parts) for split, parts in by_split.items()}

    everything = pa.concat_tables(rows.values())
    if saved["speed_perturb"]:
        everything = tables.put(everything, id=pc.replace_substring_regex(everything["id"], COPY_SUFFIX, ""))
    names = list(dict.fromkeys(map(carried_name, saved["keep_columns"])))
    types = pq.read_schema(folder / shards[0]).types  # the user's columns come last
    kept = pa.schema(zip(names, types[len(types) - len(names) :], strict=True))
    own_columns = summary["columns"][: len(summary["columns"]) - len(kept)]
    existing = Existing(
        next_shard=next_shard,
        rows=everything.select(["id", "text", "duration"]),
        kept=kept,
        has_language="language" in own_columns,
        names_corpus="corpus" in own_columns,
        inputs=summary.get("inputs", []),
        knows_its_inputs="column_notes" in summary,  # which came with `inputs`, and which appending does not add
        repeated_ids=_repeated_ids(folder, summary),
    )
    extractor = our_processor_config(folder)["feature_extractor"]
    return Corpus(folder, summary, saved, extractor["feature_size"], extractor.get("added", {}), rows, existing)


def _repeated_ids(folder: Path, summary: Summary) -> list[str]:
    if not any("duplicate_id" in split["reasons"] for split in summary["splits"].values()):
        return []
    return [reject["id"] for reject in read_rejects(folder) if reject["reason"] == "duplicate_id"]


def read_light_rows(shard: Path) -> pa.Table:
    with pq.ParquetFile(shard) as file:
        names = [name for name in (*_LIGHT.names, "labels", "phone_ids") if name in file.schema_arrow.names]
        table = file.read(names, use_threads=False)  # a thread pool would not survive the workers' fork
    return tables.put(tables.conform(table, _LIGHT), tokens=token_counts(table))
