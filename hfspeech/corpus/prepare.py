"""`hfspeech prepare`: from manifests to a corpus folder. docs/architecture.md follows it step by step."""

from concurrent.futures import Executor
from typing import Any, Unpack

from hfspeech import collector
from hfspeech.audio.shelf import SHELF
from hfspeech.audit.verdict import warn_of_heavy_loss
from hfspeech.corpus import card
from hfspeech.corpus.folder import Summary, Workspace
from hfspeech.corpus.rerun import already_built
from hfspeech.errors import HfspeechError, RunError, warn
from hfspeech.files import PathLike
from hfspeech.plan.planner import make_plan
from hfspeech.pool import RESUME, Pool
from hfspeech.progress import tell
from hfspeech.recipe.options import Options
from hfspeech.recipe.resolver import Request


def prepare(
    manifests: Any = None,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    executor: Executor | None = None,
    overwrite: bool = False,
    **options: Unpack[Options],
) -> Summary:
    """Write a training-ready corpus to the folder `out`, and return its summary.

    `manifests` is a path or a dataset, a list of `"[SPLIT=]MANIFEST"`, or a mapping from split to either; without it,
    the recipe's `inputs` are read. `options` are the command's flags as keywords, and overrule the recipe `config`.
    Shards run on `workers` local processes (all cores), on the Dask cluster at `scheduler`, or on any `executor`.
    `overwrite` replaces a corpus from other inputs or options.

    >>> prepare("sample", "corpus", unit="spm", max_duration=20)["splits"]["train"]["written"]
    20
    """
    if out is None:
        raise HfspeechError("Name the folder to write, with out=.")
    request = Request.of(manifests, config, options)
    if request.appends and overwrite:
        raise HfspeechError("--append keeps the corpus, and --overwrite replaces it. Leave one out.")
    try:
        with Workspace(out) as workspace, Pool(workers, scheduler, executor) as pool:
            if request.appends:
                with collector.loading():
                    from hfspeech.corpus.append import append

                summary = append(request, workspace, pool)
            else:
                summary = _prepare(request, workspace, pool, overwrite)
    except OSError as error:
        if isinstance(error, HfspeechError):
            raise
        raise RunError(f"The run stopped: {error}. If the disk is full, free some space. {RESUME}") from error
    finally:
        SHELF.clear()
    warn_of_heavy_loss(summary)
    return summary


def _prepare(request: Request, workspace: Workspace, pool: Pool, overwrite: bool) -> Summary:
    recipe = request.resolve()  # what is wrong with the options shows here, before any reading
    card.check_metadata(recipe.saved)
    for line in recipe.model.lines:
        tell(line)
    plan = make_plan(recipe.rows, workspace.plan, pool)
    recipe = request.resolve(plan.holdings)
    for warning in recipe.warnings:
        warn(warning)
    if not overwrite and (finished := already_built(recipe, plan, workspace, pool)):
        return finished

    with collector.loading():
        from hfspeech.corpus.build import build  # its libraries take a second to import, which a finished run is spared

    return build(recipe, plan, workspace, pool)
