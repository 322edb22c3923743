"""`--corrections`: finding the row that each correction is for, and reporting those that fit none."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import reduce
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
from hfspeech.text.normalize import normalizer, wording

_TEXTS = ("text", SOURCE_TEXT, PLAIN_TEXT)
_SHOWN = 5
_GONE, _STALE, _UNCUT = "no row has that id", "the row's text is not their `was`", "stored features cannot be cut"


class Target(NamedTuple):
    chunk: Chunk
    row: int
    cells: dict[str, Any]
    speed: float  # above or below 1 for a copy of the row that was named
    history: tuple[Correction, ...] = ()  # the lines for its text, and then those for a text that these give it

    @property
    def is_stored(self) -> bool:
        return self.chunk.input == STORED


class Line(NamedTuple):
    entry: Correction  # what holds now
    saved: Correction | None  # what the corpus that is added to has of it

    @property
    def is_new(self) -> bool:
        return self.entry != self.saved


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
    lines = _merged(earlier, given)
    namesakes = by_id(line.entry for line in lines)
    prefixes = sorted({*recipe.corpus.prefixes, *filter(None, (chunk.prefix for chunk in spool.chunks))})
    rows = _with_histories([*stored, *spool.chunks], namesakes, prefixes, recipe)
    entries, doubted = [], []
    edits: list[tuple[Target, Correction]] = []
    unapplied: dict[str, list[str]] = defaultdict(list)
    for line in lines:
        entry = line.entry
        named = _named(entry, rows, prefixes, is_saved=not line.is_new)
        named = [row for row in named if _is_in_split(entry, row, recipe, roles)]
        if any(_is_settled(line, row, namesakes[entry.id], recipe) for row in named):
            entries.append(line.saved or entry)
            continue
        entries.append(entry)
        targets, fault = _fitting(entry, named, namesakes[entry.id], recipe.corpus)
        if fault and line.is_new:  # a saved one was reported when it was given
            unapplied[fault].append(entry.id)
        edits += [(row, entry) for row in targets]
        doubted += [row.cells["id"] for row in targets if entry.drop and row.speed == 1 and not _had(entry, row)]
    _apply(edits, rows, recipe)
    kept = [column for column in spool.schema if column.name not in (SOURCE_TEXT, PLAIN_TEXT)]
    spool.schema = pa.schema([*kept, pa.field(CORRECTED, pa.bool_())])
    for fault, ids in unapplied.items():
        warn(f"{len(ids):,} of the corrections cannot be applied, as {fault}: {_some(ids)}. Review those rows again.")
    if doubted:
        warn(f"Dropped, though the row's text is not the correction's `was`: {_some(doubted)}.")
    return Corrections(entries, sum(map(len, unapplied.values())))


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


def _merged(earlier: list[Correction], given: list[Correction]) -> list[Line]:
    """A given correction adds to the saved one that has its id and its `was`."""
    saved = by_id(earlier)
    lines = {entry: Line(entry, entry) for entry in earlier}
    for entry in (entry for entry in given if entry not in saved[entry.id]):
        before = next(filter(entry.shares_row, reversed(saved[entry.id])), None)
        lines[before or entry] = Line(entry.after(before) if before else entry, before)
    return list(lines.values())


def _with_histories(
    chunks: list[Chunk], lines: dict[str, list[Correction]], prefixes: list[str], recipe: RowRecipe
) -> dict[str, list[Target]]:
    """By name, the rows that the lines may be for."""
    by_name: dict[str, list[Correction]] = defaultdict(list)
    for start in (*(f"{prefix}/" for prefix in prefixes), ""):
        for name, own in lines.items():
            by_name[start + name] += own
    return {
        name: [row._replace(history=_history(row, by_name[name], recipe)) for row in rows]
        for name, rows in _rows_named(set(by_name), chunks).items()
    }


def _history(row: Target, lines: list[Correction], recipe: RowRecipe) -> tuple[Correction, ...]:
    history = [line for line in lines if _had(line, row)]
    for earlier in history:  # which grows meanwhile
        history += [line for line in lines if line not in history and _follows(line, earlier, row, recipe)]
    return tuple(history)


def _follows(entry: Correction, earlier: Correction, row: Target, recipe: RowRecipe) -> bool:
    """Whether it was made for the text that the earlier one gives, perhaps as a finished corpus shows that."""
    if entry.was is None or earlier.text is None:
        return False
    return wording(entry.was) in (wording(earlier.text), wording(_normalized(earlier.text, row, recipe)))


def _normalized(text: str, row: Target, recipe: RowRecipe) -> str:
    return normalizer(recipe.text_rules, row.cells.get(ROW_LANGUAGE) or recipe.language)(text)


def _is_settled(line: Line, row: Target, namesakes: list[Correction], recipe: RowRecipe) -> bool:
    """Whether the row is stored, and this line has nothing more to do to it."""
    if not row.is_stored:
        return False
    entry = line.entry
    later = namesakes[namesakes.index(entry) + 1 :]
    is_past = row.cells.get(CORRECTED) and not (entry.drop or _had(entry, row))
    if is_past and any(_follows(other, entry, row, recipe) for other in later):
        return True
    return not _is_anothers(entry, row, namesakes) and (not line.is_new or _has_taken(entry, row, recipe))


def _is_anothers(entry: Correction, row: Target, namesakes: list[Correction]) -> bool:
    """Whether another line with this id was made for the text that the row has, and this one was not."""
    return not _had(entry, row) and any(other.was is not None and _had(other, row) for other in namesakes)


def _apply(edits: list[tuple[Target, Correction]], rows: dict[str, list[Target]], recipe: RowRecipe) -> None:
    """A row's corrections are made as one, in the order of its history. A drop among them holds."""
    by_chunk: dict[Chunk, dict[int, list[Correction]]] = defaultdict(lambda: defaultdict(list))
    for row, entry in sorted(edits, key=lambda edit: (*edit[0].history, edit[1]).index(edit[1])):
        is_prefixed = all(row is not own for own in rows.get(entry.id, ()))
        by_chunk[row.chunk][row.row].append(_for_row(entry, row, is_prefixed=is_prefixed))
    for chunk, by_row in by_chunk.items():
        joined = [(row, reduce(_joined, own)) for row, own in by_row.items()]
        tables.save(chunk.path, corrected(chunk, joined, recipe))


