"""From inputs to shards on disk: read, keep apart, select, split, perturb, cut. No audio is decoded yet."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hfspeech import tables
from hfspeech.columns import ROW_CORPUS, ROW_LANGUAGE
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.manifests.rows import carried_name
from hfspeech.plan import appending, identity, phones, selection, sizing, splitting
from hfspeech.plan.exclusions import exclude
from hfspeech.plan.perturbing import IS_COPY, perturb
from hfspeech.plan.reading import Spool, read_inputs
from hfspeech.plan.rows import Existing, Holdings, InputRecord, RowRecipe
from hfspeech.plan.sharding import Shard, Sharder
from hfspeech.plan.spool import DETAIL, REASON, is_sound, losing_where, rewrite
from hfspeech.pool import Pool
from hfspeech.splits import is_held_out, training_splits


@dataclass
class Plan:
    schema: pa.Schema
    holdings: Holdings
    manifests: list[Path]
    inputs: list[InputRecord]
    excluded: list[str]
    has_language: bool  # for any row, or for the corpus that they join
    is_known: bool  # when appending: the rows whose ids the corpus has seem to be those very rows
    shards: list[Shard] = field(default_factory=list)
    read: Counter[str] = field(default_factory=Counter)
    added: Counter[str] = field(default_factory=Counter)
    seconds: float = 0.0  # an estimate
    digest: str = ""  # of every row, with its file's size and time

    def training_rows(self) -> Iterator[pa.Table]:
        return self._sound_rows([shard for shard in self.shards if shard.training])

    def rows(self) -> Iterator[pa.Table]:
        """The training rows, and then the others."""
        return self._sound_rows(sorted(self.shards, key=lambda shard: not shard.training))

    def languages(self) -> set[str | None]:
        return {code for table in self.rows() for code in table[ROW_LANGUAGE].unique().to_pylist()}

    def _sound_rows(self, shards: list[Shard]) -> Iterator[pa.Table]:
        """Those not yet lost, and only one copy of each. A shard comes whole, unless it has its audio in it."""
        for shard in shards:
            for batch in tables.load_batches(shard.path) if "audio" in self.schema.names else [tables.load(shard.path)]:
                yield batch.filter(is_sound(batch) & ~batch[IS_COPY].to_numpy())


def make_plan(recipe: RowRecipe, folder: Path, pool: Pool, existing: Existing | None = None) -> Plan:
    """Write the shards into `folder`. `existing` is the corpus that they will be appended to."""
    spool = read_inputs(recipe, folder)
    if existing is not None:
        spool.schema = _with_kept_columns(spool.schema, existing.kept)
    if absent := [name for name in recipe.keep_columns if carried_name(name) not in spool.schema.names]:
        raise HfspeechError(f"--keep-columns: no manifest has {absent[0]!r} beyond the fields that are always kept.")
    if existing is None:
        inputs, is_known = identity.keep_apart(spool, recipe, {}), False
    else:
        appending.set_known_inputs_aside(spool, recipe, existing)
        inputs = identity.keep_apart(spool, recipe, appending.prefixes_beside(existing, spool, recipe))
        is_known = appending.lose_rows_of(existing, spool)
    training = training_splits([*(existing.next_shard if existing else ()), *spool.splits])
    if is_held_out(training[0]):
        recipe = _sparing(recipe, training[0])

    chunks = [chunk for chunk in spool.chunks if chunk.split in training]
    excluded = []
    if recipe.exclude:
        excluded = exclude(chunks, recipe.exclude, recipe.not_excluded, spool.splits, warns=existing is None)
    if recipe.needs_speaker:
        nameless = RowError("no_speaker", "--cmvn speaker needs the row's speaker")
        rewrite(spool.chunks, lambda table: losing_where(table, table["speaker"].is_null().to_numpy(), nameless))
    digest = _digest(spool, recipe)
    selection.select_by_condition(spool, chunks, recipe, pool)
    carved = splitting.carve(chunks, recipe.shares, recipe.split_by, taken=spool.splits)
    selection.select_by_quota(chunks, recipe, pool)

    spool.sizer.calibrate(pool)
    holdings = Holdings(spool.sizer.stored_width, "durations" in spool.schema.names, bool(spool.filled & phones.TIMES))
    if not holdings.has_times and all(
        entry.reading.aligned and not entry.reading.alignments for entry in recipe.inputs
    ):
        spool.schema = phones.without_alignments(spool.schema, spool.filled)
    has_language = spool.has_language or (existing is not None and existing.has_language)
    plan = Plan(spool.schema, holdings, spool.files, inputs, excluded, has_language, is_known, digest=digest)
    _cut(plan, spool, recipe, training, carved, folder, existing.next_shard if existing else {})
    return plan


def _with_kept_columns(schema: pa.Schema, kept: pa.Schema) -> pa.Schema:
    """New rows get the user's columns of the corpus, empty where they lack them."""
    merged = tables.merge_schemas(schema, kept)
    for column in kept:
        if not merged.field(column.name).type.equals(column.type):
            raise HfspeechError(
                f"The corpus stores {column.name!r} as {column.type}, which cannot hold the new rows' "
                f"{schema.field(column.name).type}. Correct that field, or build the corpus again with --overwrite."
            )
    return merged


