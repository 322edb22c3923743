"""`hfspeech segment`. What it needs to run is imported inside, so that --help stays fast."""

import shlex
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click
from rich import box
from rich.console import Console
from rich.table import Table

from hfspeech.errors import RunError
from hfspeech.segmenting.segment_options import SegmentOptions
from hfspeech.terminal import plain

if TYPE_CHECKING:
    from hfspeech.segmenting.segment_run import SegmentSummary

_SHOWN_SPEAKERS = 20


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--out", required=True, metavar="FILE.jsonl", help="The manifest to write.")
def segment(inputs: tuple[str, ...], out: str, **flags: Any) -> None:
    """Cut long recordings into a manifest for `prepare`.

    An INPUT is an audio or subtitle file, a folder of them, or a manifest. If interrupted, run it again to go on.
    """
    options = SegmentOptions(**flags)
    from hfspeech.segmenting.segment_run import SegmentSummary, rejects_path, write_manifest

    summary = SegmentSummary()
    write_manifest(inputs, out, options, on_outcome=summary.add)
    console = Console(soft_wrap=True)
    console.print(_table(summary))
    if summary.speakers and (options.speakers or options.like):
        console.print(_speakers_table(summary))
    if summary.reasons:
        console.print(plain(f"Left out, each listed in {rejects_path(out)}:"))
    for reason, count in summary.reasons.most_common():
        example = f" {'such as ' if count > 1 else ''}{summary.examples[reason]}"
        console.print(f"{count:>7,}", plain(reason, "bold"), plain(example[:300], "dim"))
    if not summary.rows:
        raise RunError(f"No row was kept. {next(iter(summary.examples.values()), 'The input is empty').rstrip('.')}.")
    if summary.unlabelled_rows:
        console.print(f"Rows without text: {summary.unlabelled_rows:,}. Write it in, or pass --transcribe MODEL.")
    console.print(
        plain(f"Next: hfspeech prepare {shlex.quote(out)}{' --unit text' if options.like else ''} --out corpus")
    )
    if options.like:
        console.print(plain("Then, for a voice trainer such as F5-TTS: hfspeech export corpus --to f5 --out for-f5"))


segment.params += [
    click.Option([f"--{option.name.replace('_', '-')}"], default=option.default, **option.metadata)
    for option in fields(SegmentOptions)
]


def _speakers_table(summary: "SegmentSummary") -> Table:
    table = Table("Voice", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in ("Rows", "Hours"):
        table.add_column(title, justify="right")
    table.add_column("Listen to")
    most_first = sorted(summary.speakers.items(), key=lambda item: -item[1].seconds)
    for name, own in most_first[:_SHOWN_SPEAKERS]:
        table.add_row(plain(name), f"{own.rows:,}", _hours(own.seconds), plain(own.example))
    if rest := [own for _, own in most_first[_SHOWN_SPEAKERS:]]:
        rows, seconds = sum(own.rows for own in rest), sum(own.seconds for own in rest)
        table.add_row(f"{len(rest):,} more", f"{rows:,}", _hours(seconds))
    return table


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.3f}"


def _table(summary: "SegmentSummary") -> Table:
    table = Table("Text", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in ("Recordings", "Rows", "Hours in", "Hours kept", "Text placed"):
        table.add_column(title, justify="right")
    for kind, totals in summary.totals.items():
        hours = map(_hours, (totals.seconds_in, totals.seconds_kept))
        placed = f"{totals.letters_kept / totals.letters_in:.1%}" if totals.letters_in else "-"
        table.add_row(kind, f"{totals.recordings:,}", f"{totals.rows:,}", *hours, placed)
    for reason in ("several_voices", "other_speaker"):
        if seconds := summary.seconds_lost[reason]:
            table.add_row(f" {reason}", "", "", _hours(seconds), "-", "")
    return table
