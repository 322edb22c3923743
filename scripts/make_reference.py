"""Write docs/options.md from the commands' flags, and docs/reference.md from the public names' docstrings."""

import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

import hfspeech
from hfspeech.cli import app
from hfspeech.options import OPTIONS

DOCS = Path(__file__).parents[1] / "docs"
MADE_BY = "<!-- Made by scripts/make_reference.py. Change the source, and run that. -->"


def options_page() -> Iterator[str]:
    yield "# Commands and options"
    yield (
        "Each flag of `prepare` and `check` is also a keyword of the Python function, with `_` for `-`. Those outside "
        "the group Run are keys of a [recipe](prepare.md#recipes) too. `check` takes the options marked ✓."
    )
    for name, command in app.commands.items():
        yield f"## hfspeech {name}"
        yield f"`hfspeech {name} {' '.join(command.collect_usage_pieces(click.Context(command)))}`"
        yield inspect.cleandoc(command.help or "")
        groups = defaultdict(list)
        for option in (parameter for parameter in command.params if isinstance(parameter, click.Option)):
            declared = OPTIONS.get(option.name or "") if name in ("prepare", "check") else None
            if declared and name == "check":
                continue
            flags = ", ".join(f"`{flag}{f' {option.metavar}' if option.metavar else ''}`" for flag in option.opts)
            mark = " ✓" if declared and not declared.prepare_only else ""
            groups[declared.group if declared else "Run"].append(f"| {flags}{mark} | {_cell(option.help or '')} |")
        for group, rows in groups.items():
            yield "\n".join([f"| {group} | |", "|---|---|", *rows])


def _cell(text: str) -> str:
    return re.sub(r"([|<>*])", r"\\\1", text)


def reference_page() -> Iterator[str]:
    yield "# Python reference"
    yield (
        "Every public name. The examples run in a checkout, after `from hfspeech import *`. "
        "`**options` are [the commands' flags](options.md)."
    )
    public = {name: getattr(hfspeech, name) for name in sorted(dir(hfspeech), key=str.lower)}
    for name, value in public.items():
        if inspect.isfunction(value):
            yield from _entry("##", name, value)
        elif inspect.isclass(value):
            yield from _entry("##", name, value)
            for method, function in inspect.getmembers(value, inspect.isroutine):
                is_ours = (getattr(function, "__module__", None) or "").startswith("hfspeech")
                if is_ours and function.__doc__ and (method == "__call__" or not method.startswith("_")):
                    yield from _entry("###", f"{name}.{method}", function)
        elif inspect.ismodule(value):
            yield f"## {name}"
            yield _as_markdown(value.__doc__ or "")
            for member in value.__all__:
                yield from _entry("###", f"{name}.{member}", getattr(value, member))
    constants = {name: value for name, value in public.items() if isinstance(value, str | int)}
    yield "## Constants"
    yield ", ".join(f"`{name}` is `{value!r}`" for name, value in constants.items()) + "."


def _entry(level: str, name: str, value: Callable[..., Any]) -> Iterator[str]:
    yield f"{level} {name.replace('__call__', '`__call__`')}"
    if not (inspect.isclass(value) and issubclass(value, Exception)):
        signature = inspect.signature(value)
        shown = [
            parameter.replace(annotation=parameter.empty)
            for parameter in signature.parameters.values()
            if parameter.name != "self"
        ]
        yield f"`{name.rpartition('.')[2]}{inspect.Signature(shown)}`"
    if value.__doc__:
        yield _as_markdown(value.__doc__)


def _as_markdown(docstring: str) -> str:
    return "\n\n".join(_paragraph(text) for text in inspect.cleandoc(docstring).split("\n\n"))


def _paragraph(text: str) -> str:
    """Markdown would run a section's indented lines together, so each kind gets a form of its own."""
    heading, _, body = text.partition("\n")
    body = textwrap.dedent(body)
    if heading == "Args:":
        return re.sub(r"^(\w[\w, ]*):", r"- `\1`:", body, flags=re.MULTILINE)
    if heading == "Returns:":
        return f"**Returns:** {body}"
    return f"```pycon\n{text}\n```" if text.startswith(">>>") else text


def pages() -> dict[str, str]:
    made = {"options.md": options_page(), "reference.md": reference_page()}
    return {name: "\n\n".join([MADE_BY, *parts]) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        (DOCS / page).write_text(text, encoding="utf-8")
