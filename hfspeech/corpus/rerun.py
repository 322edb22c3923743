"""A command that finds a corpus in its folder: is there anything to do?"""

import hashlib
import json
from collections import defaultdict
from dataclasses import replace

import numpy as np
import xxhash

from hfspeech import tables
from hfspeech.audio.decode import AudioReader
from hfspeech.columns import ROW
from hfspeech.corpus import card
from hfspeech.corpus.folder import Workspace, mark_staged
from hfspeech.corpus.replacing import has_stored_audio
from hfspeech.errors import HfspeechError, warn
from hfspeech.features.front_end import FrontEnd
from hfspeech.files import read_bytes, write_text
from hfspeech.plan.planner import Plan
from hfspeech.plan.spool import is_kept
from hfspeech.pool import CRASHED, Pool
from hfspeech.recipe.resolver import Recipe
from hfspeech.stages.batch import Batch, run_stages
from hfspeech.stages.order import stages_for
from hfspeech.stored.corpus import RECIPE, Shard, StoredCorpus, Summary
from hfspeech.version import __version__

# Their cause may pass with no change to the file: a folder that was away, an extra not yet installed, short memory.
_MAY_PASS = {"missing_audio", "unreadable_audio", "truncated_audio", "decoder_crash"}
_FOR_THE_CARD = ("license", "language")  # a single language counts as that of the rows


def fingerprint(recipe: Recipe, plan: Plan) -> str:
    """A hash of all that the rows depend on, apart from the audio files."""
    settings = {name: value for name, value in recipe.settings.items() if name not in (*_FOR_THE_CARD, "exclude")}
    digest = xxhash.xxh3_128(json.dumps([settings, recipe.rows.language, recipe.rows.limit, plan.digest]).encode())
    for path in recipe.files:
        if path.suffix == ".safetensors":  # a codec's weights are past the limit for a file that is read whole
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        else:
            digest.update(xxhash.xxh3_128_digest(read_bytes(path)))
    return digest.hexdigest()


def run_key(recipe: Recipe, plan: Plan, vocabulary: bytes) -> str:
    """The work of a run that was stopped is reused only by one with the same key."""
    parts: list[object] = [
        __version__,
        fingerprint(recipe, plan),
        plan.stamps,
        plan.outcome,
        plan.exclusions.text,
        recipe.drop,
    ]
    parts += [recipe.settings, recipe.file.text, plan.corpus.summary.get("build")]
    return xxhash.xxh3_128_hexdigest(json.dumps(parts).encode() + vocabulary)


def already_built(corpus: StoredCorpus, recipe: Recipe, plan: Plan, workspace: Workspace, pool: Pool) -> Summary | None:
    """The summary of the corpus in the folder, if it is this command's and complete. None if it has rows to regain."""
    out, previous = corpus.folder, corpus.summary
    remedy = "Pass --overwrite to replace it or --append to add to it, or choose another --out."
    if previous["fingerprint"] != fingerprint(recipe, plan):
        if previous["version"] != __version__:
            raise HfspeechError(f"{out} holds a corpus that hfspeech {previous['version']} built. {remedy}")
        raise HfspeechError(f"{out} holds a corpus from other inputs or settings. {remedy}")
    try:
        StoredCorpus.open(out)
    except HfspeechError:  # a file was lost
        if previous.get("appended"):
            raise HfspeechError(
                f"{out} lacks files, and building it again would lose the rows appended since. Pass --overwrite with "
                "all its inputs."
            ) from None
        return None
    if previous["stamps"] != plan.stamps:
        has_rejects = any(split["rejected"] for split in previous["splits"].values())
        if not (has_rejects and has_stored_audio(corpus, plan)):
            raise HfspeechError(f"{out} holds a corpus from other inputs or settings: some audio has changed. {remedy}")
        warn("Some audio files are not as they were, so the rows that were rejected are tried again.")
        return None
    if _has_rows_to_regain(corpus, recipe.front_end, plan, pool):
        return None
    workspace.discard_runs()
    return _with_new_card(corpus, recipe, workspace)


def _with_new_card(corpus: StoredCorpus, recipe: Recipe, workspace: Workspace) -> Summary:
    wanted = {name: recipe.settings[name] for name in _FOR_THE_CARD}
    if wanted.items() <= corpus.settings.items():
        return corpus.summary
    chosen = {name: value for name, value in (corpus.recipe.chosen | wanted).items() if value or name not in wanted}
    text = replace(corpus.recipe, chosen=chosen).text
    run = workspace.run_folder(xxhash.xxh3_128_hexdigest(f"{corpus.summary['build']}{text}".encode()))
    write_text(run / "corpus" / RECIPE, text)
    mark_staged(
        run, card.write_summary_and_card(run / "corpus", dict(corpus.summary), corpus.settings | wanted, corpus)
    )
    return workspace.publish(run)


def _has_rows_to_regain(corpus: StoredCorpus, front_end: FrontEnd, plan: Plan, pool: Pool) -> bool:
    """Decode again the rows that were lost to a cause that may pass, and only those."""
    if not any(_MAY_PASS.intersection(split["reasons"]) for split in corpus.splits.values()):
        return False
    lost: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
    for reject in corpus.rejects:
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
    stages = stages_for(front_end)
    with AudioReader() as reader:
        chosen = (table.filter(np.isin(table[ROW].to_numpy(), rows)) for table in tables.load_batches(shard.path))
        return any(len(run_stages(stages, Batch(table, reader)).table) for table in chosen)
