"""What the commands print. Users' text goes through `plain`, so it cannot be markup or steer the terminal."""

import contextlib
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hfspeech.audit.kinds import DROPPABLE, REMEDIES, severity
from hfspeech.errors import HfspeechError, HfspeechWarning, RunError

_EXAMPLES = 3


def plain(text: object, style: str = "") -> Text:
    return Text(
        "".join(character if character.isprintable() else ascii(character)[1:-1] for character in str(text)), style
    )


def _say(*parts: Text | str, stderr: bool = False) -> None:
    Console(stderr=stderr, soft_wrap=True).print(Text.assemble(*parts))


@contextlib.contextmanager
def reporting_errors() -> Iterator[None]:
    """Turn our errors into a message and an exit status, and warnings into one line each."""

    def show(message: Warning | str, *_: Any) -> None:
        _say(plain("Warning: ", "yellow"), plain(message), stderr=True)

    with warnings.catch_warnings():
        warnings.simplefilter("default", HfspeechWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            yield
        except (HfspeechError, OSError) as error:
            _say(plain("Error: ", "bold red"), plain(error), stderr=True)
            sys.exit(2 if isinstance(error, HfspeechError) and not isinstance(error, RunError) else 1)
        except KeyboardInterrupt:
            _say("Interrupted. `prepare` and `push` go on from here when run again.", stderr=True)
            sys.exit(130)


def _show_splits(splits: dict[str, Any]) -> None:
    table = Table("Split", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in ("Rows", "Hours", "Speakers", "Rejected", "Unknown tokens"):
        table.add_column(title, justify="right")
    for name, split in splits.items():
        hours = f"{split['hours']:,.{2 if split['hours'] >= 1 else 3}f}"
        counts = f"{split['written']:,}", hours, f"{split['speakers']:,}" if split["speakers"] else "-"
        table.add_row(plain(name), *counts, f"{split['rejected']:,}", f"{split['unknown_rate']:.2%}")
    Console().print(table)


def show_corpus(summary: dict[str, Any], out: str) -> None:
    splits = summary["splits"]
    _show_splits(splits)
    for key, title, unit in (("sampling_rates", "Source rates", " Hz"), ("channels", "Source channels", "")):
        counts = sum((Counter(split[key]) for split in splits.values()), Counter())
        if len(counts) > 1 or (key == "channels" and set(counts) - {"1"}):
            _say(
                f"{title}: "
                + ", ".join(f"{value}{unit} ({_count(rows, 'row')})" for value, rows in counts.most_common(8))
            )
    if reasons := sum((Counter(split["reasons"]) for split in splits.values()), Counter()):
        _say("\nRejected, each listed in ", plain(f"{out}/rejects.jsonl"), ":")
        for reason, count in reasons.most_common():
            remedy = "As --drop asked." if reason in DROPPABLE else REMEDIES[reason]
            _say(f"{count:>7,} ", plain(reason, "bold"), "  ", plain(remedy, "dim"))
    _say("\nReport: ", plain(f"{out}/report.html"), "\nLoad it with:")
    show_loading(out)


def show_loading(name: str) -> None:
    _say("  import datasets, hfspeech")
    _say(plain(f"  dataset = datasets.load_dataset({name!r})"))
    _say(plain(f"  processor = hfspeech.load_processor({name!r})"))


def show_findings(result: dict[str, Any]) -> None:
    _show_splits(result["splits"])
    by_kind = defaultdict(list)
    for finding in result["findings"]:
        by_kind[finding["kind"]].append(finding)
    for kind in (kind for kind in REMEDIES if kind in by_kind):
        found, level = by_kind[kind], severity(kind)
        _say(
            "\n",
            plain(f"{level}: {kind}", "bold red" if level == "error" else "bold yellow"),
            f", {_count(len(found), 'row')}",
        )
        for finding in found[:_EXAMPLES]:
            name = f" ({finding['id']})" if finding["id"] else ""
            _say(plain(f"  {finding['split']}, {finding['source']}{name}: {finding['detail']}"[:300]))
        _say(plain(f"  {REMEDIES[kind]}", "dim"))
    levels = Counter(finding["severity"] for finding in result["findings"])
    _say(
        f"\n{_count(levels['error'], 'error')}, {_count(levels['warning'], 'warning')}."
        if levels
        else "\nNo problems found."
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
