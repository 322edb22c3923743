"""`hfspeech prepare`: from manifests to a corpus folder. A fresh corpus is an append to an empty one."""

import functools
from concurrent.futures import Executor
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from hfspeech import gc_pause
from hfspeech.audio.opening import decoded_cache
from hfspeech.checking.kinds import check_droppable
from hfspeech.checking.verdict import warn_unless_ready
from hfspeech.errors import HfspeechError, RunError, recorded_warnings, recording_warnings, warn
from hfspeech.features import codec
from hfspeech.files import PathLike
from hfspeech.options import Options
from hfspeech.plan.planner import Plan, make_plan
from hfspeech.pool import RESUME, Pool
from hfspeech.preparing import listed
from hfspeech.preparing.rerun import (
    already_built,
    check_losses,
    require_corrections,
    require_split,
    run_key,
    warn_of_lost_corrections,
    with_new_card,
)
from hfspeech.preparing.workspace import Workspace, is_staged, mark_staged
from hfspeech.progress import tell
from hfspeech.recipe.request import Request
from hfspeech.recipe.resolver import Recipe, Resolver
from hfspeech.splits import Role
from hfspeech.stored import card
from hfspeech.stored.corpus import RECIPE, StoredCorpus, Summary

_TAKEN = "The corpus has taken these rows already, so it stays as it is."


def prepare(
    manifests: Any = None,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    overwrite: bool = False,
    discard_appended: bool = False,
    **options: Unpack[Options],
) -> Summary:
    """Write a training-ready corpus to the folder `out`, and return its summary.

    `manifests` is a path or a dataset, a list of `"[SPLIT=]MANIFEST"`, or a mapping from split to either; without it,
    the recipe's `inputs` are read. `options` are the command's flags as keywords, and overrule the recipe `config`.
    Shards run on `workers` local processes (all cores), on the Dask cluster at `scheduler`, or on any `executor`.
    `overwrite` replaces a corpus from other inputs or options; with `discard_appended`, even at the cost of rows that
    were appended to it.

    >>> prepare("sample", "corpus", unit="spm", max_duration=20)["splits"]["train"]["written"]
    20
    """
    if out is None:
        raise HfspeechError("Name the folder to write, with out=.")
    request, overwrite = Request.of(manifests, config, options), overwrite or discard_appended
    if request.chosen.get("append") and overwrite:
        raise HfspeechError("--append keeps the corpus, and --overwrite replaces it. Leave one out.")
    try:
        with recording_warnings(), Workspace(out) as workspace, Pool(workers, scheduler, executor) as pool:
            if request.chosen.get("append"):
                summary = _append(request, workspace, pool)
            else:
                request = replace(request, previous=StoredCorpus.find(workspace.out))
                summary = _build_unless_built(request, workspace, pool, overwrite, discard_appended)
    except OSError as error:
        if isinstance(error, HfspeechError):
            raise
        raise RunError(f"The run stopped: {error}. If the disk is full, free some space. {RESUME}") from error
    finally:
        decoded_cache.clear()
    warn_unless_ready(summary)
    return summary


def _append(request: Request, workspace: Workspace, pool: Pool) -> Summary:
    corpus = StoredCorpus.open(workspace.out)
    resolver, lists = _resolver(request.appending_to(corpus)), map(Path, request.exclusion_lists)
    options = {name: value for name, value in request.chosen.items() if name != "license"}
    keys = listed.keys_of(resolver, options, list(filter(Path.is_file, lists)), workspace.plan)
    if listed.key_as_it_stands(corpus, keys) in corpus.summary.get("listed_appends", ()):
        warn(_TAKEN)
        return with_new_card(corpus, corpus.settings | {"license": resolver.asked["license"]}, workspace)
    recipe, plan = _plan(resolver, workspace, pool)
    if not (keys and listed.holds_the_audio(plan)):
        return _build(recipe, plan, workspace, pool)
    plan.listed = listed.appends_with(corpus, listed.append_key(keys, recipe.file, plan.exclusions.text))
    _build(recipe, plan, workspace, pool)  # which writes nothing if the corpus has the rows
    corpus = StoredCorpus.open(workspace.out)
    return listed.remember(corpus, listed.appends_with(corpus, listed.key_as_it_stands(corpus, keys)), workspace)


