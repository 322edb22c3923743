"""From inputs to shards on disk: read, keep apart, select, split, perturb, cut. No audio is decoded yet.

The rows are always added to a corpus. For a fresh one, that corpus is empty.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from hfspeech import tables
from hfspeech.columns import ESTIMATED_SECONDS, ROW_CORPUS, ROW_INPUT, ROW_LANGUAGE
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.manifests.fields import WRITTEN_PATH
from hfspeech.manifests.ids import is_private
from hfspeech.manifests.rows import carried_name
from hfspeech.manifests.time_columns import says_whole_files
from hfspeech.plan import identity, joining, selection, sharding, splitting
from hfspeech.plan.corrected_sides import protect_held_out
from hfspeech.plan.correcting import Corrections, correct
from hfspeech.plan.exclusions import Exclusions
from hfspeech.plan.read_inputs import TIMES, Spool, read_inputs, read_to_correct, without_alignments
from hfspeech.plan.row_recipe import InputSummary, RowRecipe
from hfspeech.plan.sharding import Sharder
from hfspeech.plan.shared_files import lose_rows_without_times
from hfspeech.plan.source_rate import usual_rate
from hfspeech.plan.spool import DETAIL, IS_COPY, REASON, Chunk, is_kept, losing_where, perturb, rewrite, spool_stored
from hfspeech.pool import Pool
from hfspeech.progress import tell
from hfspeech.splits import Role, is_training, learned_from, roles_of, with_role
from hfspeech.stages.segments import CLIP, RECORDING, with_keys
from hfspeech.stored.corpus import NO_CORPUS, InputRecord, Shard, StoredCorpus, reading
from hfspeech.stored.sides import Sides

_OF_THE_FILES = ("audio_path", "features_path", *sharding.STAMPS)
_ASKED_FOR = pa.array(["excluded", "not_selected"])


@dataclass
class Plan:
    """The whole corpus: the shards that it has, and those to be made."""

    schema: pa.Schema
    roles: dict[str, Role]
    found: InputSummary = field(default_factory=InputSummary)
    corpus: StoredCorpus = field(default_factory=lambda: NO_CORPUS)  # that the new rows are added to
    manifests: list[Path] = field(default_factory=list)
    inputs: list[InputRecord] = field(default_factory=list)
    exclusions: Exclusions = field(default_factory=lambda: Exclusions([]))
    corrections: Corrections = field(default_factory=Corrections)
    sides: Sides | None = None
    shards: list[Shard] = field(default_factory=list)
    read: Counter[str] = field(default_factory=Counter)
    added: Counter[str] = field(default_factory=Counter)
    earlier_reasons: dict[str, Counter[str]] = field(default_factory=dict)  # of the corpus's rejects that still stand
    superseded: set[int] = field(default_factory=set)  # the positions of its others
    unlisted: dict[str, Counter[str]] = field(default_factory=dict)  # of those, the ones that may be read again unseen
    unknown_rates: dict[str, float] = field(default_factory=dict)  # by split, for rows that are not labelled again
    seconds: float = 0.0  # an estimate
    digest: str = (
        ""  # of the rows as the manifests have them, of the corrections, and of the rows that the command excludes
    )
    stamps: str = ""  # of their files' places, sizes and times
    outcome: str = ""  # of each row's split, and of whether it is lost
    listed: dict[str, object] = field(default_factory=dict)  # for the summary: hashes of what the Hub listed

    @property
    def new_shards(self) -> list[Shard]:
        return [shard for shard in self.shards if not shard.stored_in]

    def training_rows(self) -> Iterator[pa.Table]:
        """The new rows that a vocabulary is learned from."""
        return self._kept_rows([shard for shard in self.new_shards if shard.split in learned_from(self.roles)])

    def rows(self) -> Iterator[pa.Table]:
        """Those, and then the other new rows."""
        return self._kept_rows(sorted(self.new_shards, key=lambda shard: shard.split not in learned_from(self.roles)))

    def _kept_rows(self, shards: list[Shard]) -> Iterator[pa.Table]:
        """Those not yet lost, and only one copy of each. A shard comes whole, unless it has its audio in it."""
        for shard in shards:
            for batch in tables.load_batches(shard.path) if "audio" in self.schema.names else [tables.load(shard.path)]:
                yield batch.filter(is_kept(batch) & ~batch[IS_COPY].to_numpy())


def make_plan(recipe: RowRecipe, folder: Path, pool: Pool, download_to: Path | None = None) -> Plan:
    """Write the shards into `folder`."""
    read = read_to_correct if recipe.corrections else read_inputs
    spool, stored = read(recipe, folder, download_to), spool_stored(recipe.corpus, folder)
    spool.schema = _with_kept_columns(spool.schema, recipe.corpus)
    absent = [name for name in recipe.keep_columns if carried_name(name) not in spool.schema.names]
    if absent and recipe.inputs:
        raise HfspeechError(f"--keep-columns: no manifest has {absent[0]!r} beyond the fields that are always kept.")
    _warn_of_kept_paths(spool, recipe)
    if recipe.shares or stored or recipe.corrects:
        _add_keys(spool, pool)
    plan = _join(spool, stored, recipe)
    recipe = _for_roles(recipe, plan.roles, spool)
    plan.corrections = correct(spool, stored, recipe, plan.roles)
    if recipe.needs_speaker:
        nameless = RowError("no_speaker", "--cmvn speaker needs the row's speaker")
        rewrite(spool.chunks, lambda table: losing_where(table, table["speaker"].is_null().to_numpy(), nameless))
    digest, plan.stamps = digests(spool)
    digest += plan.corrections.text
    _exclude(plan, [*stored, *spool.chunks], recipe)
    plan.digest = xxhash.xxh3_128_hexdigest("\n".join([digest, *plan.exclusions.taken_by_command]).encode())
    selection.select_by_condition(spool, plan.roles, recipe, pool)
    joining.lose_unselected(stored, spool.repeats)
    for position in spool.inputs:
        if not says_whole_files(recipe.inputs[position].reading.columns):
            repeats = [chunk for chunk in spool.repeats if chunk.input == position]
            lose_rows_without_times([*spool.chunks_of(position), *repeats], pool)

    training, stored_training = (
        [chunk for chunk in chunks if plan.roles[chunk.split] is Role.TRAINING] for chunks in (spool.chunks, stored)
    )
    carved = _names_to_carve(recipe, spool)
    if carved:
        given = [chunk for chunk in spool.chunks if chunk.split in carved]
        plan.sides = splitting.carve(training, recipe, recipe.sides, given)
        plan.roles |= dict.fromkeys(carved, Role.HELD_OUT)
    elif stored and recipe.sides:
        carved = list(recipe.sides.shares) if recipe.restores else []
        plan.sides = (
            splitting.keep_held_out(training, stored, recipe.sides, recipe.restores) if training else recipe.sides
        )
    plan.sides = protect_held_out([*stored, *spool.chunks], plan.roles, plan.sides, recipe)
    selection.select_by_quota(training, stored_training, recipe, pool)

    spool.sizer.calibrate(pool)
    has_times = bool(spool.filled & TIMES)
    plan.found = InputSummary(spool.sizer.stored_width, "durations" in spool.schema.names, has_times)
    plan.found.locales = {name for each in spool.readings.values() for reading in each for name in reading.locales}
    if not has_times and all(entry.reading.aligned and not entry.reading.alignments for entry in recipe.inputs):
        spool.schema = without_alignments(spool.schema, spool.filled)
    plan.schema = spool.schema
    _cut(plan, spool, stored, recipe, carved, folder)
    if recipe.keeps_rate:
        plan.found.sampling_rate = usual_rate(plan.new_shards, pool)
    plan.exclusions.warn_of_unmatched()
    return plan


def _warn_of_kept_paths(spool: Spool, recipe: RowRecipe) -> None:
    for name in recipe.keep_columns:
        firsts = (tables.values(chunk.load()[:1], carried_name(name)) for chunk in spool.chunks)
        texts = pa.array([cell for cells in firsts for cell in cells if isinstance(cell, str)], pa.string())
        if pc.any(is_private(texts)).as_py():
            warn(f"--keep-columns {name} holds local paths. They are stored as they are, and push would publish them.")


def _add_keys(spool: Spool, pool: Pool) -> None:
    list(pool.each(_add_keys_to, [(chunk,) for chunk in spool.chunks]))
    spool.schema = tables.merge_schemas(spool.schema, pa.schema(dict.fromkeys((RECORDING, CLIP), pa.int64())))


def _add_keys_to(chunk: Chunk) -> None:
    keyed = with_keys(chunk.load(with_audio=True))
    tables.save(chunk.path, tables.put(chunk.load(), **{name: keyed[name] for name in (RECORDING, CLIP)}))


def _join(spool: Spool, stored: list[Chunk], recipe: RowRecipe) -> Plan:
    """Settle each new row's split and name, beside the stored rows. Returns a plan that has only those."""
    corpus, rows = recipe.corpus, joining.stored_rows(stored)
    if recipe.inputs:
        joining.place_lone_manifest(spool, recipe, rows, corpus)
    recorded = {split: role for split, role in spool.recorded_roles.items() if split in spool.splits}
    roles = roles_of([*corpus.roles, *spool.splits], corpus.carved) | recorded | corpus.roles
    recognised = joining.set_stored_aside(spool, recipe, rows, corpus, roles)
    speakers = set(rows["speaker"].drop_null().unique().to_pylist())
    records = identity.keep_apart(spool, recipe, roles, recognised.namings, corpus.inputs, speakers)
    spool.chunks = [chunk for chunk in spool.chunks if len(chunk.load())] if stored else spool.chunks
    superseded = joining.superseded(spool, corpus, recognised)
    read, added, reasons = joining.counts_without(corpus, superseded)
    return Plan(
        spool.schema,
        roles,
        corpus=corpus,
        manifests=spool.files,
        inputs=[
            *corpus.inputs,
            *(records[at] | {"appended": True} if stored else records[at] for at in spool.inputs),
        ],
        read=read,
        added=added,
        earlier_reasons=reasons,
        superseded=superseded,
        unlisted=joining.unlisted_reasons(corpus) if recognised.inputs else {},
    )


