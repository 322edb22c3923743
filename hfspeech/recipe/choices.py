"""What the user asked for, and what the resolver has made of it so far."""

from typing import Any

from hfspeech.options import OPTIONS, Values, flag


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
