"""Fitting the inputs to the corpus that they join: where their rows go, under what names, and which are not new."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.columns import CORRECTED
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.manifests.fields import FORMER_ID
from hfspeech.plan.identity import Naming, name_of, prefixed
from hfspeech.plan.read_inputs import Spool
from hfspeech.plan.row_recipe import RowRecipe
from hfspeech.plan.spool import DETAIL, IS_COPY, REASON, Chunk, gather, is_kept, losing, rewrite_with
from hfspeech.progress import count, tell
from hfspeech.splits import Role, held_out_split_in, with_role
from hfspeech.stages.segments import CLIP, key_of, originals, with_durations
from hfspeech.stored.corpus import StoredCorpus

_SAME_SECONDS = 0.05  # an MP3's header overstates its length by a little
_STORED = pa.schema(
    {
        **dict.fromkeys(("id", "text", "speaker"), pa.string()),
        "duration": pa.float64(),
        CLIP: pa.int64(),
        CORRECTED: pa.bool_(),
    }
)
_GIVEN = _STORED.append(pa.field(FORMER_ID, pa.string()))

_NEW, _HAS_IT, _OTHER_SIDE, _ID_TAKEN = range(4)
_FAULTS = {
    _OTHER_SIDE: RowError("audio_leak", "the corpus has this row already, on the other side of training and scoring"),
    _ID_TAKEN: RowError(
        "duplicate_id", "the corpus has other audio under this id; to replace it, build the corpus with --overwrite"
    ),
}
_STORED_SPLIT = "@stored_split"
_NAMES = pa.schema(dict.fromkeys(("id", FORMER_ID, "source"), pa.string()))


@dataclass(frozen=True)
class Match:
    prefix: str | None  # that the corpus has these rows under
    rows: pa.Table
    twins: pa.Table  # for each row, the stored one that is the same; all null if there is none

    @property
    def is_stored(self) -> np.ndarray:
        return self.twins["id"].is_valid().to_numpy()


def stored_rows(chunks: list[Chunk]) -> pa.Table:
    """The chunks' rows, each with its `split`, and under the id that its manifest gave it."""
    parts = [tables.conform(chunk.load(), _STORED) for chunk in chunks]
    splits = [pa.repeat(chunk.split, len(part)) for chunk, part in zip(chunks, parts, strict=True)]
    table = pa.concat_tables([_STORED.empty_table(), *parts])
    is_copy = pc.not_equal(originals(table["id"]), table["id"])
    return tables.put(table, split=pa.chunked_array(splits, pa.string()), **{IS_COPY: is_copy})


def match(chunks: list[Chunk], stored: pa.Table, prefixes: list[str]) -> Match:
    """A row is a stored one if it has its id and its clip. Where a clip is not known, its text and length stand in."""
    rows = gather(chunks, _GIVEN)
    if stored[CLIP].null_count:
        timed = [tables.conform(_timed(chunk), _GIVEN) for chunk in chunks]
        rows = pa.concat_tables(timed)
    found = [Match(prefix, rows, stored.take(_twins(rows, stored, prefix))) for prefix in (None, *prefixes)]
    return max(found, key=lambda each: each.is_stored.sum())


def _timed(chunk: Chunk) -> pa.Table:
    table = chunk.load(with_audio=True)
    return with_durations(table) if is_kept(table).any() else table


def _twins(rows: pa.Table, stored: pa.Table, prefix: str | None) -> pa.ChunkedArray:
    found = []
    for ours in (prefixed(rows[name], prefix) for name in ("id", FORMER_ID) if rows[name].null_count < len(rows)):
        for theirs in (stored["id"], originals(stored["id"])) if pc.any(stored[IS_COPY]).as_py() else [stored["id"]]:
            by_clip, by_text = (_find(ours, rows[name], theirs, stored[name]) for name in (CLIP, "text"))
            twins = stored.take(by_text)
            gap = np.abs(tables.numbers(rows, "duration") - tables.numbers(twins, "duration"))
            is_blind = rows[CLIP].is_null().to_numpy() | twins[CLIP].is_null().to_numpy()
            differs = (gap > _SAME_SECONDS) & ~twins[IS_COPY].fill_null(False).to_numpy()
            found += [by_clip, pc.if_else(is_blind & ~differs, by_text, None)]
    return pc.coalesce(*found, pa.chunked_array([pa.nulls(len(rows), pa.int32())]))


