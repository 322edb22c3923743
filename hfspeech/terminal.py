"""What the commands print. Users' text goes through `plain`, so it cannot be markup or steer the terminal."""

import contextlib
import itertools
import json
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hfspeech.checking import phrases
from hfspeech.checking.kinds import DROPPABLE, REMEDIES, is_fault, severity
from hfspeech.checking.verdict import NotReadyWarning, SplitFigures, Verdict, breakdowns
from hfspeech.errors import HfspeechError, HfspeechWarning, RunError
from hfspeech.progress import printable

_EXAMPLES, _NAMES, _LINE = 3, 8, 300


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def say(*parts: Text | str, stderr: bool = False) -> None:
    Console(stderr=stderr, soft_wrap=True).print(Text.assemble(*parts))


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn our errors into a message and an exit status, and warnings into one line each."""

    def show(message: Warning | str, *_: Any) -> None:
        say(plain("Warning: ", "yellow"), plain(message), stderr=True)

    with warnings.catch_warnings():
        warnings.simplefilter("default", HfspeechWarning)
        warnings.simplefilter("ignore", NotReadyWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            yield
        except (HfspeechError, OSError) as error:
            say(plain("Error: ", "bold red"), plain(error), stderr=True)
            sys.exit(2 if isinstance(error, HfspeechError) and not isinstance(error, RunError) else 1)
        except KeyboardInterrupt:
            say("Interrupted. `prepare`, `segment`, `evaluate` and `push` go on from here when run again.", stderr=True)
            sys.exit(130)


def show_loading(name: str) -> None:
    say("  import datasets, hfspeech")
    say(plain(f"  dataset = datasets.load_dataset({name!r})"))
    say(plain(f"  processor = hfspeech.load_processor({name!r})"))


def show_corpus(summary: dict[str, Any], verdict: Verdict, out: str) -> None:
    splits = summary["splits"]
    _show_splits(splits, has_tokens=bool(summary.get("vocab_size")))
    for key, title, unit in (("sampling_rates", "Source rates", " Hz"), ("channels", "Source channels", "")):
        counts = sum((Counter(split[key]) for split in splits.values()), Counter())
        if len(counts) > 1 or (key == "channels" and set(counts) - {"1"}):
            told = [f"{value}{unit} ({phrases.count(rows, 'row')})" for value, rows in counts.most_common(_NAMES)]
            say(f"{title}: {', '.join(told)}")
    if short := sum(split.get("short_of_level", 0) for split in splits.values()):
        say(f"Level: {phrases.count(short, 'row')} got less gain than --level asks, since more would clip.")
    if reasons := sum((Counter(split["reasons"]) for split in splits.values()), Counter()):
        say("\nRejected, as listed in ", plain(f"{out}/rejects.jsonl"), ":")
        examples = _first_rejects(Path(out, "rejects.jsonl").expanduser(), {*filter(is_fault, reasons)})
        for reason, count in reasons.most_common():
            remedy = "As --drop asked." if reason in DROPPABLE else REMEDIES[reason]
            say(f"{count:>7,} ", plain(reason, "bold"), "  ", plain(remedy, "dim"))
            if reason in examples:
                say(plain(f"        {'Such as ' * (count > 1)}{examples[reason]}"[:_LINE]))
    if doubts := verdict.get("doubts"):
        told = [f"{kind} ({phrases.count(rows, 'row')})" for kind, rows in doubts.items()]
        say(f"\nKept, but in doubt: {', '.join(told)}. The report and `hfspeech check` name the rows.")
    say("\nReport: ", plain(f"{out}/report.html"), "\nLoad it with:")
    show_loading(out)
    _show_verdict(out, verdict, phrases.sample(summary.get("sample")))


def _first_rejects(path: Path, reasons: set[str]) -> dict[str, str]:
    """Where and why, for each reason. A copy from the Hub has no list, and a user may have edited theirs."""
    found: dict[str, str] = {}
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError), path.open("rb") as lines:
        for reject in map(json.loads, itertools.takewhile(lambda _: len(found) < len(reasons), lines)):
            if reject["reason"] in reasons:
                found.setdefault(reject["reason"], f"{reject['source']}: {reject['detail']}")
    return found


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


def _show_splits(splits: SplitFigures, *, has_tokens: bool = True) -> None:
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
            f"{split['unknown_rate']:.2%}" if has_tokens else "-",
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
        say(plain(f"  {command}", "cyan"))
    say(verdict["totals"])
    if verdict["heavy_loss"]:
        say(plain(verdict["heavy_loss"], "bold white on red"))
