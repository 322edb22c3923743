"""`hfspeech check`: the scan of `prepare`, without features and without a corpus."""

import tempfile
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Unpack

from hfspeech.audit import findings, inputs
from hfspeech.audit import listen as listening
from hfspeech.audit import report as reporting
from hfspeech.audit.kinds import NOTES
from hfspeech.audit.review import Review, review
from hfspeech.audit.stored import stored_corpus
from hfspeech.errors import warn
from hfspeech.files import PathLike, write_text
from hfspeech.plan.planner import make_plan
from hfspeech.pool import Pool
from hfspeech.recipe.options import SYNONYMS, Options, flag
from hfspeech.recipe.resolver import Request
from hfspeech.scan.job import load_kernels, make_job
from hfspeech.scan.result import Scan, run_scan


def check(
    manifests: Any,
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

    >>> hfspeech.check("sample")["verdict"]["ready"]
    True
    """
    request = Request(config, options)
    recipe = request.resolve()
    if report is not None:
        reporting.check_destination(Path(report))
    recogniser = listening.load_recogniser(listen) if listen else None
    load_kernels(recipe.front_end, stores=False)
    stored = stored_corpus(manifests)
    if stored and stored.has_audio and (config or _beyond_bounds(options)):
        stored = None  # its audio is to be the input of another corpus
    with tempfile.TemporaryDirectory(prefix="hfspeech-") as scratch, Pool(workers, executor=executor) as pool:
        if stored:
            if unused := _beyond_bounds(options):
                warn(f"A corpus without audio is checked as it is stored, so {', '.join(unused)} has no effect.")
            scan, situation, scope = stored.scan(recipe, Path(scratch), pool), stored.situation, stored.scope
        else:
            scan, scope = _scan(manifests, request, Path(scratch), pool), None
            situation = inputs.situation_of(manifests, config, listen, options, recipe.drop)
        heard = [listening.mismatches(scan, recogniser)] if recogniser else []
        reviewed, name = review(scan, situation, heard), inputs.corpus_name(manifests)
        if report is not None:
            write_text(Path(report), reporting.render(reviewed, name, None, with_audio=True, scope=scope))
        return {
            "name": name,
            "scope": scope,
            "verdict": reviewed.verdict,
            "splits": reviewed.splits,
            "remarks": reviewed.remarks,
            "findings": _every_finding(reviewed),
        }


def _scan(manifests: Any, request: Request, scratch: Path, pool: Pool) -> Scan:
    plan = make_plan(manifests, request.resolve().rows, scratch, pool)
    recipe = request.resolve(plan.holdings)
    for warning in recipe.warnings:
        warn(warning)
    return run_scan(make_job(recipe, plan, scratch, stores=False), plan, pool)


def _beyond_bounds(options: Options) -> list[str]:
    """The flags given, apart from those that only bound a row's lengths."""
    given = [SYNONYMS.get(name, name) for name, value in options.items() if value is not None]
    return [flag(name) for name in given if not name.endswith(("_len", "_ratio", "ctc_subsampling"))]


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
