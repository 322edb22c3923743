"""All that is concluded from a scan. The JSON, the terminal and the report each show this."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from hfspeech.checking import findings
from hfspeech.checking.findings import Group
from hfspeech.checking.verdict import LEAKS, Found, Situation, Verdict, judge, severity
from hfspeech.limits import NEARLY_ALL
from hfspeech.scan.leaks import unchecked_rows
from hfspeech.scan.scanning import Scan
from hfspeech.splits import Role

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


def review(scan: Scan, situation: Situation, more: Sequence[Group] = ()) -> Review:
    """Run the finders, and judge the corpus. `more` are findings from elsewhere, which replace those of their kinds."""
    by_kind = {group.kind: group for group in (*findings.find(scan), *more)}
    groups = [group for group in by_kind.values() if len(group.positions)]
    remarks = [remark for group in groups if (remark := _remark(scan, group))]
    said_once = {remark["kind"] for remark in remarks}
    found = [
        Found(group.kind, len(group.positions), _droppable(scan, group), group.kind in said_once) for group in groups
    ]
    if detail := findings.narrow_corpus(scan):
        remarks.append(Remark(kind="narrow_band", rows=0, detail=detail, remedy=_LOWER_RATE))
        found.append(Found("narrow_band", rows=0, droppable=0, corpus_wide=True))
    splits = findings.summarize(scan)
    return Review(scan, groups, splits, remarks, said_once, judge(splits, found, situation, unchecked_rows(scan)))


def _droppable(scan: Scan, group: Group) -> int:
    """How many rows a build with `--drop` would lose. None, if that would be nearly all there are to train on."""
    rows = int(scan.of_shards(lambda shard: shard.role is Role.TRAINING or shard.carved)[group.positions].sum())
    return 0 if group.kind in LEAKS and rows >= NEARLY_ALL * np.count_nonzero(scan.training) else rows


def _remark(scan: Scan, group: Group) -> Remark | None:
    """A leak is no less grave for being common."""
    rows, among = len(group.positions), len(scan.table)
    if severity(group.kind) != "warning" or group.kind in LEAKS or rows < max(_FEWEST_ROWS, NEARLY_ALL * among):
        return None
    example = findings.describe(scan, group, int(group.positions[0]))
    return Remark(
        kind=group.kind,
        rows=rows,
        detail=f"{rows:,} of {among:,} rows, such as {example['id']}: {example['detail']}.",
        remedy=_TOO_MANY_TO_DROP,
    )
