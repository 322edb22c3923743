"""The answer to "can I train on this?", in words and with at most one command."""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from hfspeech.checking import phrases
from hfspeech.checking.kinds import NOTES, REMEDIES, WARNINGS, is_fault, severity
from hfspeech.errors import HfspeechWarning
from hfspeech.options import Values
from hfspeech.splits import Role, learned_from, roles_in, with_role

SplitFigures = Mapping[str, Mapping[str, Any]]  # as `review.summarize` gives them

HEAVY_LOSS = 0.05
_FEWEST_HEAVY_ROWS = 5  # in a split that is only scored on
MAX_UNKNOWN_RATE, _MAX_SCORED_UNKNOWN_RATE = 0.05, 0.5
MAX_COST = 0.1  # the share of the rows that the verdict's command may lose

# If one of these is true of nearly every row, the audio is not the speech that the text says.
_SPOILING = ("silent", "duplicate_audio", "speaking_rate", "transcript_mismatch")
_GRAVEST = "transcript_mismatch"  # of the warnings

NOT_STATED = "(not stated)"
NO_PROBLEMS = "No problems found."
_ROUNDING_HOURS = 1e-6


class NotReadyWarning(HfspeechWarning):
    """The commands leave this one out, since their verdict says it."""


class Found(NamedTuple):
    """One kind of finding about the rows that were kept."""

    kind: str
    rows: int
    droppable: int  # how many of them `--drop` would take
    corpus_wide: bool
    fills_an_input: bool = False


class Advice(NamedTuple):
    text: str
    options: Values | None = None  # those to change in a run of `prepare` that does what the text says


@dataclass(frozen=True)
class Situation:
    """What was judged, and how the run went."""

    of: Literal["manifests", "new corpus", "stored corpus"]
    settings: Values | None = None  # of a run that one command can repeat, with the same rows
    command: Callable[[Values], str | None] = lambda _: None  # that one, with some options changed
    warned: Sequence[str] = ()
    has_listened: bool = False
    has_told_voices: bool = False


@dataclass(frozen=True)
class Evidence:
    splits: SplitFigures
    found: Sequence[Found] = ()
    remedies: Mapping[str, Advice] = field(default_factory=dict)  # by kind, where a run of `prepare` is one
    unchecked: str | None = None


class Verdict(TypedDict):
    ready: bool
    headline: str
    loss: str
    advice: str
    command: str | None  # a corpus keeps none, as it would hold local paths
    totals: str
    heavy_loss: str | None
    unchecked: NotRequired[str | None]  # version 0.1.0 has none of these
    options: NotRequired[Values | None]
    doubts: NotRequired[dict[str, int]]  # the rows that were kept with each kind of warning, most first


def judge(evidence: Evidence, situation: Situation) -> Verdict:
    splits, reasons = evidence.splits, _reasons(evidence.splits.values())
    faults, leaks = _faults(reasons), Counter(audio_leak=reasons["audio_leak"])
    obstacle = _obstacle(evidence)
    advice = obstacle or _next_step(faults, evidence, situation)
    headline = "Not ready to train on" if obstacle else "Ready to train on"
    if not obstacle and not with_role(roles_in(splits), Role.TRAINING):
        headline = "Ready to score on, with nothing to train on"
    if (lost := faults + leaks) and not obstacle:
        headline += f", without {phrases.count(lost.total(), 'row')}"
    return Verdict(
        ready=not obstacle,
        headline=headline,
        loss=_loss(splits, faults.total(), leaks.total(), reasons.total() - lost.total(), situation),
        advice=advice.text,
        command=None if advice.options is None else situation.command(advice.options),
        options=advice.options,
        totals=_totals(lost if situation.of == "new corpus" else reasons, evidence.found, len(situation.warned)),
        heavy_loss=heavy_loss(splits),
        unchecked=evidence.unchecked,
        doubts=dict(Counter({each.kind: each.rows for each in evidence.found if each.rows}).most_common()),
    )