def _with_kept_columns(schema: pa.Schema, corpus: StoredCorpus) -> pa.Schema:
    """New rows get the user's columns of the corpus, empty where they lack them."""
    if not corpus.shards:
        return schema
    with reading(corpus.shards[0].path) as file:
        kept = pa.schema({name: file.schema_arrow.field(stored).type for name, stored in corpus.kept_columns.items()})
    merged = tables.merge_schemas(schema, kept)
    for column in kept:
        if not merged.field(column.name).type.equals(column.type):
            raise HfspeechError(
                f"The corpus stores {column.name!r} as {column.type}, which cannot hold the new rows' "
                f"{schema.field(column.name).type}. Correct that field, or build the corpus again with --overwrite."
            )
    return merged


def _for_roles(recipe: RowRecipe, roles: dict[str, Role], spool: Spool) -> RowRecipe:
    """Say what the splits are taken for. A training corpus's recipe is often reused on a test set alone."""
    if neither := ", ".join(repr(split) for split in spool.splits if roles[split] is Role.NEITHER):
        tell(f"Stored, but neither for training nor held out: {neither}. Name a split train= or test= to make it so.")
    if with_role(roles, Role.TRAINING) or recipe.corpus:
        return recipe
    splits = ", ".join(map(repr, roles))
    if recipe.shares and recipe.must_carve:
        raise HfspeechError(
            f"--split carves from training rows, and there are none: the input has only {splits}. To carve from one "
            "of those, name it train, as in train=MANIFEST."
        )
    if flags := ", ".join(recipe.training_flags):
        warn(f"There are no training rows, so {splits} is spared {flags}. To change that, name it train.")
    return replace(recipe, shares={})


