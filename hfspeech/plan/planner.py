"""From manifests to shards on disk: read, deduplicate, split, perturb, cut. No audio is decoded yet."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hfspeech import tables
from hfspeech.columns import ROW_LANGUAGE
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.manifests.discover import find_splits, split_name
from hfspeech.manifests.reading import read_chunks
from hfspeech.manifests.rows import carried_name
from hfspeech.plan import sizing, splitting
from hfspeech.plan.exclusions import Exclusions
from hfspeech.plan.rows import Holdings, RowRecipe
from hfspeech.plan.sharding import Shard, Sharder
from hfspeech.pool import Pool
from hfspeech.progress import progress_bar
from hfspeech.splits import is_held_out, training_splits
from hfspeech.stages.audio import SPEED
from hfspeech.stages.batch import Batch
from hfspeech.stages.labels import NormalizeText

# A row that is already lost stays in its shard, so that rejects keep the manifest's order.
REASON, DETAIL = "@reason", "@detail"


@dataclass
class Plan:
    shards: list[Shard] = field(default_factory=list)
    schema: pa.Schema = field(default_factory=lambda: pa.schema([]))
    read: Counter[str] = field(default_factory=Counter)
    added: Counter[str] = field(default_factory=Counter)
    seconds: float = 0.0  # an estimate
    holdings: Holdings = field(default_factory=Holdings)
    excluded: list[str] = field(default_factory=list)
    digest: str = ""  # of every row, with its file's size and time

    def training_rows(self) -> Iterator[pa.Table]:
        return self._sound_rows([shard for shard in self.shards if shard.training])

    def rows(self) -> Iterator[pa.Table]:
        """The training rows, and then the others."""
        return self._sound_rows(sorted(self.shards, key=lambda shard: not shard.training))

    def _sound_rows(self, shards: list[Shard]) -> Iterator[pa.Table]:
        """Those not yet lost, and only one copy of each. A shard comes whole, unless it has its audio in it."""
        for shard in shards:
            for batch in tables.load_batches(shard.path) if "audio" in self.schema.names else [tables.load(shard.path)]:
                yield batch.filter(pc.and_(batch[REASON].is_null(), pc.invert(batch["@copy"])))


def make_plan(manifests: Any, recipe: RowRecipe, folder: Path, pool: Pool) -> Plan:
    splits = find_splits(manifests, recipe.reading)
    recipe = _sparing_held_out(recipe, training_splits([*splits])[0])
    plan, sizer, digest = Plan(), sizing.Sizer(), xxhash.xxh3_128()
    spooled: dict[str, list[Path]] = defaultdict(list)
    with progress_bar("Reading", None) as advance:
        for split, table in _read(splits, recipe, plan):
            table = sizer.stamp(table)
            digest.update(split.encode())
            tables.feed_digest(digest, _hashed_columns(table, recipe))
            plan.schema = tables.merge_schemas(plan.schema, table.schema)
            spooled[split].append(folder / f"spool-{len(spooled)}-{len(spooled[split])}")
            tables.save(spooled[split][-1], table)
            advance(len(table))
    if not spooled:
        raise HfspeechError("The manifests hold no rows.")
    if absent := [name for name in recipe.keep_columns if carried_name(name) not in plan.schema.names]:
        raise HfspeechError(f"--keep-columns: no manifest has {absent[0]!r} beyond the fields that are always kept.")
    sizer.calibrate(pool)
    plan.digest, plan.holdings = digest.hexdigest(), Holdings(sizer.stored_width, "durations" in plan.schema.names)
    training = training_splits([*spooled])

    copies = sum(1 / speed for speed in recipe.speeds) or 1
    plan.seconds = sizer.total_seconds * copies
    sharders: dict[str, Sharder] = {}
    for split, table in _split(spooled, training, plan.schema, recipe):
        plan.read[split] += len(table)
        table = tables.put(table, **{"@seconds": sizer.seconds(table)})
        perturbed = _perturb(table, recipe.speeds if split in training else [])
        plan.added[split] += len(perturbed) - len(table)
        if split not in sharders:
            sharders[split] = Sharder(
                split, split in training, folder / str(len(sharders)), sizing.shard_seconds(plan.seconds)
            )
        sharders[split].add(perturbed)
    plan.shards = [shard for name in [*spooled, *map(split_name, recipe.shares)] for shard in sharders[name].finish()]
    return plan


def _hashed_columns(table: pa.Table, recipe: RowRecipe) -> pa.Table:
    """Those that the corpus depends on. Other working columns may come and go without outdating a corpus."""
    working = {REASON, DETAIL, *sizing.STAMPS}
    if recipe.uses_language:
        working.add(ROW_LANGUAGE)
    return table.select([name for name in table.column_names if name in working or not name.startswith("@")])


def _with_language(table: pa.Table, default: str | None) -> pa.Table:
    stated = table[ROW_LANGUAGE] if ROW_LANGUAGE in table.column_names else pa.nulls(len(table), pa.string())
    return tables.put(table, **{ROW_LANGUAGE: stated.fill_null(default) if default else stated})


def _sparing_held_out(recipe: RowRecipe, first_split: str) -> RowRecipe:
    """A training corpus's recipe is often reused on a test set alone."""
    if not is_held_out(first_split):
        return recipe
    if flags := ", ".join(recipe.training_flags):
        warn(f"The split {first_split!r} is for scoring, so it is spared {flags}. To change that, name it train.")
    return replace(recipe, shares={}, speeds=[], exclude=None)


