"""`hfspeech check`: the scan of `prepare`, without features and without a corpus."""

import tempfile
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from hfspeech.audit import findings
from hfspeech.audit import listen as listening
from hfspeech.audit import report as reporting
from hfspeech.errors import HfspeechError
from hfspeech.files import PathLike, write_text
from hfspeech.scan import featurizers, load_kernels, make_job, run_scan
from hfspeech.scan.plan import make_plan
from hfspeech.scan.pool import Pool
from hfspeech.settings import load_settings


def check(
    manifests: Any,
    *,
    report: PathLike | None = None,
    listen: str | None = None,
    config: PathLike | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Decode every row and return `{"splits": {...}, "findings": [...]}`. `options` are those of `prepare`.

    Each finding has `kind`, `severity`, `split`, `id`, `source` and `detail`. `report` is an HTML file to write, and
    `listen` a recogniser that checks the transcripts.
    """
    settings, tokenizer = featurizers.given_tokenizer(load_settings(config, options))
    if report is not None and (Path(report).is_dir() or not Path(report).parent.is_dir()):
        raise HfspeechError(f"Cannot write the report to {report}. Name a file in a folder that exists.")
    recogniser = listening.load_recogniser(listen) if listen else None
    load_kernels(settings, compute=False)
    with tempfile.TemporaryDirectory(prefix="hfspeech-") as scratch, Pool(workers, executor=executor) as pool:
        plan = make_plan(manifests, settings, Path(scratch), pool)
        settings = featurizers.settle(settings, plan, tokenizer)
        tokenizer = featurizers.learn_tokenizer(settings, plan) if tokenizer is None else tokenizer
        scan = run_scan(make_job(settings, plan, tokenizer, Path(scratch), compute=False), plan, pool)
        groups = findings.find(scan) + ([listening.mismatches(scan, recogniser)] if recogniser else [])
        if report is not None:
            write_text(Path(report), reporting.render(scan, groups, None, with_audio=True))
        found = [findings.finding(reject["reason"], shard.split, reject) for shard, reject in scan.rejects()]
        found += [findings.describe(scan, group, position) for group in groups for position in group.positions.tolist()]
        return {"splits": findings.summarize(scan), "findings": found}
