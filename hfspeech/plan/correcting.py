"""`--corrections`: finding the row that each correction is for, and reporting those that fit none."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from hfspeech import tables
from hfspeech.columns import CORRECTED, ROW_LANGUAGE
from hfspeech.corrections import Correction, as_lines, by_id, read_corrections
from hfspeech.errors import HfspeechError, warn
from hfspeech.manifests.fields import PLAIN_TEXT
from hfspeech.plan.corrected_rows import corrected, moves
from hfspeech.plan.read_inputs import SOURCE_TEXT, Spool
from hfspeech.plan.row_recipe import RowRecipe
from hfspeech.plan.spool import REASON, STORED, Chunk
from hfspeech.splits import Role
from hfspeech.stages.segments import CLIP, originals
from hfspeech.stored.corpus import CORRECTIONS, StoredCorpus
from hfspeech.text.normalize import normalizer

_TEXTS = ("text", SOURCE_TEXT, PLAIN_TEXT)
_SHOWN = 5
_GONE, _STALE, _UNCUT = "no row has that id", "the row's text is not their `was`", "stored features cannot be cut"


class Target(NamedTuple):
    chunk: Chunk
    row: int
    cells: dict[str, Any]
    speed: float  # above or below 1 for a copy of the row that was named

    @property
    def is_stored(self) -> bool:
        return self.chunk.input == STORED


@dataclass
class Corrections:
    entries: list[Correction] = field(default_factory=list)  # those of the corpus that is added to come first
    unapplied: int = 0

    @property
    def text(self) -> str:
        """The copy that the corpus keeps."""
        return as_lines(self.entries).decode()


def correct(spool: Spool, stored: list[Chunk], recipe: RowRecipe, roles: dict[str, Role]) -> Corrections:
    """For rows that have their final ids and their keys, so that neither changes with a correction."""
    earlier = saved_corrections(recipe.corpus.folder) if recipe.corpus else []
    if not (given := read_corrections(recipe.corrections) if recipe.corrections else []) and not earlier:
        return Corrections()
    prefixes = sorted({*recipe.corpus.prefixes, *filter(None, (chunk.prefix for chunk in spool.chunks))})
    names = {f"{prefix}/{entry.id}" for entry in (*earlier, *given) for prefix in prefixes}
    rows = _rows_named(names | {entry.id for entry in (*earlier, *given)}, [*stored, *spool.chunks])
    known, saved, latest = set(earlier), {entry: entry for entry in earlier}, _merged(earlier, given)
    namesakes = by_id(latest.values())
    edits: dict[Chunk, list[tuple[int, Correction]]] = defaultdict(list)
    unapplied: dict[str, list[str]] = defaultdict(list)
    doubted = []
    for first, entry in latest.items():
        named = _named(entry, rows, prefixes, is_saved=entry in known)
        named = [row for row in named if _is_in_split(entry, row, recipe, roles)]
        targets = [row for row in named if not _is_anothers(entry, row, namesakes[entry.id])]
        if any(row.is_stored and (entry in known or _has_taken(entry, row, recipe)) for row in targets):
            saved.setdefault(first, entry)
            continue
        saved[first] = entry
        if named and not targets:  # the row has been reviewed again, but a drop is never passed over unseen
            fault = _STALE if entry.drop else None
        else:
            targets, fault = _fitting(entry, targets, recipe.corpus)
        if fault and entry not in known:
            unapplied[fault].append(entry.id)
        for row in targets:
            is_prefixed = all(row is not own for own in rows.get(entry.id, ()))
            edits[row.chunk].append((row.row, _for_row(entry, row, is_prefixed=is_prefixed)))
        doubted += [row.cells["id"] for row in targets if entry.drop and row.speed == 1 and not _had(entry, row)]
    for chunk, own in edits.items():
        tables.save(chunk.path, corrected(chunk, own, recipe))
    kept = [column for column in spool.schema if column.name not in (SOURCE_TEXT, PLAIN_TEXT)]
    spool.schema = pa.schema([*kept, pa.field(CORRECTED, pa.bool_())])
    for fault, ids in unapplied.items():
        warn(f"{len(ids):,} of the corrections cannot be applied, as {fault}: {_some(ids)}. Review those rows again.")
    if doubted:
        warn(f"Dropped, though the row's text is not the correction's `was`: {_some(doubted)}.")
    return Corrections(list(saved.values()), sum(map(len, unapplied.values())))


def saved_corrections(folder: Path) -> list[Correction]:
    return read_corrections(folder / CORRECTIONS) if (folder / CORRECTIONS).exists() else []


def _some(ids: list[str]) -> str:
    return ", ".join(map(repr, ids[:_SHOWN])) + ", and more" * (len(ids) > _SHOWN)


def _named(entry: Correction, rows: dict[str, list[Target]], prefixes: list[str], *, is_saved: bool) -> list[Target]:
    """An id goes under a prefix once another input clashes with its own. `was` tells which input is meant."""
    bare = rows.get(entry.id, [])
    prefixed = [row for prefix in prefixes for row in rows.get(f"{prefix}/{entry.id}", ())]
    fitting = [row for row in prefixed if _had(entry, row)]
    if not bare:
        return fitting if is_saved else prefixed
    if (entry.was is not None or not is_saved) and (new := [row for row in fitting if not row.is_stored]):
        return [*(row for row in bare if _had(entry, row)), *new]
    return fitting if fitting and not any(_had(entry, row) for row in bare) else bare


def _merged(earlier: list[Correction], given: list[Correction]) -> dict[Correction, Correction]:
    """For each row's first correction, what holds now: a given one adds to the saved one of its row."""
    latest, saved = {entry: entry for entry in earlier}, by_id(earlier)
    for entry in (entry for entry in given if entry not in saved[entry.id]):
        before = next(filter(entry.shares_row, saved[entry.id]), entry)
        latest[before] = entry.after(before)
    return latest


