"""From a scan to all that is said of it: each split's figures, the findings, remarks on the whole, and the verdict."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pyarrow.compute as pc

from hfspeech import tables
from hfspeech.checking import phrases
from hfspeech.checking.findings import (
    Group,
    describe,
    fills_an_input,
    find,
    has_quality,
    is_labelled,
    narrow_corpus,
    rows_with_roles,
)
from hfspeech.checking.kinds import LEAKS, severity
from hfspeech.checking.remedies import droppable_rows, remedies
from hfspeech.checking.verdict import Evidence, Found, Situation, Verdict, judge
from hfspeech.limits import NEARLY_ALL
from hfspeech.scan.leaks import unchecked_rows
from hfspeech.scan.scanning import Scan
from hfspeech.stored.figures import hours_by, source_figures

_FEWEST_ROWS = 10  # fewer are as quickly read one by one
_TOO_MANY_TO_DROP = "Dropping them would leave little. If this is unexpected, look at how the corpus was made."
_LOWER_RATE = "Expected of telephone speech. A lower --sampling-rate would lose nothing."


class Remark(TypedDict):
    """What is true of nearly the whole corpus."""

    kind: str
    rows: int  # how many findings it stands for
    detail: str
    remedy: str


@dataclass(frozen=True)
class Review:
    scan: Scan
    groups: list[Group]
    splits: dict[str, dict[str, Any]]
    remarks: list[Remark]
    said_once: set[str]  # the kinds whose findings a remark stands for
    verdict: Verdict
    warnings: Sequence[str]  # that the run gave


def review(scan: Scan, situation: Situation, more: Sequence[Group] = (), unheard: Sequence[str] = ()) -> Review:
    """Run the finders, and judge the corpus. `more` are findings from elsewhere, which replace those of their kinds."""
    by_kind = {group.kind: group for group in (*find(scan), *more)}
    groups = [group for group in by_kind.values() if len(group.positions)]
    remarks = [remark for group in groups if (remark := _remark(scan, group))]
    said_once = {remark["kind"] for remark in remarks}
    everything = np.ones(len(scan.table), bool)
    found = [
        Found(group.kind, len(group.positions), droppable_rows(scan, group), group.kind in said_once)._replace(
            fills_an_input=group.kind == "different_channels" and fills_an_input(scan, group, everything)
        )
        for group in groups
    ]
    if detail := narrow_corpus(scan):
        remarks.append(Remark(kind="narrow_band", rows=0, detail=detail, remedy=_LOWER_RATE))
        found.append(Found("narrow_band", rows=0, droppable=0, corpus_wide=True))
    splits = summarize(scan)
    mending = remedies(scan, groups, situation.settings) if situation.settings else {}
    unchecked = " ".join(filter(None, [_unchecked(scan, situation), *unheard])) or None
    verdict = judge(Evidence(splits, found, mending, unchecked), situation)
    return Review(scan, groups, splits, remarks, said_once, verdict, situation.warned)


def _unchecked(scan: Scan, situation: Situation) -> str | None:
    has_sides = scan.held_out.any() and scan.training.any()
    nameless = scan.table["speaker"].null_count if has_sides else 0
    with_roles = int(rows_with_roles(scan).sum()) if has_sides else 0
    without_prints = unchecked_rows(scan)
    gaps = {
        "whether the transcripts are what is said (check --listen)": is_labelled(scan) and not situation.has_listened,
        "noise, bandwidth, long silences and cut words (check)": not has_quality(scan),
        f"leaks of speakers, in the {phrases.count(nameless, 'row')} with no speaker (check --speakers)": nameless
        and not situation.has_told_voices,
        f"leaks of speakers, in the {phrases.count(with_roles, 'row')} whose speaker is a role or a number, and was "
        "taken for another person in each recording": with_roles,
        "whether each row is one voice, and its speaker's (check --speakers)": scan.job.for_synthesis
        and not situation.has_told_voices,
        f"the audio of {phrases.count(without_prints, 'row')} for leaks between training and held-out splits, as they "
        "have only stored features or hfspeech 0.1.0 prepared them": without_prints,
    }
    told = [gap for gap, holds in gaps.items() if holds]
    return f"Not checked: {'; '.join(told)}." if told else None


def _remark(scan: Scan, group: Group) -> Remark | None:
    """A leak is no less grave for being common."""
    rows, among = len(group.positions), len(scan.table)
    is_common = rows - group.slight >= max(_FEWEST_ROWS, NEARLY_ALL * among)
    if severity(group.kind) != "warning" or group.kind in LEAKS or not is_common:
        return None
    example = describe(scan, group, int(group.positions[0]))
    return Remark(
        kind=group.kind,
        rows=rows,
        detail=f"{rows:,} of {among:,} rows, such as {example['id']}: {example['detail']}.",
        remedy=_TOO_MANY_TO_DROP,
    )


def summarize(scan: Scan) -> dict[str, dict[str, Any]]:
    """The figures of each split. read + added = written + rejected."""
    splits = {}
    for split in scan.splits:
        table = scan.table[scan.in_split(split)]
        unindexed = scan.plan.corpus.unindexed_figures.get(split, {})
        figures: dict[str, Any] = {
            key: dict(Counter(counts) + unindexed.get(key, Counter())) for key, counts in source_figures(table).items()
        }
        figures |= {f"hours_by_{name}": hours_by(table, name) for name in scan.job.breakdowns}
        new = scan.reasons[split] - scan.plan.earlier_reasons.get(split, Counter())
        counted_twice = new & scan.plan.unlisted.get(split, Counter())
        reasons = scan.reasons[split] - counted_twice
        short_of_level = int((table["short_of_level"].to_numpy() > 0).sum())
        corrected = len(table["corrected"].drop_null())
        splits[split] = {
            "role": scan.plan.roles[split].value,
            "read": scan.plan.read[split] - counted_twice.total(),
            "added": scan.plan.added[split],
            "written": len(table),
            "rejected": reasons.total(),
            "hours": float(tables.numbers(table, "duration").sum() / 3600),
            "speakers": pc.count_distinct(table["speaker"]).as_py(),
            "unknown_rate": _unknown_rate(scan, split),
            **({"short_of_level": short_of_level} if short_of_level else {}),
            **({"corrected": corrected} if corrected else {}),
            "reasons": dict(reasons.most_common()),
            **{key: counts for key, counts in figures.items() if counts or not key.startswith("hours")},
        }
    return splits


def _unknown_rate(scan: Scan, split: str) -> float:
    """That of the stored rows is in the corpus's summary."""
    if split in scan.plan.unknown_rates:
        return scan.plan.unknown_rates[split]
    rows = scan.in_split(split)
    tokens, rate = scan.table["tokens"][rows].to_numpy(), scan.counts[split].unknown_rate
    stored_share = tokens[~scan.is_new[rows]].sum() / max(tokens.sum(), 1)
    return (
        float(rate + stored_share * (scan.plan.corpus.splits[split]["unknown_rate"] - rate)) if stored_share else rate
    )
