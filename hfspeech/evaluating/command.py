"""`hfspeech evaluate`. What it needs to run is imported inside, so that --help stays fast."""

import json
from typing import Any

import click
from rich import box
from rich.console import Console
from rich.table import Table

import hfspeech
from hfspeech.evaluating.lines import table_of
from hfspeech.options import FOR_READING, OPTIONS, flags_of
from hfspeech.terminal import plain, say

_GROUPS, _ROWS, _LINE = 5, 3, 200


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--model", required=True, metavar="MODEL", help="A recogniser, on the Hub or in a folder.")
@click.option("--json", "as_json", is_flag=True, help="Print every figure and row as JSON.")
@click.option("--report", metavar="FILE.html", help="Write a report, with the worst rows to play.")
@click.option("--language", metavar="CODE", help="For the rows that name none.")
@click.option("--device", metavar="NAME", help="Such as cpu or cuda:1. Default: a GPU, if there is one.")
@click.option("--int8", is_flag=True, help="Run the model in 8 bits: faster on some CPUs, but a few words change.")
def evaluate(inputs: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Score a recogniser, by words and by characters.

    An INPUT is a finished corpus, whose held-out splits are scored, or any [SPLIT=]MANIFEST. If interrupted, run it
    again to go on.
    """
    result = hfspeech.evaluate(inputs, **{name: value for name, value in flags.items() if value not in (None, ())})
    if as_json:
        print(json.dumps(result, indent=1))
        return
    titles, lines = table_of(result["splits"], _GROUPS)
    table = Table(titles[0], box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in titles[1:]:
        table.add_column(title, justify="right", no_wrap=True)
    for line in lines:
        table.add_row(*map(plain, line))
    Console().print(table)
    say("Case, punctuation and how numbers are written count only in the exact score.")
    if result["int8"]:
        say("The model ran in 8 bits. For its own score, leave out --int8.")
    for row in sorted((row for row in result["rows"] if row["cer"]), key=lambda row: -row["cer"])[:_ROWS]:
        say("\n", plain(row["id"], "bold"), f"  CER {row['cer']:.0%}")
        say(plain(f"  text:  {row['text']}"[:_LINE]), "\n", plain(f"  heard: {row['heard']}"[:_LINE]))
    if flags["report"]:
        say("\nReport: ", plain(flags["report"]))


evaluate.params += [
    click.Option([*flags_of(name), name], metavar=option.metavar, multiple=option.repeats, help=option.help)
    for name, option in OPTIONS.items()
    if name in FOR_READING
]