def _heavy_losses(splits: SplitFigures) -> dict[str, tuple[Counter[str], int]]:
    """The faults and the wanted rows of each split that loses too many. Training splits come first."""
    training, losses = learned_from(roles_in(splits)), {}
    for name in dict.fromkeys([*training, *splits]):
        written, reasons = splits[name]["written"], _reasons([splits[name]])
        faults = _faults(reasons)
        wanted = written + reasons.total() - sum(reasons[kind] for kind in ("excluded", *NOTES))
        matters = name in training or not written or faults.total() >= _FEWEST_HEAVY_ROWS
        if matters and faults.total() > HEAVY_LOSS * wanted:
            losses[name] = faults, wanted
    return losses


def heavy_loss(splits: SplitFigures) -> str | None:
    losses = [
        f"{phrases.share(faults.total() / wanted)} of the split {name!r} "
        f"({faults.total():,} of {phrases.count(wanted, 'row')}, mostly {faults.most_common(1)[0][0]})"
        for name, (faults, wanted) in _heavy_losses(splits).items()
    ]
    if len(losses) > 4:
        losses[3:] = [f"over {HEAVY_LOSS:.0%} of {len(losses) - 3} more splits"]
    return f"Faults cost {' and '.join(losses)}." if losses else None


def verdict_of(summary: Mapping[str, Any]) -> Verdict:
    """A corpus of an earlier release may have none, but its figures give one."""
    return summary.get("verdict") or judge(Evidence(summary["splits"]), Situation("new corpus"))


def warn_unless_ready(summary: Mapping[str, Any]) -> None:
    """For `prepare`'s callers in Python, who see no verdict."""
    if not (verdict := verdict_of(summary))["ready"]:
        cause = f"{verdict['heavy_loss']} rejects.jsonl lists them." if verdict["heavy_loss"] else verdict["advice"]
        warnings.warn(f"The corpus is not ready to train on. {cause}", NotReadyWarning, stacklevel=3)


def _reasons(splits: Iterable[Mapping[str, Any]]) -> Counter[str]:
    return sum((Counter(split["reasons"]) for split in splits), Counter())


def _faults(reasons: Counter[str]) -> Counter[str]:
    return Counter({reason: rows for reason, rows in reasons.items() if is_fault(reason)})


def _obstacle(evidence: Evidence) -> Advice | None:
    """The first thing that stands in the way of training."""
    splits, roles = evidence.splits, roles_in(evidence.splits)
    for faults, _ in _heavy_losses(splits).values():
        return _on_rejects(faults.most_common(1)[0][0], evidence)
    if (neither := with_role(roles, Role.NEITHER)) and not with_role(roles, Role.TRAINING):
        return Advice(f"No split is for training. To train on {neither[0]!r}, give its manifest as train=FILE.")
    training = learned_from(roles)
    if not any(splits[name]["written"] for name in training):
        reasons = _reasons(splits[name] for name in training)
        return _on_rejects(reasons.most_common(1)[0][0], evidence) if reasons else Advice("There is no training row.")
    for name in dict.fromkeys([*training, *with_role(roles, Role.HELD_OUT)]):
        if (rate := splits[name]["unknown_rate"]) > (
            MAX_UNKNOWN_RATE if name in training else _MAX_SCORED_UNKNOWN_RATE
        ):
            return Advice(
                f"{phrases.share(rate)} of the tokens of the split {name!r} are not in the vocabulary. See that its "
                "text has the vocabulary's language and case, or choose a smaller --unit."
            )
    for kind, rows, _, corpus_wide, fills_an_input in evidence.found:
        if kind == "audio_leak":
            return Advice(f"{_rows_with(kind, rows)} Build the corpus again, which leaves them out.")
        if (kind == "different_channels" and fills_an_input) or (kind == "wrong_language" and corpus_wide):
            return Advice(f"{_rows_with(kind, rows)} {WARNINGS[kind]}")
        if corpus_wide and kind in _SPOILING:
            return Advice(f"Nearly every row has {kind}. See that the right audio, channel and text are read.")
    return None


