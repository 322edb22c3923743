"""From a plan to a published corpus: learn, scan, take statistics, write. An append is the same build."""

import functools
from dataclasses import replace

import xxhash

from hfspeech.audit import findings
from hfspeech.audit.kinds import LEAKS
from hfspeech.audit.review import Review
from hfspeech.corpus import contents, guards
from hfspeech.corpus.existing import Corpus
from hfspeech.corpus.folder import Workspace, is_staged, mark_staged
from hfspeech.corpus.rerun import fingerprint
from hfspeech.corpus.statistics import take_statistics
from hfspeech.corpus.summary import Summary
from hfspeech.corpus.writer import write_shards, writing_at_once
from hfspeech.errors import HfspeechError, warn
from hfspeech.files import read_json
from hfspeech.languages import language_code
from hfspeech.models.whisper import is_whisper
from hfspeech.plan.planner import Plan
from hfspeech.pool import Pool
from hfspeech.recipe.resolver import Recipe
from hfspeech.scan.extending import extend_vocabulary
from hfspeech.scan.job import load_kernels, make_job
from hfspeech.scan.leaks import without_leaks
from hfspeech.scan.result import Scan, run_scan
from hfspeech.splits import Role
from hfspeech.text.encoding import identity


def build(recipe: Recipe, plan: Plan, workspace: Workspace, pool: Pool, base: Corpus | None = None) -> Summary:
    """`base` is the corpus that the plan adds to, unless that is empty."""
    workspace.check_inputs(plan.manifests)
    workspace.check_room(name for shard in plan.shards for name in (shard.name, shard.index_name))
    recipe = _admitted(recipe, plan, base) if base else recipe
    guards.check_given(recipe, plan)
    job = make_job(recipe, plan, workspace.plan, stores=True)
    if base and plan.new_shards and (columns := [column.name for column in job.columns]) != base.summary["columns"]:
        raise HfspeechError(f"The new rows would have the columns {columns}, which are not the corpus's.")
    # Labels from an interrupted run are reused only if its vocabulary came out the same.
    key = [fingerprint(recipe, plan), plan.stamps, plan.outcome, plan.exclusions.text, str(recipe.saved)]
    key.append(base.summary["build"] if base else "")
    run = workspace.run_folder(xxhash.xxh3_128_hexdigest("\n".join(key).encode() + identity(job.tokenizer)))
    job = writing_at_once(replace(job, folder=run), recipe)
    if not is_staged(run):
        guards.check_disk(job, plan, workspace)
        load_kernels(recipe.front_end, stores=True, compares=Role.HELD_OUT in plan.roles.values())
        pool.restart()  # new workers fork with those loaded
        scan = findings.drop(without_leaks(run_scan(job, plan, pool), pool), recipe.drop)
        if base and _changes_nothing(scan, recipe, base):
            warn("The corpus has taken these rows already, so it stays as it is.")
            workspace.discard_runs()
            return base.summary
        with workspace.discarding_on_error():
            guards.check_scan(scan)
        statistics = take_statistics(scan, recipe.cmvn, pool)
        report = functools.cache(lambda: contents.write_report(run / "corpus", recipe, scan, statistics, base))
        shards = write_shards(scan, statistics, recipe.dtype, pool, meanwhile=report)
        if base:
            _warn_of_new_leaks(report())
            if recipe.saved["unit"] == "word" and _loses_stored_rows(scan, base):
                warn("The vocabulary keeps the words of the rows taken out. To be rid of them, build with --overwrite.")
        mark_staged(run, contents.write_contents(workspace.out, recipe, scan, statistics, report(), shards, base))
    summary = workspace.publish(run)
    for split in (split for split, figures in summary["splits"].items() if not figures["written"]):
        warn(f"No row of the split {split!r} is usable, so it is left out. rejects.jsonl says why.")
    return summary


def _admitted(recipe: Recipe, plan: Plan, base: Corpus) -> Recipe:
    """Refuse new rows of another kind, and let the tokenizer take in what they bring."""
    if recipe.front_end.width != base.width and plan.new_shards:
        raise HfspeechError(
            f"The new features have {recipe.front_end.width} columns, and the corpus's {base.width}. Compute them "
            "with the corpus's settings."
        )
    if "language" not in base.existing.own_columns:
        known = {None, *map(language_code, base.saved["language"])}
        if others := ", ".join(sorted(map(str, plan.languages() - known))):
            warn(f"The corpus has no `language` column, so it will not record that new rows are in {others}.")
    if is_whisper(recipe.tokenizer):  # a saved one names the language of the old rows, which says nothing of the new
        saved = language_code(read_json(base.folder / "tokenizer_config.json").get("language"))
        if saved and plan.languages() - {saved, None}:
            warn(f"The corpus's tokenizer names {saved!r}, which is now one of several. Give its processor language=.")
        recipe.tokenizer.language = None  # type: ignore[union-attr]
    if recipe.extends_vocabulary:
        return replace(recipe, tokenizer=extend_vocabulary(recipe.tokenizer, plan))
    return recipe


def _warn_of_new_leaks(reviewed: Review) -> None:
    """The verdict counts those of the whole corpus, among which these would not show."""
    scan = reviewed.scan
    for group in (group for group in reviewed.groups if group.kind in LEAKS):
        if len(new := group.positions[scan.is_new[group.positions]]):
            what, example = "speaker" if group.kind == "speaker_leak" else "sentence", scan.table["id"][new[0]]
            warn(f"{len(new):,} new training rows, such as {example}, share a {what} with a held-out split.")


def _loses_stored_rows(scan: Scan, base: Corpus) -> bool:
    return int((~scan.is_new).sum()) < sum(shard.rows for shard in base.existing.shards)


def _changes_nothing(scan: Scan, recipe: Recipe, base: Corpus) -> bool:
    plan = scan.plan
    if scan.is_new.any() or _loses_stored_rows(scan, base):
        return False
    before = sorted(
        (str(each["id"]), each["reason"]) for each in map(base.existing.rejects.__getitem__, plan.superseded)
    )
    rejects_are_the_same = before == sorted((str(each["id"]), each["reason"]) for _, each in scan.rejects())
    return rejects_are_the_same and contents.has_same_rules(base, recipe, plan)
