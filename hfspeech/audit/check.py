"""`hfspeech check`: the scan of `prepare`, without features and without a corpus."""

import tempfile
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from hfspeech.audio.shelf import decoded_cache
from hfspeech.audit import findings, inputs, phrases
from hfspeech.audit import listen as listening
from hfspeech.audit import report as reporting
from hfspeech.audit.groups import Group
from hfspeech.audit.kinds import NOTES
from hfspeech.audit.review import Review, review
from hfspeech.audit.stored import scan_stored, scope_of, stored_corpus, stored_situation
from hfspeech.errors import warn
from hfspeech.files import PathLike, write_text
from hfspeech.options import OPTIONS, Options, flag
from hfspeech.plan.planner import make_plan
from hfspeech.pool import Pool
from hfspeech.recipe.request import Request
from hfspeech.recipe.resolver import Resolver
from hfspeech.scan.job import load_kernels, make_job
from hfspeech.scan.leaks import find_twins, same_audio_as, without_leaks
from hfspeech.scan.result import Scan, run_scan
from hfspeech.stored.corpus import NO_CORPUS, StoredCorpus


def check(
    manifests: Any = None,
    *,
    report: PathLike | None = None,
    listen: str | None = None,
    config: PathLike | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Decode every row, and return the corpus's `name`, `verdict`, `splits`, `remarks` and `findings`.

    `manifests` and `options` are those of `prepare`; a finished corpus is checked as it is stored. Each finding has
    `kind`, `severity`, `split`, `id`, `source` and `detail`, and a remark is what holds for nearly every row. `report`
    is an HTML file to write, and `listen` a recogniser that checks the transcripts.

    >>> check("sample")["verdict"]["ready"]
    True
    """
    request = Request.of(manifests, config, options)
    resolver = Resolver(request)
    if report is not None:
        reporting.check_destination(Path(report))
    recogniser = listening.load_recogniser(listen) if listen else None
    load_kernels(resolver.front_end, stores=False)
    with tempfile.TemporaryDirectory(prefix="hfspeech-") as scratch, Pool(workers, executor=executor) as pool:
        scope: str | None
        more = []
        if stored := _as_stored(request, resolver):
            scan = scan_stored(stored, resolver.filters, Path(scratch), pool)
            situation, scope = stored_situation(stored), scope_of(stored)
            more.append(_stored_leaks(scan, pool))
        else:
            scan, scope = _scan(resolver, Path(scratch), pool), phrases.sample(resolver.rows.limit)
            situation = inputs.situation_of(request, resolver.rows.inputs, listen)
        more += [listening.mismatches(scan, recogniser)] if recogniser else []
        reviewed, name = review(scan, situation, more), inputs.corpus_name(resolver.rows.inputs)
        if report is not None:
            write_text(Path(report), reporting.render(reviewed, name, None, with_audio=True, scope=scope))
        decoded_cache.clear()
        return {
            "name": name,
            "scope": scope,
            "verdict": reviewed.verdict,
            "splits": reviewed.splits,
            "remarks": reviewed.remarks,
            "findings": _every_finding(reviewed),
        }


def _scan(resolver: Resolver, scratch: Path, pool: Pool) -> Scan:
    plan = make_plan(resolver.rows, scratch, pool)
    recipe = resolver.resolve(plan)
    return without_leaks(run_scan(make_job(recipe, plan, scratch, stores=False), plan, pool), pool)


def _stored_leaks(scan: Scan, pool: Pool) -> Group:
    twins = find_twins(scan, scan.training, scan.held_out, pool)
    return Group("audio_leak", np.array([*twins], int), lambda position: same_audio_as(scan, twins[position]))


def _as_stored(request: Request, resolver: Resolver) -> StoredCorpus:
    """The finished corpus that is to be checked as it is. With other options, its audio is the input for a new one."""
    stored = stored_corpus(resolver.rows.inputs)
    given = [name for name, value in request.chosen.items() if value != OPTIONS[name].default]
    others = [flag(name) for name in given if not name.endswith(("_len", "_ratio", "ctc_subsampling"))]
    if stored and others:
        if stored.has_column("audio"):
            return NO_CORPUS
        warn(f"A corpus without audio is checked as it is stored. These cannot change it: {', '.join(others)}.")
    return stored


def _every_finding(reviewed: Review) -> list[findings.Finding]:
    scan = reviewed.scan
    found = [
        findings.finding(reject["reason"], shard.split, reject)
        for shard, reject in scan.rejects()
        if reject["reason"] not in NOTES
    ]
    for group in reviewed.groups:
        found += [findings.describe(scan, group, position) for position in group.positions.tolist()]
    return found
