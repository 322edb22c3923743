"""What the user asked for, and what the resolver has made of it so far."""

import difflib
import os
from collections.abc import Mapping
from typing import Any

import msgspec

from hfspeech.errors import HfspeechError
from hfspeech.recipe.options import OPTIONS, SYNONYMS, flag

Values = dict[str, Any]  # by the option's name, each in its parsed form

_INPUT_TEXTS = ("path", "name", "split", "language")
_INPUT_OPTIONS = ("format", "audio_root", "columns", "alignments", "where", "max_hours")


def parse_options(options: Mapping[Any, Any]) -> Values:
    """From any spelling of the names and any form of the values. None counts as not given."""
    parsed = {}
    for spelled, value in options.items():
        name = option_name(spelled)
        if value is None:
            continue
        if name not in OPTIONS:
            close = difflib.get_close_matches(name, OPTIONS, 1)
            raise HfspeechError(f"Unknown option {name!r}.{f' Did you mean {close[0]!r}?' if close else ''}")
        try:
            parsed[name] = OPTIONS[name].parse(os.fspath(value) if isinstance(value, os.PathLike) else value)
            msgspec.json.encode(parsed[name], enc_hook=os.fspath)  # fails on text that is not Unicode
        except (msgspec.ValidationError, AttributeError, TypeError, UnicodeError) as error:
            raise HfspeechError(
                f"{flag(name)} cannot be used: {error}. `hfspeech prepare --help` says what it takes."
            ) from None
    if "inputs" in parsed:
        parsed["inputs"] = [_parse_input(entry, number) for number, entry in enumerate(parsed["inputs"], 1)]
    return parsed


def _parse_input(entry: Mapping[str, Any], number: int) -> Values:
    spelled = {option_name(key): value for key, value in entry.items() if value is not None}
    if unknown := [key for key in spelled if key not in (*_INPUT_TEXTS, *_INPUT_OPTIONS)]:
        known = ", ".join([*_INPUT_TEXTS, *_INPUT_OPTIONS])
        raise HfspeechError(f"Input {number} of the recipe cannot have {unknown[0]!r}. An input has: {known}.")
    texts = {key: str(spelled.pop(key)) for key in _INPUT_TEXTS if key in spelled}
    return texts | parse_options(spelled)


def option_name(spelled: object) -> str:
    name = str(spelled).lower().replace("-", "_")
    return SYNONYMS.get(name, name)


class Choices:
    """Each option's value. What the user gave beats what other options imply, and that beats a default.

    `remembered` are the defaults that a saved recipe spells out: they stand unless something implies otherwise.
    """

    def __init__(self, flags: Values, recipe: Values, remembered: Values) -> None:
        self.flags, self.remembered = flags, remembered
        self.given = recipe | flags
        self.values = {name: option.default for name, option in OPTIONS.items()} | remembered | self.given
        self.warnings: list[str] = []

    def __getitem__(self, name: str) -> Any:
        return self.values[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self.values[name] = value

    def imply(self, name: str, value: Any) -> None:
        if name not in self.given:
            self.values[name] = value

    def have_no_effect(self, names: str, circumstance: str) -> None:
        """Warn of each of these options, separated by spaces, that the user set to anything but its default."""
        for name in names.split():
            if name in self.given and self.given[name] != OPTIONS[name].default:
                self.warnings.append(f"{flag(name)} has no effect {circumstance}.")
