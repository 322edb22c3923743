"""`hfspeech prepare`: from manifests to a corpus folder."""

import contextlib
from collections import defaultdict
from concurrent.futures import Executor
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import xxhash

from hfspeech.audit import findings
from hfspeech.corpus import card, contents, guards
from hfspeech.corpus.folder import Summary, Workspace, finished_summary
from hfspeech.corpus.writer import shard_name, write_shard
from hfspeech.errors import HfspeechError, RowError, RunError, warn
from hfspeech.features.cmvn import Cmvn
from hfspeech.features.cmvn_files import load_cmvn
from hfspeech.files import PathLike, read_bytes, read_json, write_json
from hfspeech.scan import Scan, featurizers, load_kernels, make_job, run_scan
from hfspeech.scan.plan import Plan, make_plan
from hfspeech.scan.pool import CRASHED, RESUME, Pool, progress_bar
from hfspeech.scan.shard import load_sums, sum_remaining
from hfspeech.settings import Settings, dump_recipe, load_settings
from hfspeech.steps.statistics import EVERYONE, Normalization, accumulate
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
    **options: Any,
) -> Summary:
    """Write a training-ready corpus to `out`, and return its summary.

    `manifests` is a path or a dataset, a list of `"[SPLIT=]MANIFEST"`, or a mapping from split to either. `options`
    are the command's flags as keywords, such as `unit="spm"`; they overrule the recipe `config`. Shards run on
    `workers` local processes (all cores), on the Dask cluster at `scheduler`, or on any `executor`.
    """
    settings, tokenizer = featurizers.given_tokenizer(load_settings(config, options))
    guards.check_drop(settings.drop, settings.ctc_subsampling)
    card.check_metadata(settings)
    given = load_cmvn(settings.cmvn_file) if settings.cmvn_file else None
    if settings.cmvn is None and getattr(tokenizer, "cmvn", None) is not None:
        warn(
            "New statistics are computed. For the tokenizer's model to use this corpus, pass --cmvn with its cmvn.json."
        )
    try:
        with Workspace(out) as workspace, Pool(workers, scheduler, executor) as pool:
            load_kernels(settings, compute=True)
            plan = make_plan(manifests, settings, workspace.plan, pool)
            settings = featurizers.settle(settings, plan, tokenizer)
            fingerprint = _fingerprint(settings, plan)
            if not overwrite and (finished := _already_built(workspace, fingerprint)):
                return finished
            return _build(workspace, pool, plan, settings, tokenizer, given, fingerprint)
    except OSError as error:
        if isinstance(error, HfspeechError):
            raise
        raise RunError(f"The run stopped: {error}. If the disk is full, free some space. {RESUME}") from error


def _fingerprint(settings: Settings, plan: Plan) -> str:
    digest = xxhash.xxh3_128(f"{__version__}\n{dump_recipe(settings)}\n{plan.digest}".encode())
    for path in featurizers.input_files(settings):
        digest.update(xxhash.xxh3_128_digest(read_bytes(path)))
    return digest.hexdigest()


def _already_built(workspace: Workspace, fingerprint: str) -> Summary | None:
    previous = workspace.previous()
    if previous is None:
        return None
    if previous["fingerprint"] != fingerprint:
        raise HfspeechError(
            f"{workspace.out} holds a corpus from other inputs or settings. Pass --overwrite, or choose another --out."
        )
    with contextlib.suppress(HfspeechError):  # a file was lost, so build it again
        summary = finished_summary(workspace.out)
        workspace.discard_runs()
        return summary
    return None


