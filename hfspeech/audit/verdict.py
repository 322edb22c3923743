"""The answer to "can I train on this?": ready or not, what is lost, and the first thing to do."""

import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from hfspeech.audit import phrases
from hfspeech.audit.kinds import NOTES, REMEDIES, is_fault, severity
from hfspeech.errors import HfspeechWarning
from hfspeech.splits import Role, learned_from, roles_in, with_role

SplitFigures = Mapping[str, Mapping[str, Any]]  # as `findings.summarize` gives them

HEAVY_LOSS = 0.05
MAX_UNKNOWN_RATE = 0.05
SAME_ARGUMENTS = "..."  # in a command that a corpus keeps, which must hold no local path

# If one of these is true of nearly every row, the audio is not the speech that the text says.
_SPOILING = ("silent", "duplicate_audio", "speaking_rate", "transcript_mismatch")
_FLAG_THAT_MENDS = {
    "missing_audio": "--audio-root DIR",
    "empty_text": "--column text=NAME",
    "duplicate_id": "--column id=",
    "bad_alignment": "--alignments DIR",
    "no_speaker": "--column speaker=NAME",
}
_UNCHECKED = (
    "The audio of {} was not checked for leaks between training and held-out splits: they have only stored features, "
    "or hfspeech 0.1.0 prepared them."
)


class HeavyLossWarning(HfspeechWarning):
    """The commands leave this one out, since their verdict ends with it."""


class Found(NamedTuple):
    """One kind of finding about the rows that were kept."""

    kind: str
    rows: int
    droppable: int  # how many of them `--drop` would take
    corpus_wide: bool


@dataclass(frozen=True)
class Situation:
    """What was judged, and the commands that the advice builds on."""

    of: Literal["manifests", "new corpus", "stored corpus"]
    prepare: str | None = None
    check: str | None = None
    dropped: Sequence[str] = ()  # the kinds that `prepare` drops already

    @classmethod
    def after_prepare(cls, dropped: Sequence[str]) -> "Situation":
        return cls("new corpus", f"hfspeech prepare {SAME_ARGUMENTS} --overwrite", dropped=dropped)

    @classmethod
    def after_append(cls) -> "Situation":
        """No command repeats the runs that made it."""
        return cls("new corpus")


class Verdict(TypedDict):
    ready: bool
    headline: str
    loss: str
    advice: str
    command: str | None
    totals: str
    heavy_loss: str | None
    unchecked: NotRequired[str | None]  # version 0.1.0 did not say


class _Advice(NamedTuple):
    text: str
    command: str | None


def judge(splits: SplitFigures, found: Sequence[Found], situation: Situation, unchecked_rows: int = 0) -> Verdict:
    reasons = _reasons(splits.values())
    faults, leaks = _faults(reasons), Counter(audio_leak=reasons["audio_leak"])
    obstacle = _obstacle(splits, faults, found, situation)
    advice = obstacle or _next_step(faults, found, situation)
    headline = "Not ready to train on" if obstacle else "Ready to train on"
    if not obstacle and not with_role(roles_in(splits), Role.TRAINING):
        headline = "Ready to score on, with nothing to train on"
        advice = advice if faults or advice.command else _Advice("Load it, and score a model.", None)
    if (lost := faults + leaks) and not obstacle:
        headline += f", without {phrases.count(lost.total(), 'row')}"
    return Verdict(
        ready=not obstacle,
        headline=headline,
        loss=_loss(splits, faults.total(), leaks.total(), reasons.total() - lost.total(), situation),
        advice=advice.text,
        command=advice.command,
        totals=_totals(lost if situation.of == "new corpus" else reasons, found),
        heavy_loss=heavy_loss(splits),
        unchecked=_UNCHECKED.format(phrases.count(unchecked_rows, "row")) if unchecked_rows else None,
    )


def heavy_loss(splits: SplitFigures) -> str | None:
    """What to say if faults cost any split over 5% of the rows that were wanted."""
    losses = []
    for name, split in splits.items():
        reasons = _reasons([split])
        faults = _faults(reasons)
        wanted = split["written"] + reasons.total() - sum(reasons[kind] for kind in ("excluded", *NOTES))
        if faults.total() > HEAVY_LOSS * wanted:
            losses.append(
                f"{phrases.share(faults.total() / wanted)} of the split {name!r} "
                f"({faults.total():,} of {phrases.count(wanted, 'row')}, mostly {faults.most_common(1)[0][0]})"
            )
    if len(losses) > 4:
        losses[3:] = [f"over {HEAVY_LOSS:.0%} of {len(losses) - 3} more splits"]
    return f"Faults cost {' and '.join(losses)}." if losses else None


def verdict_of(summary: Mapping[str, Any]) -> Verdict:
    """A corpus of an earlier release has none, but its figures give one."""
    return summary.get("verdict") or judge(summary["splits"], [], Situation("new corpus"))


