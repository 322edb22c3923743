"""`hfspeech prepare`: from manifests to a corpus folder. docs/architecture.md follows it step by step."""

import contextlib
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Unpack

import xxhash

from hfspeech.audit import findings
from hfspeech.corpus import card, guards
from hfspeech.corpus.contents import write_contents
from hfspeech.corpus.folder import Summary, Workspace, finished_summary
from hfspeech.corpus.statistics import take_statistics
from hfspeech.corpus.writer import write_shards
from hfspeech.errors import HfspeechError, RunError, warn
from hfspeech.files import PathLike, read_bytes, read_json, write_json
from hfspeech.plan.planner import Plan, make_plan
from hfspeech.pool import RESUME, Pool
from hfspeech.recipe.files import recipe_text
from hfspeech.recipe.options import Options
from hfspeech.recipe.resolver import Recipe, Request
from hfspeech.scan.job import load_kernels, make_job
from hfspeech.scan.result import run_scan
from hfspeech.text.encoding import identity
from hfspeech.version import __version__


def prepare(
    manifests: Any,
    out: PathLike,
    *,
    config: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    overwrite: bool = False,
    **options: Unpack[Options],
) -> Summary:
    """Write a training-ready corpus to `out`, and return its summary.

    `manifests` is a path or a dataset, a list of `"[SPLIT=]MANIFEST"`, or a mapping from split to either. `options`
    are the command's flags as keywords, such as `unit="spm"`; they overrule the recipe `config`. Shards run on
    `workers` local processes (all cores), on the Dask cluster at `scheduler`, or on any `executor`.
    """
    request = Request(config, options)
    recipe = request.resolve()  # what is wrong with the options shows here, before any reading
    guards.check_drop(recipe.drop)
    card.check_metadata(recipe.saved)
    try:
        with Workspace(out) as workspace, Pool(workers, scheduler, executor) as pool:
            load_kernels(recipe.front_end, stores=True)
            plan = make_plan(manifests, recipe.rows, workspace.plan, pool)
            recipe = request.resolve(plan.holdings)
            for warning in recipe.warnings:
                warn(warning)
            finished = None if overwrite else _already_built(recipe, plan, workspace)
            return finished or _build(recipe, plan, workspace, pool)
    except OSError as error:
        if isinstance(error, HfspeechError):
            raise
        raise RunError(f"The run stopped: {error}. If the disk is full, free some space. {RESUME}") from error


def _build(recipe: Recipe, plan: Plan, workspace: Workspace, pool: Pool) -> Summary:
    guards.check_given(recipe, plan)
    job = make_job(recipe, plan, workspace.plan, stores=True)
    fingerprint = _fingerprint(recipe, plan, __version__)
    # Labels from an interrupted run are reused only if its vocabulary came out the same.
    run = workspace.run_folder(xxhash.xxh3_128_hexdigest(fingerprint.encode() + identity(job.tokenizer)))
    job = replace(job, folder=run)
    if not (run / "staged").exists():
        guards.check_disk(job, plan, workspace)
        scan = findings.drop(run_scan(job, plan, pool), recipe.drop)
        with workspace.discarding_on_error():
            guards.check_scan(scan)
        statistics = take_statistics(scan, recipe.cmvn, pool)
        shards = write_shards(scan, statistics, recipe.dtype, pool)
        write_json(run / "staged", write_contents(run / "corpus", recipe, scan, statistics, shards, fingerprint))
    summary = read_json(run / "staged")
    workspace.publish(run, summary)
    for split in (split for split, figures in summary["splits"].items() if not figures["written"]):
        warn(f"No row of the split {split!r} is usable, so it is left out. rejects.jsonl says why.")
    return summary


def _fingerprint(recipe: Recipe, plan: Plan, version: str) -> str:
    """A hash of all that the corpus depends on."""
    digest = xxhash.xxh3_128(f"{version}\n{recipe_text(recipe.saved)}\n{plan.digest}".encode())
    for path in recipe.files:
        digest.update(xxhash.xxh3_128_digest(read_bytes(path)))
    return digest.hexdigest()


def _already_built(recipe: Recipe, plan: Plan, workspace: Workspace) -> Summary | None:
    previous = workspace.previous()
    if previous is None:
        return None
    if previous["fingerprint"] != _fingerprint(recipe, plan, previous["version"]):
        raise HfspeechError(
            f"{workspace.out} holds a corpus from other inputs or settings. Pass --overwrite, or choose another --out."
        )
    with contextlib.suppress(HfspeechError):  # a file was lost, so build it again
        summary = finished_summary(workspace.out)
        workspace.discard_runs()
        return summary
    return None
