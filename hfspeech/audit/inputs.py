"""What to call the inputs, and how to name them again in a command."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hfspeech.audit.verdict import Situation
from hfspeech.files import absolute
from hfspeech.options import OPTIONS, flags_of
from hfspeech.plan.rows import Input
from hfspeech.recipe.request import Request

NAMELESS = "The corpus"


def corpus_name(inputs: Sequence[Input]) -> str:
    """The inputs' own names, or that of the folder which holds them. It gives away no more of a local path."""
    sources = [os.fspath(entry.source) for entry in inputs if isinstance(entry.source, str | os.PathLike)]
    on_hub = [source.split("/", 3)[-1] for source in sources if source.startswith("hf://")]
    if names := [entry.name for entry in inputs if entry.name] or on_hub:
        return ", ".join(dict.fromkeys(names))
    paths = [absolute(source) for source in sources]
    if not paths:
        return NAMELESS
    folder = Path(os.path.commonpath([path.parent if path.is_file() else path for path in paths]))
    if Path.home().is_relative_to(folder):  # whose name would be the user's, or nothing
        return ", ".join(dict.fromkeys(path.name for path in paths if path != folder)) or NAMELESS
    return folder.name


def situation_of(request: Request, named: Sequence[Input], listen: str | None) -> Situation:
    """The commands that check and prepare these inputs with these options."""
    inputs = [] if request.manifests is None else [_argument(entry) for entry in named]
    if request.config:
        inputs += ["--config", os.fspath(request.config)]
    check, prepare = ["hfspeech", "check", *inputs], ["hfspeech", "prepare", *inputs]
    for name, value in request.flags.items():
        if name not in ("limit", "inputs"):  # a sample was checked, but all is to be built; inputs have no flag
            prepare += _flags(name, value)
        if name != "inputs" and not OPTIONS[name].prepare_only:
            check += _flags(name, value)
    if listen:
        check += ["--listen", listen]
    return Situation(
        "manifests", shlex.join([*prepare, "--out", "corpus"]), shlex.join(check), request.chosen.get("drop", [])
    )


def _argument(entry: Input) -> str:
    path = os.fspath(entry.source) if isinstance(entry.source, str | os.PathLike) else "MANIFEST"
    if entry.split:
        return f"{entry.split}={path}"
    return f"./{path}" if path.startswith("-") else path


def _flags(name: str, value: Any) -> list[str]:
    flag = flags_of(name)[0]
    if value is None or isinstance(value, bool):
        return [flag] if value else []
    if isinstance(value, Mapping):
        value = [f"{key}={item}" for key, item in value.items()]
    items = [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]
    if OPTIONS[name].repeats:
        return [word for item in items for word in (flag, item)]
    return [flag, ",".join(items)] if items else []
