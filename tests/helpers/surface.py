"""The public surface as data: each function's and method's parameters, and each command's flags."""

import inspect

import hfspeech


def _parameters(function):
    found = inspect.signature(function).parameters.values()
    return [[item.name, item.kind.name, None if item.default is item.empty else repr(item.default)] for item in found]


def signatures():
    public = {name: getattr(hfspeech, name) for name in hfspeech.__all__}
    public |= {f"level.{name}": getattr(hfspeech.level, name) for name in hfspeech.level.__all__}
    for name, kind in [(name, value) for name, value in public.items() if inspect.isclass(value)]:
        for member, value in inspect.getmembers(kind, inspect.isroutine):
            is_ours = (getattr(value, "__module__", None) or "").startswith("hfspeech")
            if is_ours and (member in ("__init__", "__call__") or not member.startswith("_")):
                public[f"{name}.{member}"] = value
    return {name: _parameters(value) if inspect.isroutine(value) else [] for name, value in public.items()}


def flags(app):
    """For each command, whether each flag is a switch, and whether it may be repeated."""
    return {
        name: {flag: [item.is_flag, item.multiple] for item in command.params for flag in item.opts if flag[0] == "-"}
        for name, command in app.commands.items()
    }