def _find(ids: pa.ChunkedArray, values: pa.ChunkedArray, *among: pa.ChunkedArray) -> pa.ChunkedArray:
    ours, theirs = (pc.binary_join_element_wise(a, b.cast(pa.string()), "\0") for a, b in ((ids, values), among))
    return pc.index_in(ours, theirs.combine_chunks(), skip_nulls=True)


@dataclass
class Recognised:
    namings: dict[int, Naming] = field(default_factory=dict)  # that inputs must have, by their position
    inputs: set[int] = field(default_factory=set)  # those of which the corpus has rows


def place_lone_manifest(spool: Spool, recipe: RowRecipe, stored: pa.Table, corpus: StoredCorpus) -> None:
    """`more/test.jsonl` goes to `test`, unless it is the manifest that the corpus's training rows came from."""
    entry = recipe.inputs[0]
    if len(recipe.inputs) > 1 or entry.split or spool.splits != ["train"] or not isinstance(entry.source, str | Path):
        return
    if not (split := held_out_split_in(Path(entry.source).name)):
        return
    training = stored.filter(pc.equal(stored["split"], "train"))
    found = match(spool.chunks, stored, corpus.prefixes)
    in_training = pc.sum(pc.equal(found.twins["split"], "train"), min_count=0).as_py()
    has_it = split in corpus.roles and split not in corpus.carved
    if corpus.shards and (has_it or 2 * in_training <= min(len(found.rows), len(training))):
        spool.chunks = [replace(chunk, split=split) for chunk in spool.chunks]
    else:
        tell(f"{Path(entry.source).name} is taken for the split train. To hold its rows out, put {split}= before it.")


def set_stored_aside(
    spool: Spool, recipe: RowRecipe, stored: pa.Table, corpus: StoredCorpus, roles: dict[str, Role]
) -> Recognised:
    """Take the rows that the corpus has out of the spool, and lose those that contradict it."""
    recognised, prefixes = Recognised(), corpus.prefixes
    for position in spool.inputs if corpus.shards else ():
        by_split = {split: list(own) for split, own in itertools.groupby(spool.chunks_of(position), _split_of)}
        homes = {split: _home_of(split, stored, corpus, roles) for split in by_split}
        found = {split: match(own, homes[split], prefixes) for split, own in by_split.items()}
        opposites = {
            split: match(own, _opposite_of(split, stored, corpus, roles), prefixes) for split, own in by_split.items()
        }
        # Rows keep the side that --split gave them, so a carved split takes only the others of such an input.
        again = [split for split in by_split if split in corpus.carved and opposites[split].is_stored.any()]
        best = max([*found.values(), *(opposites[split] for split in again)], key=lambda each: each.is_stored.sum())
        if best.is_stored.any():
            recognised.inputs.add(position)
            naming = recognised.namings[position] = Naming(best.prefix, _speaker_prefix(best, corpus))
        else:
            name = name_of(recipe.inputs[position])
            taken = [each.prefix for each in recognised.namings.values()]
            naming = Naming(_free_prefix(name, found, homes, corpus, taken))
            if naming.prefix:
                recognised.namings[position] = naming
        for split, own in by_split.items():
            trained_on, if_trained_on = opposites[split].is_stored, _HAS_IT if split in again else _OTHER_SIDE
            if split in again:
                warn(f"Skipped for {split!r}: {count(trained_on.sum(), 'row')} that the corpus keeps in training.")
            is_taken = _has_ids(homes[split], prefixed(found[split].rows["id"], naming.prefix))
            cases = [found[split].is_stored, trained_on, is_taken]
            if recipe.where or recipe.inputs[position].where:
                spool.repeats += _repeats(own, found[split])
            rewrite_with(own, np.select(cases, [_HAS_IT, if_trained_on, _ID_TAKEN], _NEW), _sifted, cuts_audio=True)
            _refuse_new_texts(found[split], corpus)
    return recognised