def _read(splits: dict[str, Any], recipe: RowRecipe, plan: Plan) -> Iterator[tuple[str, pa.Table]]:
    exclusions = None if recipe.exclude is None else Exclusions(recipe.exclude)
    training = training_splits([*splits])
    for split, sources in splits.items():
        rows = 0
        for table, faults in read_chunks(
            sources, recipe.reading, carry=[*recipe.other_fields, *recipe.keep_columns], unique=True
        ):
            table = _with_language(table, recipe.language)
            if recipe.text_rules:
                table = NormalizeText(recipe.text_rules)(Batch(table)).table
            if exclusions is not None and split in training:
                faults = exclusions.faults(table, split, set(splits)) | faults
            if recipe.needs_speaker:
                nameless = RowError("no_speaker", "--cmvn speaker needs the row's speaker")
                faults = dict.fromkeys(pc.indices_nonzero(table["speaker"].is_null()).to_pylist(), nameless) | faults
            for column, part in ((REASON, "reason"), (DETAIL, "detail")):
                said = [getattr(faults.get(row), part, None) for row in range(len(table))] if faults else None
                table = table.append_column(
                    column, pa.array(said, pa.string()) if said else pa.nulls(len(table), pa.string())
                )
            rows += len(table)
            yield split, table
        if not rows and split == training[0]:
            raise HfspeechError(f"The manifest of the training split {split!r} holds no rows.")
        if not rows:
            warn(f"The split {split!r} is empty, and is left out.")
    if exclusions is not None:
        plan.excluded = exclusions.matched
        if unmatched := len(exclusions) - len(set(exclusions.matched)):
            warn(f"{unmatched} of the ids given to --exclude are not training rows, and change nothing.")


def _split(
    spooled: dict[str, list[Path]], training: list[str], schema: pa.Schema, recipe: RowRecipe
) -> Iterator[tuple[str, pa.Table]]:
    """Use up the spooled chunks, giving each row's final split."""
    names = [split_name(name) for name in recipe.shares]
    if taken := [name for name in names if name in spooled or name.lower().startswith("train")]:
        raise HfspeechError(f"--split cannot make {taken[0]!r}: it exists, or names a training split. Rename it.")
    targets = np.empty(0, int)
    if names:
        chunks = (tables.load(path) for split in training for path in spooled[split])
        keys = [splitting.group_keys(chunk.filter(chunk[REASON].is_null()), recipe.split_by) for chunk in chunks]
        targets = splitting.assign(np.concatenate(keys), recipe.shares, recipe.split_by)
    for split, paths in spooled.items():
        for path in paths:
            table = tables.conform(tables.load(path), schema)
            path.unlink()
            if not names or split not in training:
                yield split, table
                continue
            sound, destination = table[REASON].is_null().to_numpy(), np.full(len(table), -1)
            destination[sound], targets = np.split(targets, [sound.sum()])
            for position, name in enumerate([split, *names], -1):
                yield name, table.filter(destination == position)


def _perturb(table: pa.Table, speeds: list[float]) -> pa.Table:
    """One copy of each sound row for each speed, side by side."""
    if not speeds:
        return tables.put(table, **{"@copy": np.zeros(len(table), bool)})
    if pc.any(pc.match_substring_regex(table["id"], r"-sp\d\.\d+$")).as_py():
        raise HfspeechError("Some ids end in -sp and a factor, so they are perturbed already. Drop --speed-perturb.")
    sound = table[REASON].is_null().to_numpy()
    origins = np.repeat(np.arange(len(table)), np.where(sound, len(speeds), 1))
    copy = np.arange(len(origins)) - np.searchsorted(origins, origins)
    speed = np.where(sound[origins], np.array(speeds)[copy], 1.0)
    table = table.take(origins)
    suffixes = pa.array(["" if factor == 1 else f"-sp{factor}" for factor in speed.tolist()], pa.string())
    changed = {"@copy": copy > 0, "@seconds": table["@seconds"].to_numpy() / speed, SPEED: speed}
    return tables.put(table, id=pc.binary_join_element_wise(table["id"], suffixes, ""), **changed)