def _build_unless_built(
    request: Request, workspace: Workspace, pool: Pool, overwrite: bool, discard_appended: bool
) -> Summary:
    previous = request.previous
    request.require_withheld(request.recipe, request.config)
    if overwrite:
        request.require_withheld(previous.recipe, previous.folder / RECIPE)
        require_corrections(request)
    resolver = _resolver(request)
    keys = listed.build_keys(resolver, workspace.plan)
    if previous and not overwrite and (finished := listed.built_already(previous, keys, resolver, workspace)):
        return finished
    recipe, plan = _plan(resolver, workspace, pool)
    entries: dict[str, object] = {"listed": keys} if keys and listed.holds_the_audio(plan) else {}
    if overwrite or not previous:
        warn_of_lost_corrections(request, plan)
    if previous and overwrite:
        require_split(request, plan)
        check_losses(previous, recipe, plan, discard_appended)
    elif previous and (finished := already_built(previous, recipe, plan, workspace, pool)):
        if entries and "listed" in finished:
            return listed.remember(StoredCorpus.open(workspace.out), entries, workspace)
        return finished
    elif previous.summary.get("appended"):  # rows can be read that could not, and the appended ones must stay
        restamped = StoredCorpus(previous.folder, previous.as_written | {"stamps": plan.stamps})
        recipe, plan = _plan(_resolver(request.appending_to(restamped, restores=True)), workspace, pool)
    plan.listed = entries
    return _build(recipe, plan, workspace, pool)


def _resolver(request: Request) -> Resolver:
    resolver = Resolver(request)
    card.check_metadata(resolver.asked["license"], resolver.asked["language"])
    check_droppable(resolver.asked["drop"])
    for line in resolver.lines:
        tell(line)
    return resolver


def _plan(resolver: Resolver, workspace: Workspace, pool: Pool) -> tuple[Recipe, Plan]:
    """Read the manifests into shards of rows, and settle the recipe. No audio is decoded."""
    plan = make_plan(resolver.rows, workspace.plan, pool, workspace.downloads)
    return resolver.resolve(plan), plan


def _build(recipe: Recipe, plan: Plan, workspace: Workspace, pool: Pool) -> Summary:
    """Learn, scan, take statistics, write and publish. A run that was stopped goes on from its last finished shard."""
    with gc_pause.loading():  # their libraries take a second to import, which a finished run is spared
        from hfspeech.checking import findings
        from hfspeech.preparing import contents, guards, writer
        from hfspeech.preparing.writer import take_statistics
        from hfspeech.scan.job import load_kernels, make_job
        from hfspeech.scan.leaks import without_leaks
        from hfspeech.scan.scanning import run_scan
        from hfspeech.text.encoding import identity

    workspace.check_inputs(plan.manifests)
    workspace.check_room(name for shard in plan.shards for name in (shard.name, shard.index_name))
    guards.check_given(recipe, plan)
    job = make_job(recipe, plan, workspace.plan, stores=True)
    guards.check_columns(job, plan)
    run = workspace.run_folder(run_key(recipe, plan, identity(job.tokenizer)))
    job = writer.writing_at_once(replace(job, folder=run), recipe)
    if not is_staged(run):
        guards.prove_labels(recipe, job, plan)
        guards.check_disk(job, plan, workspace)
        compares = Role.HELD_OUT in plan.roles.values()
        load_kernels(recipe.front_end, stores=True, compares=compares, judges_sound=recipe.keeps_plain_text)
        if recipe.settings["codec"] and (gpus := codec.gpu_count()):
            pool.by_default_at_most(codec.COPIES_ON_A_GPU * gpus)
        scan = findings.drop(without_leaks(run_scan(job, plan, pool), pool), recipe.drop)
        if plan.corpus and contents.changes_nothing(scan, recipe):
            warn(_TAKEN)
            workspace.discard_runs()
            return plan.corpus.summary
        with workspace.discarding_on_error():
            guards.check_scan(scan)
        guards.warn_of_outcome(scan, recipe)
        statistics, warned = take_statistics(scan, recipe.cmvn, pool), recorded_warnings()
        report = functools.cache(lambda: contents.write_report(run / "corpus", recipe, scan, statistics, warned))
        shards = writer.write_shards(scan, statistics, recipe.dtype, pool, meanwhile=report)
        mark_staged(run, contents.write_contents(recipe, scan, statistics, report(), shards))
    return workspace.publish(run)
