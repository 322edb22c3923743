"""Turning an option's value, as typed in a shell, in YAML or in Python, into its one form. Bad values raise."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

import msgspec

from hfspeech.errors import HfspeechError

Parser = Callable[[Any], Any]

CMVN_MODES = ("global", "speaker", "utterance", "none")


def of_type(kind: Any) -> Parser:
    return lambda value: msgspec.convert(value, kind, strict=False)


def one_of(*names: str) -> Parser:
    return lambda value: msgspec.convert(lower_case(value), Literal[names])


def list_of(kind: Any) -> Parser:
    """From a list, or from its items joined by commas."""

    def parse(value: Any) -> list[Any]:
        if isinstance(value, str | float | int):
            value = [part.strip() for part in str(value).split(",") if part.strip()]
        return msgspec.convert(value, list[kind], strict=False)

    return parse


text = of_type(str)
names = list_of(str)
count = of_type(Annotated[int, msgspec.Meta(gt=0, lt=2**31)])
length = of_type(Annotated[float, msgspec.Meta(ge=0)])
positive = of_type(Annotated[float, msgspec.Meta(gt=0)])


def conditions(value: Any) -> list[str]:
    """One or several. A comma belongs to its condition."""
    return [each for each in of_type(list[str])([value] if isinstance(value, str) else value) if each.strip()]


def lower_case(value: Any) -> str:
    return text(value).lower()


def switch(value: Any) -> bool:
    return value != "no" and msgspec.convert(value, bool, strict=False)


def cmvn(value: Any) -> str:
    """A mode in lower case, or a path as it is."""
    return lower_case(value) if lower_case(value) in CMVN_MODES else value


def shares(value: Any) -> dict[str, float]:
    if not isinstance(value, dict) and not hasattr(value, "items"):
        value = dict(part.partition("=")[::2] for part in names(value))
    parsed = of_type(dict[str, Annotated[float, msgspec.Meta(gt=0, lt=1)]])(value)
    if round(sum(parsed.values()), 12) >= 1:
        raise HfspeechError("The shares in --split add up to 1 or more, which leaves nothing to train on.")
    return parsed


def speeds(value: Any) -> list[float]:
    parsed = list_of(Annotated[float, msgspec.Meta(ge=0.5, le=2)])(value)
    if len(set(parsed)) < len(parsed):
        raise HfspeechError("--speed-perturb lists a factor twice. List each once.")
    return parsed


def rules(value: Any) -> list[Any]:
    from hfspeech.text.normalize import parse_rules  # not for --help

    return of_type(list[str | dict[str, str]])(parse_rules(value))


def columns(value: Any) -> dict[str, str]:
    from hfspeech.manifests.fields import parse_columns  # not for --help

    return parse_columns(value)
