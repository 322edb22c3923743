"""What to call the inputs, and how to name them again in a command."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hfspeech.audit.verdict import Situation
from hfspeech.files import PathLike
from  import HUB_PREFIX
from hfspeech.recipe.options import OPTIONS, SYNONYMS, flags_of

_NAMELESS = "The corpus"


def named_sources(manifests: Any) -> list[tuple[str, Any]]:
    """Each path or dataset, with the split that it was given for, or an empty name."""
    given = manifests.items() if isinstance(manifests, Mapping) else [("", manifests)]
    named = []
    for split, sources in given:
        for source in sources if isinstance(sources, list | tuple) else [sources]:
            has_split = isinstance(source, str) and "=" in source and not Path(source).exists()
            named.append(source.partition("=")[::2] if has_split else (str(split), source))
    return named


def corpus_name(manifests: Any) -> str:
    """The Hub's name for the inputs, or that of the folder which holds them. It gives away no more of a local path."""
    sources = [os.fspath(source) for _, source in named_sources(manifests) if isinstance(source, str | os.PathLike)]
    if on_hub := [source.removeprefix(HUB_PREFIX) for source in sources if source.startswith(HUB_PREFIX)]:
        return ", ".join(dict.fromkeys(on_hub))
    paths = [Path(os.path.abspath(Path(source).expanduser())) for source in sources]  # noqa: PTH100 - links stay
    if not paths:
        return _NAMELESS
    folder = Path(os.path.commonpath([path.parent if path.is_file() else path for path in paths]))
    if Path.home().is_relative_to(folder):  # whose name would be the user's, or nothing
        return ", ".join(dict.fromkeys(path.name for path in paths if path != folder)) or _NAMELESS
    return folder.name


def situation_of(
    manifests: Any, config: PathLike | None, listen: str | None, options: Mapping[str, Any], dropped: Sequence[str]
) -> Situation:
    """The commands that check and prepare these inputs with these options."""
    inputs = []
    for split, source in named_sources(manifests):
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else "MANIFEST"
        inputs.append(f"{split}={path}" if split else f"./{path}" if path.startswith("-") else path)
    if config:
        inputs += ["--config", os.fspath(config)]
    check, prepare = ["hfspeech", "check", *inputs], ["hfspeech", "prepare", *inputs]
    for keyword, value in options.items():
        name = SYNONYMS.get(keyword, keyword)
        if name != "limit":  # a sample was checked, but all is to be built
            prepare += _flags(name, value)
        if not OPTIONS[name].prepare_only:
            check += _flags(name, value)
    if listen:
        check += ["--listen", listen]
    return Situation("manifests", shlex.join([*prepare, "--out", "corpus"]), shlex.join(check), dropped)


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