def _sparing(recipe: RowRecipe, split: str) -> RowRecipe:
    """The recipe for a test set alone, on which a training corpus's is often reused."""
    if flags := ", ".join(recipe.training_flags):
        warn(f"The split {split!r} is for scoring, so it is spared {flags}. To change that, name it train.")
    inputs = [replace(entry, where=[], max_hours=None) for entry in recipe.inputs]
    return replace(
        recipe, inputs=inputs, exclude=None, where=[], shares={}, max_per_speaker=None, max_hours=None, speeds=[]
    )


def _digest(spool: Spool, recipe: RowRecipe) -> str:
    """Hash what the corpus depends on. Other working columns may come and go without outdating a corpus."""
    working = {REASON, DETAIL, ROW_CORPUS, *sizing.STAMPS}
    digest = xxhash.xxh3_128()
    for chunk in spool.chunks:
        table = chunk.load(with_audio=True)
        digest.update(chunk.split.encode())
        hashed = [name for name in table.column_names if name in working or not name.startswith("@")]
        # A row's language counts only where it says more than the recipe does.
        if recipe.uses_language and set(table[ROW_LANGUAGE].unique().to_pylist()) - {recipe.language}:
            hashed.append(ROW_LANGUAGE)
        tables.feed_digest(digest, table.select(hashed))
    return digest.hexdigest()


def _cut(
    plan: Plan,
    spool: Spool,
    recipe: RowRecipe,
    training: list[str],
    carved: list[str],
    folder: Path,
    next_shard: dict[str, int],
) -> None:
    """Use up the spool, and fill in the plan's shards and counts."""
    seconds = spool.sizer.total_seconds
    if recipe.selects:  # ten hours of a thousand need the disk, and the shards, of ten
        loaded = (chunk.load() for chunk in spool.chunks)
        seconds = sum(spool.sizer.seconds(table)[_is_selected(table)].sum() for table in loaded)
    plan.seconds = seconds * (sum(1 / speed for speed in recipe.speeds) or 1)
    size = sizing.shard_seconds(plan.seconds)
    sharders = {
        split: Sharder(split, split in training, folder / str(number), size, next_shard.get(split, 0))
        for number, split in enumerate([*spool.splits, *carved])
    }
    for chunk in spool.chunks:
        whole = chunk.load(with_audio=True)
        chunk.delete()
        for split, table in splitting.divide(whole, chunk.split, carved):
            table = tables.conform(table, spool.schema)
            table = tables.put(table, **{"@seconds": spool.sizer.seconds(table) * _is_selected(table)})
            perturbed = perturb(table, recipe.speeds if split in training else [])
            plan.read[split] += len(table)
            plan.added[split] += len(perturbed) - len(table)
            sharders[split].add(perturbed)
    plan.shards = [shard for sharder in sharders.values() for shard in sharder.finish()]


def _is_selected(table: pa.Table) -> np.ndarray:
    return pc.not_equal(table[REASON], "not_selected").fill_null(True).to_numpy()