def _names_to_carve(recipe: RowRecipe, spool: Spool) -> list[str]:
    """A split that was carved before may have been given more rows since."""
    names = list(recipe.shares)
    taken = set(spool.splits).difference(recipe.sides.shares if recipe.sides else ())
    if clashing := [name for name in names if name in taken or is_training(name)]:
        raise HfspeechError(f"--split cannot make {clashing[0]!r}: it exists, or names a training split. Rename it.")
    return names


def _exclude(plan: Plan, chunks: list[Chunk], recipe: RowRecipe) -> None:
    corpus, previous = plan.corpus, recipe.previous if recipe.keeps_exclusions else NO_CORPUS
    plan.exclusions = Exclusions.read(recipe.exclude, previous, appends=bool(corpus))
    # A split that is neither repeats the others' rows, and a carved one's rows were training rows.
    given = {split for split, role in plan.roles.items() if role is not Role.NEITHER and split not in corpus.carved}
    apart = {split: given - {split} if split in given else set() for split in plan.roles}
    apart |= {split: given.difference(with_role(plan.roles, Role.TRAINING)) for split in corpus.carved}
    rejected = {reject["id"] for reject in corpus.rejects}
    plan.exclusions.apply(chunks, apart, rejected, recipe.previous.prefixes)


def digests(spool: Spool) -> tuple[str, str]:
    """Of the rows and of their files. Other working columns may come and go without outdating a corpus."""
    rows, files = xxhash.xxh3_128(), xxhash.xxh3_128()
    for chunk in spool.chunks:
        table = chunk.load(with_audio=True)
        rows.update(chunk.split.encode())
        hashed = [name for name in table.column_names if name not in _OF_THE_FILES and not name.startswith("@")]
        hashed += [
            name for name in (REASON, DETAIL, ROW_CORPUS, ROW_LANGUAGE, WRITTEN_PATH) if name in table.column_names
        ]
        tables.feed_digest(rows, table.select(hashed))
        tables.feed_digest(files, table.select([name for name in _OF_THE_FILES if name in table.column_names]))
    return rows.hexdigest(), files.hexdigest()


