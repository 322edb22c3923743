"""What `prepare` and `check` print when they are done. Both end with the verdict."""

import shlex
import sys
from collections import Counter, defaultdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from hfspeech.audit import phrases
from hfspeech.audit.breakdowns import breakdowns
from hfspeech.audit.kinds import DROPPABLE, REMEDIES, severity
from hfspeech.audit.verdict import SAME_ARGUMENTS, SplitFigures, Verdict, verdict_of
from hfspeech.terminal import plain, say, show_loading

_EXAMPLES, _NAMES, _LINE = 3, 8, 300


def show_corpus(summary: dict[str, Any], out: str) -> None:
    splits = summary["splits"]
    _show_splits(splits)
    for key, title, unit in (("sampling_rates", "Source rates", " Hz"), ("channels", "Source channels", "")):
        counts = sum((Counter(split[key]) for split in splits.values()), Counter())
        if len(counts) > 1 or (key == "channels" and set(counts) - {"1"}):
            told = [f"{value}{unit} ({phrases.count(rows, 'row')})" for value, rows in counts.most_common(_NAMES)]
            say(f"{title}: {', '.join(told)}")
    if reasons := sum((Counter(split["reasons"]) for split in splits.values()), Counter()):
        say("\nRejected, as listed in ", plain(f"{out}/rejects.jsonl"), ":")
        for reason, count in reasons.most_common():
            remedy = "As --drop asked." if reason in DROPPABLE else REMEDIES[reason]
            say(f"{count:>7,} ", plain(reason, "bold"), "  ", plain(remedy, "dim"))
    say("\nReport: ", plain(f"{out}/report.html"), "\nLoad it with:")
    show_loading(out)
    _show_verdict(out, verdict_of(summary), phrases.sample(summary.get("sample")))


def show_findings(result: dict[str, Any]) -> None:
    _show_splits(result["splits"])
    by_kind = defaultdict(list)
    for finding in result["findings"]:
        by_kind[finding["kind"]].append(finding)
    for remark in result["remarks"]:
        if remark["rows"]:
            del by_kind[remark["kind"]]
    for kind in (kind for kind in REMEDIES if kind in by_kind):
        found, level = by_kind[kind], severity(kind)
        heading = plain(f"{level}: {kind}", "bold red" if level == "error" else "bold yellow")
        say("\n", heading, f", {phrases.count(len(found), 'row')}")
        for finding in found[:_EXAMPLES]:
            name = f" ({finding['id']})" if finding["id"] else ""
            say(plain(f"  {finding['split']}, {finding['source']}{name}: {finding['detail']}"[:_LINE]))
        say(plain(f"  {REMEDIES[kind]}", "dim"))
    for remark in result["remarks"]:
        say("\n", plain(f"remark: {remark['kind']}", "bold"), ". ", plain(remark["detail"][:_LINE]))
        say(plain(f"  {remark['remedy']}", "dim"))
    _show_verdict(result["name"], result["verdict"], result["scope"])


def _show_splits(splits: SplitFigures) -> None:
    table = Table("Split", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in ("Rows", "Length", "Speakers", "Rejected", "Unknown tokens"):
        table.add_column(title, justify="right")
    for name, split in splits.items():
        table.add_row(
            plain(name),
            f"{split['written']:,}",
            phrases.length(3600 * split["hours"]),
            f"{split['speakers']:,}" if split["speakers"] else "-",
            f"{split['rejected']:,}",
            f"{split['unknown_rate']:.2%}",
        )
    Console().print(table)
    for subject, hours in breakdowns(splits).items():
        told = [f"{name} ({phrases.length(3600 * part)})" for name, part in hours.items()]
        if len(told) > _NAMES:
            told[_NAMES:] = [f"and {len(told) - _NAMES:,} more"]
        say(plain(f"By {subject}: {', '.join(told)}"))


def _show_verdict(name: str, verdict: Verdict, scope: str | None) -> None:
    say("\n", plain(f"{name}: {verdict['headline']}.", "bold green" if verdict["ready"] else "bold red"))
    if scope:
        say(plain(scope, "yellow"))
    say(plain(verdict["loss"]))
    if unchecked := verdict.get("unchecked"):
        say(plain(unchecked, "yellow"))
    say("First: ", plain(verdict["advice"]))
    if command := verdict["command"]:
        again = f"hfspeech prepare {SAME_ARGUMENTS}"
        say(plain(f"  {command.replace(again, shlex.join(['hfspeech', *sys.argv[1:]]))}", "cyan"))
    say(verdict["totals"])
    if verdict["heavy_loss"]:
        say(plain(verdict["heavy_loss"], "bold white on red"))