def _next_step(faults: Counter[str], evidence: Evidence, situation: Situation) -> Advice:
    splits, builds = evidence.splits, situation.of == "manifests"
    if faults:
        advice = _on_rejects(faults.most_common(1)[0][0], evidence)
        lost = _reasons(splits.values()).total()
        rows = lost + sum(split["written"] for split in splits.values())
        if advice.options or not builds or not situation.settings or lost > MAX_COST * rows:
            return advice
        return Advice(f"{advice.text} Or build the corpus as it is, which loses {lost:,} of {rows:,} rows.", {})
    doubts = [
        each for each in evidence.found if not each.corpus_wide and (each.droppable or each.kind in evidence.remedies)
    ]
    told = [(each, evidence.remedies.get(each.kind, Advice(WARNINGS[each.kind]))) for each in doubts]
    if told:
        first, advice = max(told, key=lambda pair: (pair[0].kind == _GRAVEST, bool(pair[1].options), pair[0].rows))
        return Advice(f"{_rows_with(first.kind, first.rows)} {advice.text}", advice.options)
    if builds:
        return Advice("Build the corpus.", {})
    return Advice(f"Load it, and {'train' if with_role(roles_in(splits), Role.TRAINING) else 'score a model'}.")


def _rows_with(kind: str, rows: int) -> str:
    return f"{kind}, in {phrases.count(rows, 'row')}."


def _on_rejects(reason: str, evidence: Evidence) -> Advice:
    text, options = evidence.remedies.get(reason, Advice(REMEDIES[reason]))
    return Advice(f"{_rows_with(reason, _reasons(evidence.splits.values())[reason])} {text}", options)


def _loss(splits: SplitFigures, to_faults: int, to_leaks: int, on_request: int, situation: Situation) -> str:
    kept = sum(split["written"] for split in splits.values())
    lasting = phrases.length(3600 * sum(split["hours"] for split in splits.values()))
    causes = {"to faults": to_faults, "as leaks": to_leaks, "to the options": on_request}
    parts = [f"{rows:,} {cause}" for cause, rows in causes.items() if rows]
    keeps, loses = ("keeps", "loses") if situation.of != "manifests" else ("would keep", "lose")
    if situation.of == "stored corpus":
        keeps, loses = "holds", "would lose"
    return f"It {keeps} {phrases.count(kept, 'row')} ({lasting}), and {loses} {' and '.join(parts) or 'none'}."


def _totals(rejected: Counter[str], found: Sequence[Found], warned: int) -> str:
    levels = Counter(warning=warned)
    for kind, rows in [*rejected.items(), *((each.kind, each.rows) for each in found if not each.corpus_wide)]:
        levels[severity(kind)] += rows
    totals = f"{phrases.count(levels['error'], 'error')}, {phrases.count(levels['warning'], 'warning')}"
    if remarks := sum(finding.corpus_wide for finding in found):
        return f"{totals}, and {phrases.count(remarks, 'remark')} on the whole corpus."
    return f"{totals}." if levels["error"] or levels["warning"] else NO_PROBLEMS


def breakdowns(splits: SplitFigures) -> dict[str, dict[str, float]]:
    """For each of those that has several names, the hours under each name over all the splits, most first."""
    total = sum(split["hours"] for split in splits.values())
    found = {}
    for subject in ("corpus", "language", "transcriber"):
        hours: Counter[str] = Counter()
        for split in splits.values():
            hours.update(split.get(f"hours_by_{subject}", {}))
        if len(named := with_unnamed(dict(hours.most_common()), total)) > 1:
            found[subject] = named
    return found


def with_unnamed(hours: Mapping[str, float], total: float) -> dict[str, float]:
    rest = total - sum(hours.values())
    return {**hours, NOT_STATED: rest} if rest > _ROUNDING_HOURS else dict(hours)
