"""What a corpus has already, as a plan takes it. That is a few small columns and the index, and none of the sources."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hfspeech import columns, tables
from hfspeech.errors import HfspeechError
from hfspeech.manifests.rows import carried_name
from hfspeech.manifests.split_names import split_name
from hfspeech.plan.rows import InputRecord
from hfspeech.plan.sharding import Shard
from hfspeech.plan.spool import DETAIL, REASON, STORED, Chunk
from hfspeech.splits import Role, roles_in
from hfspeech.stages.keys import CLIP, RECORDING
from hfspeech.stages.tokens import token_counts
from hfspeech.stored.sides import Sides

STORED_FILE, STORED_LINE = "@stored_file", "@stored_line"

# A shard's index has a row for each of its rows: what was measured of the source audio, which the corpus need not hold.
INDEX = pa.schema(
    {
        **dict.fromkeys(("level", "clipped", "speed", "stated"), pa.float32()),
        **dict.fromkeys(("audio_hash", "rate", "channels", "recording", "clip", "input"), pa.int64()),
        "transcribed_by": pa.string(),
        "print": pa.list_(pa.uint32()),
    }
)
_LIGHT = pa.schema([(name, pa.string()) for name in ("id", "text", "speaker")] + [("duration", pa.float64())])
_WORKING_NAMES = {"corpus": columns.ROW_CORPUS, "language": columns.ROW_LANGUAGE}


@dataclass(frozen=True)
class Existing:
    """The corpus that a run adds its rows to. For a fresh one that is empty, but for what an earlier one remembers."""

    sides: Sides | None = None
    standing_exclusions: Path | None = None  # a list, whose ids that were added by an append hold for a rebuild too
    unlisted_exclusions: list[str] = field(default_factory=list)  # the ids that are to be added to that list
    known_prefixes: frozenset[str] = frozenset()
    shards: list[Shard] = field(default_factory=list)
    splits: dict[str, dict[str, Any]] = field(default_factory=dict)  # the summary's figures
    roles: dict[str, Role] = field(default_factory=dict)
    carved: list[str] = field(default_factory=list)
    own_columns: list[str] = field(default_factory=list)
    kept: pa.Schema = field(default_factory=lambda: pa.schema([]))  # the user's own columns
    inputs: list[InputRecord] = field(default_factory=list)
    rejects: list[tables.Reject] = field(default_factory=list)
    unindexed: dict[str, dict[str, Counter[str]]] = field(default_factory=dict)  # figures that only the summary has

    @classmethod
    def of(cls, folder: Path, summary: dict[str, Any], saved: dict[str, Any]) -> "Existing":
        """Enough of a corpus to read its rows. `saved` is its recipe."""
        carved = [name for name in map(split_name, saved["split"]) if name in summary["splits"]]
        roles = roles_in(summary["splits"], carved)
        shards = []
        for path in (folder / name for name in summary["files"] if name.endswith(".parquet")):
            split = path.parent.name
            shards.append(Shard(split, int(path.stem), path, count_rows(path), roles[split], stored_in=folder))
        kept = len(set(map(carried_name, saved["keep_columns"])))
        return cls(
            shards=shards,
            splits=summary["splits"],
            roles=roles,
            carved=carved,
            own_columns=summary["columns"][: len(summary["columns"]) - kept],
            inputs=summary.get("inputs", []),
        )

    def spool(self, folder: Path) -> list[Chunk]:
        """Write each shard's rows into `folder`, as those of an input would be."""
        chunks = [Chunk(shard.split, STORED, folder / f"stored-{at}") for at, shard in enumerate(self.shards)]
        for chunk, shard in zip(chunks, self.shards, strict=True):
            chunk.save(self.rows_of(shard))
        return chunks

    def rows_of(self, shard: Shard) -> pa.Table:
        names = {name: working for name, working in _WORKING_NAMES.items() if name in self.own_columns}
        path = _corpus_of(shard) / shard.name
        stored = _read(path, [*_LIGHT.names, "length", "labels", "phone_ids", *names])
        table, index = tables.conform(stored, _LIGHT), read_index(shard)
        return tables.put(
            placed(table, path, 0),
            length=stored["length"],
            num_tokens=token_counts(stored),
            **{working: stored[name] for name, working in names.items()},
            **{columns.ROW: np.arange(len(table)), columns.ROW_INPUT: index["input"]},
            **{CLIP: index["clip"], RECORDING: index["recording"]},
        )


def placed(table: pa.Table, path: Path, first_line: int) -> pa.Table:
    """Rows of a stored shard, with what the plan knows of every row."""
    lines, nothing = np.arange(first_line, first_line + len(table)), pa.nulls(len(table), pa.string())
    return tables.put(
        table,
        text=table["text"].fill_null("") if "text" in table.column_names else pa.repeat("", len(table)),
        source=pa.array([f"{path.name}:{line + 1}" for line in lines], pa.string()),
        **{STORED_FILE: pa.repeat(str(path), len(table)), STORED_LINE: lines, REASON: nothing, DETAIL: nothing},
    )


def read_index(shard: Shard) -> pa.Table:
    """All null for a shard from before there were indexes."""
    path = _corpus_of(shard) / shard.index_name
    if not path.exists():
        return pa.Table.from_arrays([pa.nulls(shard.rows, kind) for kind in INDEX.types], schema=INDEX)
    try:
        index = tables.load(path)
    except (pa.ArrowException, OSError) as error:
        raise unreadable(path, error) from None
    if len(index) != shard.rows:
        raise unreadable(path, f"it has {len(index)} rows, and its shard {shard.rows}")
    return index


def save_index(path: Path, rows: pa.Table) -> None:
    """Built anew from the values, since what lies under a null or past a slice would differ from run to run."""
    columns = {
        name: pa.array(rows[name].to_pylist(), INDEX.field(name).type) for name in INDEX.names if name != "print"
    }
    prints = [each.values.to_numpy() if each.is_valid else None for each in rows["print"]]
    tables.save(path, pa.table(columns | {"print": pa.array(prints, INDEX.field("print").type)}))


def count_rows(path: Path) -> int:
    try:
        return int(pq.read_metadata(path).num_rows)
    except (pa.ArrowException, OSError) as error:
        raise unreadable(path, error) from None


def unreadable(path: Path, cause: object) -> HfspeechError:
    return HfspeechError(f"Cannot read {path} ({cause}). Fetch the corpus again, or prepare it again.")


def _corpus_of(shard: Shard) -> Path:
    assert shard.stored_in is not None
    return shard.stored_in


def _read(path: Path, wanted: list[str]) -> pa.Table:
    try:
        with pq.ParquetFile(path) as file:
            names = [name for name in wanted if name in file.schema_arrow.names]
            return file.read(names, use_threads=False)  # a thread pool would not survive the workers' fork
    except (pa.ArrowException, OSError) as error:
        raise unreadable(path, error) from None