def superseded(spool: Spool, corpus: StoredCorpus, recognised: Recognised) -> set[int]:
    """The positions of the corpus's rejects whose rows are read again now, so that none is counted twice."""
    by_id = defaultdict(list)
    for at, name in enumerate(originals(pa.array([reject["id"] for reject in corpus.rejects], pa.string()))):
        by_id[name.as_py()].append(at)
    found = set()
    for chunk in spool.chunks if by_id else ():
        is_known = chunk.input in recognised.inputs
        homes = [chunk.split, *corpus.carved]
        homes += with_role(corpus.roles, Role.TRAINING) if is_known and chunk.split in corpus.carved else []
        for row in gather([chunk], _NAMES).to_pylist():
            for at in (at for name in {row["id"], row[FORMER_ID] or row["id"]} for at in by_id.get(name, ())):
                reject = corpus.rejects[at]
                is_same = reject["source"] == row["source"] or (row["id"] and is_known)
                joins_its_group = chunk.split in corpus.carved and reject["reason"] == "held_out_group"
                if joins_its_group or (is_same and reject["split"] in homes):
                    found.add(at)
    return found


def counts_without(corpus: StoredCorpus, gone: set[int]) -> tuple[Counter[str], Counter[str], dict[str, Counter[str]]]:
    """By split, the rows that the corpus has read and added and its reasons, without the rejects `gone`."""
    read, added = (Counter({split: each[key] for split, each in corpus.splits.items()}) for key in ("read", "added"))
    reasons = {split: Counter(each["reasons"]) for split, each in corpus.splits.items()}
    for reject in (corpus.rejects[at] for at in sorted(gone)):
        split = reject["split"]
        is_copy = added[split] and originals(pa.array([reject["id"]], pa.string()))[0].as_py() != reject["id"]
        (added if is_copy else read)[split] -= 1
        reasons[split][reject["reason"]] -= 1
    return read, added, {split: +counts for split, counts in reasons.items()}


def unlisted_reasons(corpus: StoredCorpus) -> dict[str, Counter[str]]:
    """By split, those of the rejects that a copy from the Hub only counts."""
    reasons = {split: Counter(each["reasons"]) for split, each in corpus.splits.items()}
    for reject in corpus.rejects:
        reasons[reject["split"]][reject["reason"]] -= 1
    return {split: +counts for split, counts in reasons.items()}


def _split_of(chunk: Chunk) -> str:
    return chunk.split


def _in_splits(stored: pa.Table, splits: list[str]) -> pa.Table:
    return stored.filter(pc.is_in(stored["split"], pa.array(splits, pa.string())))


def _home_of(split: str, stored: pa.Table, corpus: StoredCorpus, roles: dict[str, Role]) -> pa.Table:
    """The stored rows among which a row that is read for this split would be."""
    training = [name for name, role in roles.items() if role is Role.TRAINING]
    return _in_splits(stored, [*training, *corpus.carved] if split in training else [split])


def _opposite_of(split: str, stored: pa.Table, corpus: StoredCorpus, roles: dict[str, Role]) -> pa.Table:
    opposite = {Role.TRAINING: Role.HELD_OUT, Role.HELD_OUT: Role.TRAINING}.get(roles[split])
    return _in_splits(stored, [name for name, role in roles.items() if role is opposite and name not in corpus.carved])


def _has_ids(stored: pa.Table, ids: pa.ChunkedArray) -> np.ndarray:
    return pc.is_in(ids, originals(stored["id"]).combine_chunks(), skip_nulls=True).to_numpy()


