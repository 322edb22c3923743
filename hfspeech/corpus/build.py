"""From a plan to a published corpus: learn, scan, take statistics, write."""

import functools
from dataclasses import replace

import xxhash

from hfspeech.audit import findings
from hfspeech.corpus import guards
from hfspeech.corpus.contents import write_contents, write_report
from hfspeech.corpus.folder import Summary, Workspace, is_staged, mark_staged
from hfspeech.corpus.rerun import fingerprint
from hfspeech.corpus.statistics import take_statistics
from hfspeech.corpus.writer import shard_name, write_shards, writing_at_once
from hfspeech.errors import warn
from hfspeech.plan.planner import Plan
from hfspeech.pool import Pool
from hfspeech.recipe.resolver import Recipe
from hfspeech.scan.job import Job, load_kernels, make_job
from hfspeech.scan.result import Scan, run_scan
from hfspeech.text.encoding import identity


def build(recipe: Recipe, plan: Plan, workspace: Workspace, pool: Pool) -> Summary:
    workspace.check_inputs(plan.manifests)
    workspace.check_room(map(shard_name, plan.shards))
    guards.check_given(recipe, plan)
    job = make_job(recipe, plan, workspace.plan, stores=True)
    # Labels from an interrupted run are reused only if its vocabulary came out the same.
    run = workspace.run_folder(xxhash.xxh3_128_hexdigest(fingerprint(recipe, plan).encode() + identity(job.tokenizer)))
    job = writing_at_once(replace(job, folder=run), recipe)
    if not is_staged(run):
        scan = scan_and_drop(job, recipe, plan, workspace, pool)
        with workspace.discarding_on_error():
            guards.check_scan(scan)
        statistics = take_statistics(scan, recipe.cmvn, pool)
        report = functools.cache(lambda: write_report(run / "corpus", recipe, scan, statistics))
        shards = write_shards(scan, statistics, recipe.dtype, pool, meanwhile=report)
        mark_staged(run, write_contents(run / "corpus", recipe, scan, statistics, report(), shards))
    summary = workspace.publish(run)
    for split in (split for split, figures in summary["splits"].items() if not figures["written"]):
        warn(f"No row of the split {split!r} is usable, so it is left out. rejects.jsonl says why.")
    return summary


def scan_and_drop(job: Job, recipe: Recipe, plan: Plan, workspace: Workspace, pool: Pool) -> Scan:
    guards.check_disk(job, plan, workspace)
    load_kernels(recipe.front_end, stores=True)
    pool.restart()  # new workers fork with those loaded
    return findings.drop(run_scan(job, plan, pool), recipe.drop)
