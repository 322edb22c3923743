"""The rows between reading and sharding, on disk in chunks: new ones, a corpus's own, and copies at other speeds."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import columns, tables
from hfspeech.columns import ESTIMATED_SECONDS, SPEED
from hfspeech.errors import HfspeechError, RowError
from hfspeech.stages.batch import token_counts
from hfspeech.stages.segments import CLIP, COPY_SUFFIX, RECORDING
from hfspeech.stored.corpus import Shard, StoredCorpus, read_index

# A row that is lost stays where it is, with these set, so that rejects keep the manifest's order.
REASON, DETAIL = "@reason", "@detail"
STORED = -1  # stands for the input of rows that the corpus has already

STORED_FILE, STORED_LINE = "@stored_file", "@stored_line"
_LIGHT = pa.schema([(name, pa.string()) for name in ("id", "text", "speaker")] + [("duration", pa.float64())])
_WORKING_NAMES = {"corpus": columns.ROW_CORPUS, "language": columns.ROW_LANGUAGE}

IS_COPY = "@copy"  # false for the first of a row's kept copies


@dataclass(frozen=True)
class Chunk:
    split: str
    input: int  # its position in the recipe, or STORED
    path: Path
    prefix: str | None = None  # that its ids are under
    speaker_prefix: str | None = None  # that its speakers are under

    @property
    def _audio_path(self) -> Path:
        return self.path.with_suffix(".audio")

    def save(self, table: pa.Table) -> None:
        """Embedded audio gets a file of its own, so that choosing rows need not read it."""
        if "audio" in table.column_names:
            tables.save(self._audio_path, table.select(["audio"]))
            table = tables.put(table, audio=pa.nulls(len(table), table["audio"].type))
        tables.save(self.path, table)

    def load(self, *, with_audio: bool = False) -> pa.Table:
        table = tables.load(self.path)
        if with_audio and "audio" in table.column_names:
            return tables.put(table, audio=tables.load(self._audio_path)["audio"])
        return table

    def delete(self) -> None:
        self.path.unlink()
        self._audio_path.unlink(missing_ok=True)


def rewrite(chunks: Iterable[Chunk], change: Callable[[pa.Table], pa.Table]) -> None:
    for chunk in chunks:
        tables.save(chunk.path, change(chunk.load()))


def gather(chunks: Iterable[Chunk], schema: pa.Schema) -> pa.Table:
    """A few columns of all these chunks' rows. Those that a chunk lacks are null."""
    return pa.concat_tables([schema.empty_table(), *(tables.conform(chunk.load(), schema) for chunk in chunks)])


def rewrite_with(
    chunks: Iterable[Chunk], values: np.ndarray, change: Callable[..., pa.Table], *, cuts_audio: bool = False
) -> None:
    """`values` has one for each gathered row, and `change` gets each chunk's table with its own.

    With `cuts_audio`, it may take rows out.
    """
    start = 0
    for chunk in chunks:
        table = chunk.load(with_audio=cuts_audio)
        changed, start = change(table, values[start : start + len(table)]), start + len(table)
        if cuts_audio:
            chunk.save(changed)
        else:
            tables.save(chunk.path, changed)


def is_kept(table: pa.Table) -> np.ndarray:
    return table[REASON].is_null().to_numpy()


def losing(table: pa.Table, faults: Mapping[int, RowError]) -> pa.Table:
    """Mark the rows at these positions as lost. One that is lost already keeps its first reason."""
    columns = {}
    for name, part in ((REASON, "reason"), (DETAIL, "detail")):
        columns[name] = table[name] if name in table.column_names else pa.nulls(len(table), pa.string())
        if faults:
            said = pa.array([getattr(faults.get(row), part, None) for row in range(len(table))], pa.string())
            columns[name] = pc.coalesce(columns[name], said)
    return tables.put(table, **columns)


def losing_where(table: pa.Table, mask: np.ndarray, fault: RowError) -> pa.Table:
    return losing(table, dict.fromkeys(np.flatnonzero(mask).tolist(), fault))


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
        **{columns.CORRECTED: index["corrected"], CLIP: index["clip"], RECORDING: index["recording"]},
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