def _cut(plan: Plan, spool: Spool, stored: list[Chunk], recipe: RowRecipe, carved: list[str], folder: Path) -> None:
    """Use up the spool, and fill in the plan's shards and counts."""
    loaded = (chunk.load() for chunk in spool.chunks)  # ten hours of a thousand need the disk, and the shards, of ten
    seconds = spool.sizer.total_seconds
    if recipe.selects or stored:
        seconds = sum(spool.sizer.seconds(table)[_is_selected(table)].sum() for table in loaded)
    plan.seconds = seconds * (sum(1 / speed for speed in recipe.speeds) or 1)
    size = sharding.shard_seconds(plan.seconds)
    sharders = {
        (split, is_carved): Sharder(split, plan.roles[split], folder / str(number), size, carved=is_carved)
        for number, (split, is_carved) in enumerate(
            [*((name, False) for name in spool.splits), *((name, True) for name in carved)]
        )
    }
    outcome, held_out_losses = xxhash.xxh3_128(), Counter[str]()

    def note(split: str, table: pa.Table) -> None:
        outcome.update(split.encode())
        tables.feed_digest(outcome, table.select(["id", REASON]))
        if plan.roles[split] is Role.HELD_OUT:
            held_out_losses[split] += pc.sum(pc.is_in(table[REASON], _ASKED_FOR), min_count=0).as_py()

    by_split = defaultdict(list)
    for chunk, shard in zip(stored, plan.corpus.shards, strict=True):
        note(chunk.split, chunk.load())
        by_split[shard.split].append(replace(shard, path=chunk.path))
    numbers = {position: len(plan.corpus.inputs) + at for at, position in enumerate(spool.inputs)}
    for chunk in spool.chunks:
        whole = chunk.load(with_audio=True)
        chunk.delete()
        for target, table in splitting.divide(whole, carved):
            split, table = target or chunk.split, tables.conform(table, spool.schema)
            seconds_each = spool.sizer.seconds(table) * _is_selected(table)
            table = tables.put(
                table, **{ESTIMATED_SECONDS: seconds_each, ROW_INPUT: np.full(len(table), numbers[chunk.input])}
            )
            speeds = recipe.speeds if plan.roles[split] is Role.TRAINING else []
            perturbed = perturb(table, speeds, plan.exclusions.lose_copies)
            plan.read[split] += len(table)
            plan.added[split] += len(perturbed) - len(table)
            note(split, perturbed)
            plan.found.languages.update(perturbed[ROW_LANGUAGE].filter(is_kept(perturbed)).unique().to_pylist())
            sharders[split, target is not None].add(perturbed)
    for (split, _), sharder in sharders.items():
        first = max((shard.index + 1 for shard in by_split[split]), default=0)
        by_split[split] += [replace(shard, index=first + shard.index) for shard in sharder.finish()]
    plan.shards = [shard for split in plan.roles for shard in by_split[split]]
    plan.outcome = outcome.hexdigest()
    if told := " and ".join(f"{rows:,} from {split!r}" for split, rows in (+held_out_losses).items()):
        warn(f"--where and --exclude took held-out rows: {told}. Scores on them do not compare with earlier ones.")


def _is_selected(table: pa.Table) -> np.ndarray:
    return pc.not_equal(table[REASON], "not_selected").fill_null(True).to_numpy()
