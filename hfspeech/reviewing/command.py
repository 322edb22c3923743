"""`hfspeech review`. What it needs to run is imported inside, so that --help stays fast."""

from typing import Any

import click

from hfspeech.errors import import_extra
from hfspeech.options import OPTIONS, flags_of

_READING = ("format", "audio_root", "columns", "channel", "language")
_HELP = {"language": "The language of the rows that name none, so that a number and its reading count as the same."}


@click.command()
@click.argument("inputs", nargs=-1, metavar="[SPLIT=]INPUT...")
@click.option("--out", required=True, metavar="FILE.jsonl", help="The corrections file to write, or to go on with.")
@click.option("--findings", metavar="FILE.json", help="A saved `check --json` or `evaluate --json`, to start from.")
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="Default: 8642, or any free one if it is taken."
)
@click.option("--config", metavar="FILE", help="A recipe.yaml to take the inputs, and how to read them, from.")
def review(
    inputs: tuple[str, ...], out: str, findings: str | None, port: int | None, config: str | None, **flags: Any
) -> None:
    """Listen to rows and correct them, on a local page.

    Give the INPUTs as you give them to `prepare`, which applies the file with --corrections. They are never changed.
    """
    for module in ("flask", "waitress"):
        import_extra(module, "review", "hfspeech review")
    from hfspeech.reviewing.serving import serve

    reading = {name: value for name, value in flags.items() if value not in (None, ())}
    serve(inputs or None, out, findings=findings, port=port, config=config, reading=reading)


review.params += [
    click.Option(
        [*flags_of(name), name], multiple=option.repeats, help=_HELP.get(name, option.help), metavar=option.metavar
    )
    for name, option in OPTIONS.items()
    if name in _READING
]