def _free_prefix(
    name: str, found: dict[str, Match], homes: dict[str, pa.Table], corpus: StoredCorpus, taken: list[str | None]
) -> str | None:
    """An input's other splits, and its later rows, go under the prefix that it had."""
    # A rebuild would put an earlier input of this name under it, and an id must not come to mean other audio.
    is_reserved = any(record.get("name_key") == key_of(name) and not record["prefix"] for record in corpus.inputs)
    used, numbered = corpus.prefixes, (f"{name}-{number}" for number in itertools.count(2))
    first = next(numbered) if is_reserved else name
    for prefix in itertools.chain([] if first in used else [None], [first], numbered):
        ids = {split: prefixed(each.rows["id"], prefix) for split, each in found.items()}
        if not any(_has_ids(homes[split], own).any() for split, own in ids.items()):
            if prefix and prefix not in (*used, *taken):
                warn(f"The corpus has other audio under ids of {name!r}, so its ids go under {prefix}/.")
            return prefix
    raise AssertionError


def _speaker_prefix(found: Match, corpus: StoredCorpus) -> str | None:
    for prefix in filter(None, (record.get("speaker_prefix") for record in corpus.inputs)):
        if pc.any(pc.equal(prefixed(found.rows["speaker"], prefix), found.twins["speaker"])).as_py():
            return prefix
    return found.prefix


def _repeats(chunks: list[Chunk], found: Match) -> Iterator[Chunk]:
    """The manifest may say other things of them by now, such as that consent was withdrawn."""
    start = 0
    for chunk in chunks:
        table = chunk.load(with_audio=True)
        twins, start = found.twins.slice(start, len(table)), start + len(table)
        named = tables.put(
            table, id=originals(twins["id"]), speaker=twins["speaker"], **{_STORED_SPLIT: twins["split"]}
        )
        is_corrected = twins[CORRECTED].is_valid()  # so the manifest's word on these no longer counts
        named = tables.put(
            named, **{name: pc.if_else(is_corrected, twins[name], table[name]) for name in ("text", "duration")}
        )
        repeat = replace(chunk, path=chunk.path.with_name(f"{chunk.path.name}-repeats"))
        repeat.save(named.filter(twins["id"].is_valid().to_numpy() & is_kept(table)))
        yield repeat


def lose_unselected(stored: list[Chunk], repeats: list[Chunk]) -> None:
    """Take out the stored rows that an input gives again, and that fail a condition there."""
    rows = gather(repeats, pa.schema(dict.fromkeys(("id", _STORED_SPLIT, REASON, DETAIL), pa.string())))
    failed = {(row[_STORED_SPLIT], row["id"]): row for row in rows.filter(~is_kept(rows)).to_pylist()}
    for chunk in stored if failed else ():
        table = chunk.load()
        found = (failed.get((chunk.split, name)) for name in originals(table["id"]).to_pylist())
        chunk.save(losing(table, {at: RowError(row[REASON], row[DETAIL]) for at, row in enumerate(found) if row}))


def _sifted(table: pa.Table, cases: np.ndarray) -> pa.Table:
    is_new = (cases != _HAS_IT) | ~is_kept(table)
    return losing(table, {row: _FAULTS[case] for row, case in enumerate(cases.tolist()) if case in _FAULTS}).filter(
        is_new
    )


def _refuse_new_texts(found: Match, corpus: StoredCorpus) -> None:
    differs = pc.and_(pc.not_equal(found.rows["text"], found.twins["text"]), pc.not_equal(found.twins["text"], ""))
    differs = pc.and_(differs, pc.not_equal(found.rows["text"], ""))
    differs = pc.and_(differs, found.twins[CORRECTED].is_null())
    if len(changed := found.rows.filter(differs)):
        raise HfspeechError(
            f"The corpus has {len(changed):,} of these rows with another transcript, such as {changed['id'][0]}, and "
            f"--append cannot correct a row. Give only the new rows, or build it again {corpus.how_to_rebuild}."
        )