def _is_anothers(entry: Correction, row: Target, namesakes: list[Correction]) -> bool:
    """Whether another line with this id was made for the text that the row has, and this one was not."""
    return not _had(entry, row) and any(other.was is not None and _had(other, row) for other in namesakes)


def _rows_named(names: set[str], chunks: list[Chunk]) -> dict[str, list[Target]]:
    """By name, the rows that have it, and their copies at other speeds."""
    found, wanted = defaultdict(list), pa.array(names, pa.string())
    for chunk in chunks:
        table = chunk.load()
        sources = originals(table["id"])
        is_named = pc.or_(pc.is_in(table["id"], wanted), pc.is_in(sources, wanted))
        positions = tables.positions(is_named)
        for row, cells in zip(positions, table.filter(is_named).to_pylist(), strict=True):
            if cells[REASON] != "duplicate_id":  # the id is the first row's
                found[cells["id"]].append(Target(chunk, row, cells, 1))
                if (source := sources[row].as_py()) != cells["id"]:
                    found[source].append(Target(chunk, row, cells, float(cells["id"].rpartition("-sp")[2]) or 1))
    return dict(found)


def _is_in_split(entry: Correction, row: Target, recipe: RowRecipe, roles: dict[str, Role]) -> bool:
    """A row is carved only later, and so is still a training row."""
    carved = {*recipe.shares, *recipe.corpus.carved}
    one_pool = {*carved, *(split for split, role in roles.items() if role is Role.TRAINING)}
    pair = {entry.split, row.chunk.split}
    return entry.split in (None, row.chunk.split) or (pair <= one_pool and not pair.isdisjoint(carved))


def _fitting(entry: Correction, rows: list[Target], corpus: StoredCorpus) -> tuple[list[Target], str | None]:
    """The rows to correct, or why there are none."""
    if not rows:
        return [], _GONE
    # A stored row that was corrected no longer shows what its source says.
    rows = [row for row in rows if _had(entry, row) or row.cells.get(CORRECTED)] or (rows if entry.drop else [])
    if not rows:
        return [], _STALE
    own = [row for row in rows if row.speed == 1]
    if len({row.cells[CLIP] for row in own} - {None}) > 1:
        places = ", ".join(f"{row.cells['id']!r} in {row.chunk.split!r}" for row in own[:_SHOWN])
        raise HfspeechError(
            f"The correction of {entry.id!r} fits several rows: {places}. Give it the `id`, `split` and `was` of one."
        )
    if entry.drop:
        return rows, None
    if any(row.is_stored for row in rows):
        raise HfspeechError(
            f"--append cannot correct {entry.id!r}, which the corpus has stored. Build it again "
            f"{corpus.how_to_rebuild} and your --corrections. {corpus.without_its_inputs}"
        )
    if moves(entry) and any(row.cells.get("features_path") and not row.cells["audio_path"] for row in rows):
        return [], _UNCUT
    return rows, None


def _had(entry: Correction, row: Target) -> bool:
    return entry.is_for(*(row.cells.get(name) for name in _TEXTS))


def _has_taken(entry: Correction, row: Target, recipe: RowRecipe) -> bool:
    """Whether a stored row is as this says. Its times are not known, and are trusted in a copy from the Hub."""
    normalize = normalizer(recipe.text_rules, row.cells.get(ROW_LANGUAGE) or recipe.language)
    return (
        not entry.drop
        and (entry.text is None or normalize(entry.text) == row.cells["text"])
        and (entry.speaker is None or (entry.speaker or None) == row.cells["speaker"])
        and (not moves(entry) or bool(row.cells[CORRECTED] and "corrections" in recipe.corpus.recipe.withheld))
    )


def _for_row(entry: Correction, row: Target, *, is_prefixed: bool) -> Correction:
    offset, duration = (time and time / row.speed for time in (entry.offset, entry.duration))
    prefix = is_prefixed and row.chunk.speaker_prefix
    speaker = f"{prefix}/{entry.speaker}" if prefix and entry.speaker else entry.speaker
    return replace(entry, speaker=speaker, offset=offset, duration=duration)
