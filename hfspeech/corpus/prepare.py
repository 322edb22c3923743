"""`hfspeech prepare`: from manifests to a corpus folder. docs/architecture.md follows it step by step."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Unpack

from hfspeech import collector
from hfspeech.audio.shelf import decoded_cache
from hfspeech.audit.kinds import check_droppable
from hfspeech.audit.verdict import warn_of_heavy_loss
from hfspeech.corpus import card
from hfspeech.corpus.existing import Corpus, open_corpus, remembered
from hfspeech.corpus.folder import Workspace
from hfspeech.corpus.replacing import check_losses
from hfspeech.corpus.rerun import already_built
from hfspeech.corpus.summary import Summary
from hfspeech.errors import HfspeechError, RunError, warn
from hfspeech.files import PathLike
from hfspeech.options import Options
from hfspeech.plan.planner import Plan, make_plan
from hfspeech.pool import RESUME, Pool
from hfspeech.progress import tell
from hfspeech.recipe.resolver import Recipe, Request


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
    request = Request.of(manifests, config, options)
    if request.appends and (overwrite or discard_appended):
        raise HfspeechError("--append keeps the corpus, and --overwrite replaces it. Leave one out.")
    try:
        with Workspace(out) as workspace, Pool(workers, scheduler, executor) as pool:
            if request.appends:
                summary = _append(request, workspace, pool)
            else:
                summary = _prepare(request, workspace, pool, overwrite or discard_appended, discard_appended)
    except OSError as error:
        if isinstance(error, HfspeechError):
            raise
        raise RunError(f"The run stopped: {error}. If the disk is full, free some space. {RESUME}") from error
    finally:
        decoded_cache.clear()
    warn_of_heavy_loss(summary)
    return summary


def _prepare(request: Request, workspace: Workspace, pool: Pool, overwrite: bool, discard_appended: bool) -> Summary:
    request.require_withheld(request.config)
    if overwrite and (workspace.out / "recipe.yaml").exists():
        request.require_withheld(workspace.out / "recipe.yaml")
    recipe = _checked(request.resolve())
    for line in recipe.model.lines:
        tell(line)
    plan = make_plan(recipe.rows, workspace.plan, pool, remembered(workspace.out, request))
    recipe = request.resolve(plan.holdings)
    for warning in recipe.warnings:
        warn(warning)
    previous = workspace.previous()
    if previous and overwrite:
        check_losses(previous, recipe, plan, workspace.out, discard_appended)
    elif previous and (finished := already_built(previous, recipe, plan, workspace, pool)):
        return finished
    elif previous and previous.get("appended"):  # rows can be read that could not, and the appended ones must stay
        return _append(request, workspace, pool, plan.stamps)
    return _build(recipe, plan, workspace, pool, None)


def _append(request: Request, workspace: Workspace, pool: Pool, stamps: str | None = None) -> Summary:
    """`stamps` are given if this is the command that built the corpus, whose audio files now have those."""
    corpus = open_corpus(workspace.out)
    if stamps:
        corpus = replace(corpus, summary=corpus.summary | {"stamps": stamps})
    request = request.appending_to(corpus.folder)
    rows = replace(corpus.fitted(_checked(request.resolve())).rows, restores=bool(stamps))
    plan = make_plan(rows, workspace.plan, pool, corpus.existing)
    holdings = plan.holdings if plan.new_shards else corpus.holdings
    return _build(corpus.fitted(request.resolve(holdings)), plan, workspace, pool, corpus)


def _checked(recipe: Recipe) -> Recipe:
    """What is wrong with the options shows here, before any reading."""
    card.check_metadata(recipe.saved)
    check_droppable(recipe.drop)
    return recipe


def _build(recipe: Recipe, plan: Plan, workspace: Workspace, pool: Pool, base: Corpus | None) -> Summary:
    with collector.loading():
        from hfspeech.corpus.build import build  # its libraries take a second to import, which a finished run is spared

    return build(recipe, plan, workspace, pool, base)
