"""The corpus that a run finds in its folder: what the new rows are added to, or what a rebuild keeps of it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hfspeech.audit.figures import source_figures
from hfspeech.corpus.folder import finished_summary, read_rejects
from hfspeech.corpus.summary import SUMMARY, Summary, read_ours
from hfspeech.errors import HfspeechError
from hfspeech.files import read_lines
from hfspeech.manifests.rows import carried_name
from hfspeech.manifests.split_names import split_name
from hfspeech.models.saving import our_processor_config
from hfspeech.options import Values
from hfspeech.plan import exclusions
from hfspeech.plan.rows import InputSummary
from hfspeech.plan.sharding import Shard
from hfspeech.plan.splitting import sides_of_stored
from hfspeech.plan.stored import Existing, read_index
from hfspeech.recipe.files import read_saved_options
from hfspeech.recipe.resolver import Recipe, Request
from hfspeech.splits import Role
from hfspeech.stages.added import Learned
from hfspeech.stored.sides import Sides

_OF_THE_SOURCES = ("sampling_rates", "channels", "hours_by_transcriber")


@dataclass(frozen=True)
class Corpus:
    folder: Path
    summary: Summary
    saved: Values  # its recipe
    width: int  # of its features
    learned: dict[str, Learned]  # for its added columns
    existing: Existing

    def fitted(self, recipe: Recipe) -> Recipe:
        """The recipe, with exactly the corpus's columns and all that they have learned."""
        own = self.existing.own_columns
        return replace(
            recipe,
            rows=replace(recipe.rows, names_corpus="corpus" in own, uses_language=True),
            stores_language="language" in own,
            added=[replace(stage, learned=self.learned[stage.column.name] | stage.learned) for stage in recipe.added],
        )

    @property
    def holdings(self) -> InputSummary:
        """Those of its own inputs, for a run that adds no rows."""
        is_aligned = "duration_labels" in self.existing.own_columns
        return InputSummary(self.width if self.saved["features"] == "stored" else None, is_aligned, is_aligned)


def open_corpus(folder: Path) -> Corpus:
    summary, saved = finished_summary(folder), read_saved_options(folder)
    existing = Existing.of(folder, summary, saved)
    names = list(dict.fromkeys(map(carried_name, saved["keep_columns"])))
    types = pq.read_schema(folder / existing.shards[0].name).types  # the user's columns come last
    existing = replace(
        existing,
        sides=_sides_in(folder),
        unlisted_exclusions=_unlisted_exclusions(folder, summary),
        known_prefixes=_prefixes(summary),
        kept=pa.schema(zip(names, types[len(types) - len(names) :], strict=True)),
        rejects=list(read_rejects(folder)),
        unindexed=_unindexed_figures(summary, existing.shards),
    )
    extractor = our_processor_config(folder)["feature_extractor"]
    return Corpus(folder, summary, saved, extractor["feature_size"], extractor.get("added", {}), existing)


def remembered(out: Path, request: Request) -> Existing:
    """An empty corpus, with what still holds of the one that it replaces, and of the one whose recipe it follows."""
    theirs, ours = (request.config and _sides_in(request.config.parent)), _sides_in(out)
    summary = read_ours(out / SUMMARY) or {}
    forgets = not summary or request.flags.get("exclude") == ""
    return Existing(
        sides=theirs.joined(ours) if theirs and ours else theirs or ours,
        standing_exclusions=None if forgets else out / exclusions.FILE,
        unlisted_exclusions=[] if forgets else _unlisted_exclusions(out, summary),
        known_prefixes=_prefixes(summary),
    )


def _unlisted_exclusions(folder: Path, summary: Summary) -> list[str]:
    """Version 0.1.0 kept those of an append only among its rejects."""
    if "inputs" in summary or not summary.get("appended"):
        return []
    listed = set(read_lines(folder / exclusions.FILE)) if (folder / exclusions.FILE).exists() else set()
    return [each["id"] for each in read_rejects(folder) if each["reason"] == "excluded" and each["id"] not in listed]


def _prefixes(summary: Summary) -> frozenset[str]:
    return frozenset(record["prefix"] for record in summary.get("inputs", ()) if record["prefix"])


def _sides_in(folder: Path) -> Sides | None:
    """Version 0.1.0 did not save them, but its rows show them."""
    summary = read_ours(folder / SUMMARY)
    if (sides := Sides.load(folder)) or not summary or any("role" in split for split in summary["splits"].values()):
        return sides
    try:
        saved = read_saved_options(folder)
        existing = Existing.of(folder, finished_summary(folder), saved) if saved["split"] else None
    except HfspeechError:  # a corpus that has lost files can still be replaced
        return None
    if existing is None:
        return None
    rows = defaultdict(list)
    for shard in existing.shards:
        if shard.role is Role.TRAINING or shard.split in existing.carved:
            rows[shard.split].append(existing.rows_of(shard).select(["id", "text", "speaker"]))
    shares = {split_name(name): share for name, share in saved["split"].items()}
    by_split = {split: pa.concat_tables(parts) for split, parts in rows.items()}
    return replace(sides_of_stored(by_split, shares, saved["split_by"]), is_trial="sample" in summary)


def _unindexed_figures(summary: Summary, shards: list[Shard]) -> dict[str, dict[str, Counter[str]]]:
    """Of the source audio, for the shards of version 0.1.0: the summary's figures, less those of the other shards."""
    figures = {}
    for split in {shard.split for shard in shards if read_index(shard)["input"].null_count}:
        rest = figures[split] = {key: Counter(summary["splits"][split].get(key, {})) for key in _OF_THE_SOURCES}
        for shard in (shard for shard in shards if shard.split == split):
            index = read_index(shard).append_column("duration", Existing().rows_of(shard)["duration"])
            for key, counts in source_figures(index.filter(pc.is_valid(index["input"]))).items():
                rest[key] -= Counter(counts)
    return figures
