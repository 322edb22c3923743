"""`hfspeech check`: the scan of `prepare`, without features and without a corpus."""

import tempfile
from concurrent.futures import Executor
from pathlib import Path
from typing import Any, Unpack

from hfspeech.audit import findings
from hfspeech.audit import listen as listening
from hfspeech.audit import report as reporting
from hfspeech.audit.kinds import NOTES
from hfspeech.errors import HfspeechError, warn
from hfspeech.files import PathLike, write_text
from hfspeech.plan.planner import make_plan
from hfspeech.pool import Pool
from hfspeech.recipe.options import Options
from hfspeech.recipe.resolver import Request
from hfspeech.scan.job import load_kernels, make_job
from hfspeech.scan.result import run_scan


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
    """Decode every row and return `{"splits": {...}, "findings": [...]}`. `options` are those of `prepare`.

    Each finding has `kind`, `severity`, `split`, `id`, `source` and `detail`. `report` is an HTML file to write, and
    `listen` a recogniser that checks the transcripts.
    """
    request = Request(config, options)
    recipe = request.resolve()
    if report is not None and (Path(report).is_dir() or not Path(report).parent.is_dir()):
        raise HfspeechError(f"Cannot write the report to {report}. Name a file in a folder that exists.")
    recogniser = listening.load_recogniser(listen) if listen else None
    load_kernels(recipe.front_end, stores=False)
    with tempfile.TemporaryDirectory(prefix="hfspeech-") as scratch, Pool(workers, executor=executor) as pool:
        plan = make_plan(manifests, recipe.rows, Path(scratch), pool)
        recipe = request.resolve(plan.holdings)
        for warning in recipe.warnings:
            warn(warning)
        scan = run_scan(make_job(recipe, plan, Path(scratch), stores=False), plan, pool)
        groups = findings.find(scan) + ([listening.mismatches(scan, recogniser)] if recogniser else [])
        if report is not None:
            write_text(Path(report), reporting.render(scan, groups, None, with_audio=True))
        found = [
            findings.finding(reject["reason"], shard.split, reject)
            for shard, reject in scan.rejects()
            if reject["reason"] not in NOTES
        ]
        found += [findings.describe(scan, group, position) for group in groups for position in group.positions.tolist()]
        return {"splits": findings.summarize(scan), "findings": found}
