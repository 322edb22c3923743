"""What a corpus has already, as a plan takes it. That is a few small columns and the index, and none of the sources."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from hfspeech import columns, tables
from hfspeech.plan.spool import DETAIL, REASON, STORED, Chunk
from hfspeech.stages.keys import CLIP, RECORDING
from hfspeech.stages.tokens import token_counts
from hfspeech.stored.corpus import Shard, StoredCorpus, read_index

STORED_FILE, STORED_LINE = "@stored_file", "@stored_line"
_LIGHT = pa.schema([(name, pa.string()) for name in ("id", "text", "speaker")] + [("duration", pa.float64())])
_WORKING_NAMES = {"corpus": columns.ROW_CORPUS, "language": columns.ROW_LANGUAGE}


def spool_stored(corpus: StoredCorpus, folder: Path) -> list[Chunk]:
    """Write each shard's rows into `folder`, as those of an input would be."""
    chunks = [Chunk(shard.split, STORED, folder / f"stored-{at}") for at, shard in enumerate(corpus.shards)]
    for chunk, shard in zip(chunks, corpus.shards, strict=True):
        chunk.save(planned_rows(corpus, shard))
    return chunks


def planned_rows(corpus: StoredCorpus, shard: Shard) -> pa.Table:
    names = {name: working for name, working in _WORKING_NAMES.items() if corpus.has_column(name)}
    stored = corpus.read(shard, [*_LIGHT.names, "length", "labels", "phone_ids", *names])
    table, index = tables.conform(stored, _LIGHT), read_index(shard)
    return tables.put(
        placed(table, shard.path, 0),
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
