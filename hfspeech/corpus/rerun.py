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
from hfspeech.corpus.folder import Workspace, finished_summary, mark_staged, read_rejects
from hfspeech.corpus.replacing import has_stored_audio
from hfspeech.corpus.summary import Summary
from hfspeech.errors import HfspeechError, warn
from hfspeech.features.front_end import FrontEnd
from hfspeech.files import read_bytes, write_text
from hfspeech.plan.planner import Plan
from hfspeech.plan.sharding import Shard
from hfspeech.plan.spool import is_kept
from hfspeech.pool import CRASHED, Pool
from hfspeech.recipe.files import read_saved_options, recipe_text, withheld_from
from hfspeech.recipe.resolver import Recipe
from hfspeech.stages.audio import Decode
from hfspeech.stages.batch import Batch, run_stages
from hfspeech.stages.features import LoadFeatures
from hfspeech.version import __version__

# Their cause may pass with no change to the file: a folder that was away, an extra not yet installed, short memory.
_MAY_PASS = {"missing_audio", "unreadable_audio", "truncated_audio", "decoder_crash"}


def fingerprint(recipe: Recipe, plan: Plan, version: str = __version__) -> str:
    """A hash of all that the rows depend on, apart from the audio files."""
    settings = recipe_text({name: value for name, value in recipe.saved.items() if name not in recipe.card_only})
    digest = xxhash.xxh3_128(f"{version}\n{settings}\n{recipe.rows.limit}\n{plan.digest}".encode())
    for path in recipe.files:
        if path.suffix == ".safetensors":  # a codec's weights are past the limit for a file that is read whole
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        else:
            digest.update(xxhash.xxh3_128_digest(read_bytes(path)))
    return digest.hexdigest()


def already_built(previous: Summary, recipe: Recipe, plan: Plan, workspace: Workspace, pool: Pool) -> Summary | None:
    """The summary of the corpus in the folder, if it is this command's and complete. None if it has rows to regain."""
    out = workspace.out
    remedy = "Pass --overwrite to replace it or --append to add to it, or choose another --out."
    if "stamps" not in previous:
        raise HfspeechError(f"{out} holds a corpus that hfspeech 0.1.0 built, under other rules for splits. {remedy}")
    if previous["fingerprint"] != fingerprint(recipe, plan, previous["version"]):
        raise HfspeechError(f"{out} holds a corpus from other inputs or settings. {remedy}")
    try:
        finished_summary(out)
    except HfspeechError:  # a file was lost
        if previous.get("appended"):
            raise HfspeechError(
                f"{out} lacks files, and building it again would lose the rows appended since. Pass --overwrite with "
                "all its inputs."
            ) from None
        return None
    if previous["stamps"] != plan.stamps:
        has_rejects = any(split["rejected"] for split in previous["splits"].values())
        if not (has_rejects and has_stored_audio(previous, plan, out)):
            raise HfspeechError(f"{out} holds a corpus from other inputs or settings: some audio has changed. {remedy}")
        warn("Some audio files are not as they were, so the rows that were rejected are tried again.")
        return None
    if _has_rows_to_regain(previous, recipe.front_end, plan, out, pool):
        return None
    workspace.discard_runs()
    return _with_new_card(previous, recipe, workspace)


def _with_new_card(previous: Summary, recipe: Recipe, workspace: Workspace) -> Summary:
    saved = read_saved_options(workspace.out)
    wanted = saved | {name: recipe.saved[name] for name in recipe.card_only}
    if wanted == saved:
        return previous
    run = workspace.run_folder(xxhash.xxh3_128_hexdigest(f"{previous['build']}{recipe_text(wanted)}".encode()))
    write_text(run / "corpus" / "recipe.yaml", recipe_text(wanted, withheld_from(workspace.out / "recipe.yaml")))
    mark_staged(run, card.write_summary_and_card(run / "corpus", dict(previous), wanted, workspace.out))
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
            warn("Some rows that were rejected can be read now, so they are tried again.")
            return True
    return False


def _reasons_by_row(shard: Shard, lost: dict[tuple[str, str], str]) -> dict[int, str]:
    reasons = {}
    for table in tables.load_batches(shard.path):
        present = table.filter(is_kept(table) & (table["@size"].to_numpy() > 0))
        for row, source, name in zip(*(present[column].to_pylist() for column in (ROW, "source", "id")), strict=True):
            if (source, name) in lost:
                reasons[row] = lost[source, name]
    return reasons


def _decodes_any(front_end: FrontEnd, shard: Shard, rows: list[int]) -> bool:
    stages = Decode(front_end.reads_stored_features, prefers_audio=front_end.reads_audio), LoadFeatures(front_end)
    with AudioReader() as reader:
        chosen = (table.filter(np.isin(table[ROW].to_numpy(), rows)) for table in tables.load_batches(shard.path))
        return any(len(run_stages(stages, Batch(table, reader)).table) for table in chosen)