def _joined(earlier: Correction, later: Correction) -> Correction:
    return replace(later.after(earlier), drop=earlier.drop or later.drop)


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


def _fitting(
    entry: Correction, rows: list[Target], namesakes: list[Correction], corpus: StoredCorpus
) -> tuple[list[Target], str | None]:
    """The rows to correct, or why there are none."""
    if not rows:
        return [], _GONE
    rows = [row for row in rows if not _is_anothers(entry, row, namesakes)]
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
    return entry in row.history or entry.is_for(*(row.cells.get(name) for name in _TEXTS))


def _has_taken(entry: Correction, row: Target, recipe: RowRecipe) -> bool:
    """Whether a stored row is as this says. Its times are not known, and are trusted in a copy from the Hub."""
    return (
        not entry.drop
        and (entry.text is None or _normalized(entry.text, row, recipe) == row.cells["text"])
        and (entry.speaker is None or (entry.speaker or None) == row.cells["speaker"])
        and (not moves(entry) or bool(row.cells[CORRECTED] and "corrections" in recipe.corpus.recipe.withheld))
    )


def _for_row(entry: Correction, row: Target, *, is_prefixed: bool) -> Correction:
    offset, duration = (time and time / row.speed for time in (entry.offset, entry.duration))
    prefix = is_prefixed and row.chunk.speaker_prefix
    speaker = f"{prefix}/{entry.speaker}" if prefix and entry.speaker else entry.speaker
    return replace(entry, speaker=speaker, offset=offset, duration=duration)