def warn_of_heavy_loss(summary: Mapping[str, Any]) -> None:
    """For `prepare`'s callers in Python, who see no verdict."""
    if message := verdict_of(summary)["heavy_loss"]:
        warnings.warn(f"{message} rejects.jsonl lists them.", HeavyLossWarning, stacklevel=3)


def _reasons(splits: Iterable[Mapping[str, Any]]) -> Counter[str]:
    return sum((Counter(split["reasons"]) for split in splits), Counter())


def _faults(reasons: Counter[str]) -> Counter[str]:
    return Counter({reason: rows for reason, rows in reasons.items() if is_fault(reason)})


def _obstacle(
    splits: SplitFigures, faults: Counter[str], found: Sequence[Found], situation: Situation
) -> _Advice | None:
    """The first thing that stands in the way of training."""
    again = situation.check or situation.prepare
    if heavy_loss(splits):
        return _mend(*faults.most_common(1)[0], again)
    roles = roles_in(splits)
    if (neither := with_role(roles, Role.NEITHER)) and not with_role(roles, Role.TRAINING):
        return _Advice(f"No split is for training. To train on {neither[0]!r}, give its manifest as train=FILE.", None)
    training = [splits[name] for name in learned_from(roles)]
    if not any(split["written"] for split in training):
        reasons = _reasons(training)
        return _mend(*reasons.most_common(1)[0], again) if reasons else _Advice("There is no training row.", None)
    if (unknown := max(split["unknown_rate"] for split in training)) > MAX_UNKNOWN_RATE:
        text = f"{phrases.share(unknown)} of the training tokens are not in the vocabulary. Match the text to it."
        return _Advice(text, again and f"{again} --normalize RULE,...")
    for finding in found:
        if finding.kind == "audio_leak":
            text = (
                f"audio_leak, in {phrases.count(finding.rows, 'row')}. Build the corpus again, which leaves them out."
            )
            return _Advice(text, situation.prepare)
        if finding.corpus_wide and finding.kind in _SPOILING:
            text = f"Nearly every row has {finding.kind}. See that the right audio, channel and text are read."
            return _Advice(text, again and f"{again} --column FIELD=NAME")
    return None


def _next_step(faults: Counter[str], found: Sequence[Found], situation: Situation) -> _Advice:
    builds = situation.of == "manifests"
    if faults and builds:
        text = f"{_about(*faults.most_common(1)[0])} Or build the corpus without them."
        return _Advice(text, situation.prepare)
    if faults:
        return _Advice(_about(*faults.most_common(1)[0]), situation.prepare)
    if warnings := [finding for finding in found if finding.droppable and not finding.corpus_wide]:
        return _drop(max(warnings, key=lambda finding: finding.droppable), situation)
    return _Advice("Build the corpus.", situation.prepare) if builds else _Advice("Load it, and train.", None)


def _about(kind: str, rows: int) -> str:
    return f"{kind}, in {phrases.count(rows, 'row')}. {REMEDIES[kind]}"


def _mend(kind: str, rows: int, again: str | None) -> _Advice:
    if kind == "too_long":
        return _Advice(_about(kind, rows), "hfspeech segment RECORDINGS --out segments.jsonl")
    return _Advice(_about(kind, rows), again and f"{again} {_FLAG_THAT_MENDS.get(kind, '')}".rstrip())


def _drop(finding: Found, situation: Situation) -> _Advice:
    text = _about(finding.kind, finding.rows)
    if finding.kind == "transcript_mismatch":
        return _Advice(text, situation.check and f"{situation.check} --json > findings.json")
    kinds = ",".join(dict.fromkeys([*situation.dropped, finding.kind]))
    return _Advice(text, situation.prepare and f"{situation.prepare} --drop {kinds}")


def _loss(splits: SplitFigures, to_faults: int, to_leaks: int, on_request: int, situation: Situation) -> str:
    kept = sum(split["written"] for split in splits.values())
    lasting = phrases.length(3600 * sum(split["hours"] for split in splits.values()))
    causes = {"to faults": to_faults, "as leaks": to_leaks, "to the options": on_request}
    parts = [f"{rows:,} {cause}" for cause, rows in causes.items() if rows]
    keeps, loses = ("keeps", "loses") if situation.of != "manifests" else ("would keep", "lose")
    if situation.of == "stored corpus":
        keeps, loses = "holds", "would lose"
    return f"It {keeps} {phrases.count(kept, 'row')} ({length}), and {loses} {' and '.join(parts) or 'none'}."


def _totals(rejected: Counter[str], found: Sequence[Found]) -> str:
    levels: Counter[str] = Counter()
    for kind, rows in [*rejected.items(), *((each.kind, each.rows) for each in found if not each.corpus_wide)]:
        levels[severity(kind)] += rows
    totals = f"{phrases.count(levels['error'], 'error')}, {phrases.count(levels['warning'], 'warning')}"
    if remarks := sum(finding.corpus_wide for finding in found):
        return f"{totals}, and {phrases.count(remarks, 'remark')} on the whole corpus."
    return f"{totals}." if levels["error"] or levels["warning"] else "No problems found."
