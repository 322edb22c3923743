"""A command that finds a corpus in its folder: is there anything to do?"""

import hashlib
from collections import defaultdict
from pathlib import Path

import numpy as np
import xxhash

from hfspeech import tables
from hfspeech.audio.decode import AudioReader
from hfspeech.columns import ROW
from hfspeech.corpus import card
from hfspeech.corpus.folder import Summary, Workspace, finished_summary, mark_staged, read_rejects
from hfspeech.errors import HfspeechError, warn
from hfspeech.features.front_end import FrontEnd
from hfspeech.files import read_bytes, write_text
from hfspeech.plan.planner import Plan
from hfspeech.plan.sharding import Shard
from hfspeech.plan.spool import is_sound
from hfspeech.pool import CRASHED, Pool
from hfspeech.recipe.choices import Values
from hfspeech.recipe.files import read_saved_options, recipe_text
from hfspeech.recipe.resolver import Recipe
from hfspeech.stages.audio import Decode
from hfspeech.stages.batch import Batch, run_stages
from hfspeech.stages.features import LoadFeatures
from hfspeech.version import __version__

# Their cause may pass with no change to the file: a folder that was away, an extra not yet installed, short memory.
_MAY_PASS = {"missing_audio", "unreadable_audio", "truncated_audio", "decoder_crash"}


def fingerprint(recipe: Recipe, plan: Plan, version: str = __version__, changes: Values | None = None) -> str:
    """A hash of all that the corpus depends on, or would with these changes to its saved options."""
    digest = xxhash.xxh3_128(f"{version}\n{recipe_text(recipe.saved | (changes or {}))}\n{plan.digest}".encode())
    for path in recipe.files:
        if path.suffix == ".safetensors":  # a codec's weights are past the limit for a file that is read whole
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        else:
            digest.update(xxhash.xxh3_128_digest(read_bytes(path)))
    return digest.hexdigest()


def already_built(recipe: Recipe, plan: Plan, workspace: Workspace, pool: Pool) -> Summary | None:
    """The summary of the corpus in the folder, if it is this command's and complete. None if it is to be built."""
    previous = workspace.previous()
    if previous is None:
        return None
    is_same = previous["fingerprint"] == fingerprint(recipe, plan, previous["version"])
    if not is_same and not _differs_in_card_only(previous, recipe, plan, workspace.out):
        raise HfspeechError(
            f"{workspace.out} holds a corpus from other inputs or settings. Pass --overwrite to replace it or "
            "--append to add to it, or choose another --out."
        )
    try:
        finished_summary(workspace.out)
        needs_building = _has_rows_to_regain(previous, recipe.front_end, plan, workspace.out, pool)
    except HfspeechError:  # a file was lost
        needs_building = True
    if needs_building and previous.get("appended"):
        raise HfspeechError(
            f"{workspace.out} lacks files or rows that this command would give, but building it again would lose the "
            "rows appended since. Pass --overwrite, and then append those again."
        )
    if needs_building:
        return None
    workspace.discard_runs()
    return previous if is_same else _rewrite_card(previous, recipe, plan, workspace)


def _differs_in_card_only(previous: Summary, recipe: Recipe, plan: Plan, out: Path) -> bool:
    if not (out / "recipe.yaml").exists():
        return False
    saved = read_saved_options(out)
    as_before = {name: saved[name] for name in recipe.card_only}
    return previous["fingerprint"] == fingerprint(recipe, plan, previous["version"], as_before)


def _rewrite_card(previous: Summary, recipe: Recipe, plan: Plan, workspace: Workspace) -> Summary:
    summary = previous | {"fingerprint": fingerprint(recipe, plan, previous["version"])}
    run = workspace.run_folder(summary["fingerprint"])
    write_text(run / "corpus" / "recipe.yaml", recipe_text(recipe.saved))
    card.write_summary_and_card(run / "corpus", summary, recipe.saved, workspace.out)
    mark_staged(run, summary)
    return workspace.publish(run)


def _has_rows_to_regain(previous: Summary, front_end: FrontEnd, plan: Plan, out: Path, pool: Pool) -> bool:
    """Decode again the rows that were lost to a cause that may pass, and only those."""
    if not any(_MAY_PASS.intersection(split["reasons"]) for split in previous["splits"].values()):
        return False
    lost: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
    for reject in read_rejects(out):
        if reject["reason"] in _MAY_PASS:
            lost[reject["split"]][reject["source"], reject["id"]] = reject["reason"]
    tasks = []
    for shard in (shard for shard in plan.shards if shard.split in lost):
        reasons = _reasons_by_row(shard, lost[shard.split])
        groups = [[row] for row, reason in reasons.items() if reason == "decoder_crash"]  # each may crash again
        groups.append([row for row, reason in reasons.items() if reason != "decoder_crash"])
        tasks += [(front_end, shard, rows) for rows in groups if rows]
    for _, decoded in pool.results(_decodes_any, tasks):
        if decoded is not CRASHED and decoded:
            warn("Some rows that were rejected can be read now, so the corpus is built again.")
            return True
    return False


def _reasons_by_row(shard: Shard, lost: dict[tuple[str, str], str]) -> dict[int, str]:
    reasons = {}
    for table in tables.load_batches(shard.path):
        present = table.filter(is_sound(table) & (table["@size"].to_numpy() > 0))
        for row, source, name in zip(*(present[column].to_pylist() for column in (ROW, "source", "id")), strict=True):
            if (source, name) in lost:
                reasons[row] = lost[source, name]
    return reasons


def _decodes_any(front_end: FrontEnd, shard: Shard, rows: list[int]) -> bool:
    stages = Decode(front_end.reads_stored_features, prefers_audio=front_end.reads_audio), LoadFeatures(front_end)
    with AudioReader() as reader:
        chosen = (table.filter(np.isin(table[ROW].to_numpy(), rows)) for table in tables.load_batches(shard.path))
        return any(len(run_stages(stages, Batch(table, reader)).table) for table in chosen)
