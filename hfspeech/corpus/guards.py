"""The reasons for which a run stops rather than write a corpus that would train badly, or would not fit."""

import shutil
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from hfspeech.audit.kinds import DROPPABLE, REMEDIES
from hfspeech.errors import HfspeechError, RunError, warn
from hfspeech.features.cmvn import Cmvn
from hfspeech.scan import Scan
from hfspeech.scan.plan import Plan
from hfspeech.scan.shard import Job
from hfspeech.steps.labels import TokenCounts, label_table

MAX_UNKNOWN_RATE = 0.05
_HOPELESS_UNKNOWN_RATE, _EARLY_TOKENS = 0.5, 20_000
_PEAK_OVER_FINAL = 1.3
_FLAC_BYTES_A_SAMPLE = 1.3
_BREAKS = "A vocabulary cannot hold tabs or line breaks: --normalize whitespace turns them into spaces."


def check_drop(kinds: list[str], ctc_subsampling: object) -> None:
    for kind in kinds:
        if kind == "transcript_mismatch":
            raise HfspeechError(
                "To drop transcript_mismatch, save `check --listen MODEL --json` and give it to --exclude."
            )
        if kind not in REMEDIES:
            raise HfspeechError(f"--drop does not know {kind!r}. Choose from: {', '.join(sorted(REMEDIES))}.")
        if kind == "ctc_infeasible" and ctc_subsampling is None:
            raise HfspeechError("To drop ctc_infeasible rows, pass --ctc-subsampling.")


def check_disk(job: Job, plan: Plan, out: Path) -> None:
    extractor = job.featurizer.extractor
    frames = 0 if extractor.feature_type == "none" else extractor.sampling_rate / extractor.hop_length
    audio = job.featurizer.keep_audio * extractor.sampling_rate * _FLAC_BYTES_A_SAMPLE
    needed = plan.seconds * (frames * extractor.feature_size * 4 + audio) * _PEAK_OVER_FINAL
    needed -= sum(path.stat().st_size for path in job.folder.rglob("*"))  # done by an earlier run
    if needed > (free := shutil.disk_usage(out).free):
        raise HfspeechError(
            f"About {plan.seconds / 3600:.1f} hours need up to {needed / 1e9:.2f} GB more of disk space, but {out} has "
            f"{free / 1e9:.2f} GB free. Free some, or choose another --out."
        )


def check_vocabulary_early(plan: Plan, tokenizer: Any) -> None:
    """A vocabulary for another case or language shows at once, and need not wait for hours of decoding."""
    counts = TokenCounts()
    for table in islice(plan.training_rows(), 3):
        label_table(table.slice(0, 200), tokenizer, counts=counts)
    if counts.total >= _EARLY_TOKENS and counts.unknown_rate > _HOPELESS_UNKNOWN_RATE:
        raise _too_many_unknown("the first training rows", counts)


def check_scan(scan: Scan) -> None:
    training = scan.training_splits
    for split in training:
        if scan.counts[split].unknown_rate > MAX_UNKNOWN_RATE:
            raise _too_many_unknown(f"the split {split!r}", scan.counts[split])
    if any(_has_breaks(counts) for counts in scan.counts.values()):
        warn(f"Some tokens are unknown. {_BREAKS}")
    if not scan.training.any():
        reasons = sum((scan.reasons[split] for split in training), Counter())
        reason, count = reasons.most_common(1)[0]
        example = next(reject for shard, reject in scan.rejects() if shard.training and reject["reason"] == reason)
        remedy = f"Take {reason} out of --drop." if reason in DROPPABLE else REMEDIES[reason]
        raise RunError(
            f"No training row is usable. The commonest cause is {reason}, in {count} of {reasons.total()} rows, "
            f"such as {example['source']}: {example['detail']}. {remedy}"
        )


def _has_breaks(counts: TokenCounts) -> bool:
    return any(token in counts.unknown for token in "\t\r\n")


def _too_many_unknown(where: str, counts: TokenCounts) -> RunError:
    commonest = ", ".join(f"{token[:30]!r} ({count})" for token, count in counts.unknown.most_common(10))
    message = (
        f"{counts.unknown_rate:.1%} of the tokens in {where} are unknown; the limit is {MAX_UNKNOWN_RATE:.0%}. "
        f"The commonest: {commonest}. Match the text to the vocabulary with --normalize (such as lower, upper or "
        "punctuation), check --unit, or leave out --vocab and --tokenizer to learn a vocabulary from this text."
    )
    return RunError(f"{message} {_BREAKS}" if _has_breaks(counts) else message)


def warn_if_foreign(given: Cmvn, own: Cmvn) -> None:
    shifts = (own.mean - given.mean) * given.istd
    if abs(shift := shifts.mean()) > 1 or np.median(np.abs(shifts)) > 1:
        warn(
            f"With the statistics given to --cmvn, the normalised features have a mean of {shift:+.2f}, not 0. They "
            "probably came from other features: check the type, rate and scale, or use --cmvn global."
        )