def _build(
    workspace: Workspace,
    pool: Pool,
    plan: Plan,
    settings: Settings,
    tokenizer: Any,
    given: Cmvn | None,
    fingerprint: str,
) -> Summary:
    if given is not None:
        given._check_width(featurizers.make_extractor(settings, plan.stored_width).feature_size)
    if tokenizer is None:
        tokenizer = featurizers.learn_tokenizer(settings, plan)
    else:
        guards.check_vocabulary_early(plan, tokenizer)
    # Labels from an earlier run are reused only if its vocabulary came out the same.
    learned = [sorted(tokenizer.get_vocab().items()), getattr(tokenizer, "_model_bytes", b"")]
    run = workspace.run_folder(xxhash.xxh3_128_hexdigest(fingerprint.encode() + msgspec.json.encode(learned)))
    if not (run / "staged").exists():
        job = make_job(settings, plan, tokenizer, run, compute=True)
        try:
            guards.check_disk(job, plan, workspace.out)
        except HfspeechError:
            if not any(run.glob("*.tally")):
                workspace.discard_runs()
            raise
        scan = _drop(run_scan(job, plan, pool), settings.drop)
        try:
            guards.check_scan(scan)
        except RunError:
            workspace.discard_runs()
            raise
        sums = _merge_sums(scan, pool)
        cmvn = _global_statistics(scan, sums, settings, given)
        shards = _write_shards(scan, pool, settings, {split: cmvn or sums[split] for split in scan.splits})
        write_json(run / "staged", contents.stage(run / "corpus", scan, settings, cmvn, sums, shards, fingerprint))
    summary = read_json(run / "staged")
    workspace.publish(run, summary)
    for split in (split for split, figures in summary["splits"].items() if not figures["written"]):
        warn(f"No row of the split {split!r} is usable, so it is left out. rejects.jsonl says why.")
    return summary


def _drop(scan: Scan, kinds: list[str]) -> Scan:
    if not kinds:
        return scan
    faults: dict[int, RowError] = {}
    filtered = np.array([shard.filtered for shard in scan.plan.shards])[scan.shard_of]
    for group in (group for group in findings.find(scan) if group.kind in kinds):
        for position in group.positions[filtered[group.positions]].tolist():
            faults.setdefault(position, RowError(group.kind, group.detail(position)))
        if spared := np.count_nonzero(~filtered[group.positions]):
            warn(
                f"--drop takes only training rows, so {spared} with {group.kind} stay in other splits. See the report."
            )
    return scan.without(faults)


def _merge_sums(scan: Scan, pool: Pool) -> dict[str, dict[str, Cmvn]]:
    """By split, then by speaker. Shard order makes the result the same for any number of workers."""
    job = scan.job
    if any(
        result is CRASHED
        for _, result in pool.results(sum_remaining, [(job, shard, set(rows)) for shard, rows in scan.dropped.items()])
    ):
        raise RunError(f"A worker died. {RESUME}")
    sums: dict[str, dict[str, Cmvn]] = defaultdict(dict)
    for shard in scan.plan.shards:
        accumulate(sums[shard.split], load_sums(job.file(shard, "remaining" if shard in scan.dropped else "sums")))
    return sums


def _global_statistics(
    scan: Scan, sums: dict[str, dict[str, Cmvn]], settings: Settings, given: Cmvn | None
) -> Cmvn | None:
    if settings.cmvn != "global" and given is None:
        return None
    total: dict[str, Cmvn] = {}
    for split in scan.training_splits:
        accumulate(total, sums[split].items())
    if given is not None:
        guards.warn_if_foreign(given, total[EVERYONE])
    return given or total[EVERYONE]


def _write_shards(scan: Scan, pool: Pool, settings: Settings, by_split: dict[str, Any]) -> dict[str, str]:
    """Each file's name and hash."""
    bounds = np.searchsorted(scan.shard_of, np.arange(len(scan.plan.shards) + 1)).tolist()
    tasks, sizes = [], []
    for shard, (start, stop) in zip(scan.plan.shards, pairwise(bounds), strict=True):
        cmvn: Normalization | None = {"none": None, "utterance": "utterance"}.get(
            str(settings.cmvn), by_split[shard.split]
        )
        if isinstance(cmvn, dict):  # only this shard's speakers need travel
            cmvn = {speaker: cmvn[speaker] for speaker in set(scan.table["speaker"][start:stop].to_pylist())}
        if stop > start:  # load_dataset refuses a file without rows
            tasks.append((scan.job, shard, cmvn, set(scan.dropped.get(shard, ())), settings.dtype))
            sizes.append(stop - start)
    hashes = {}
    with progress_bar("Writing", sum(sizes)) as advance:
        for index, result in pool.results(write_shard, tasks, at_once=_written_at_once(scan)):
            if result is CRASHED:
                raise RunError(f"A worker died. Is memory short? {RESUME}")
            hashes[index] = result
            advance(sizes[index])
    return {shard_name(task[1]): hashes[index] for index, task in enumerate(tasks)}


def _written_at_once(scan: Scan) -> int:
    """A shard being written is on disk twice, so even the largest must together be at most a quarter of the corpus."""
    largest_first = np.sort(np.bincount(scan.shard_of, scan.table["length"].to_numpy()))[::-1]
    return max(1, int(np.count_nonzero(largest_first.cumsum() <= largest_first.sum() / 4)))
