"""The conditions of `--where`, such as `up_votes >= 2`. They are parsed, and never evaluated as code."""

import contextlib
import operator
import re
from dataclasses import dataclass
from typing import Any

from hfspeech import tables
from hfspeech.errors import HfspeechError
from hfspeech.manifests import fields

_CONDITION = re.compile(r"\s*([^<>=!]+?)\s*(<=|>=|!=|==|=|<|>|\sin(?=[\s\[(]))\s*([^<>=!\s].*?)\s*", re.DOTALL | re.I)
_ITEM = re.compile(r"""\s*("[^"]*"|'[^']*'|[^,]+)\s*(?:,|\Z)""")
_OPERATOR_SIGN = re.compile(r"[<>=]")  # in a value, a sign of a second condition
_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Condition:
    text: str  # as the user wrote it
    field: str
    operator: str  # `in` for `=` too
    values: tuple[tuple[str, float | None], ...]  # each as text, and as a number if it is an unquoted one

    def holds(self, cell: Any) -> bool:
        """An empty cell meets only `!=`."""
        if cell is None:
            return self.operator == "!="
        text, number = str(tables.as_text(cell)).strip(), _number(cell)
        if self.operator in _ORDER:
            wanted, wanted_number = self.values[0]
            if wanted_number is None:
                return bool(text) and _ORDER[self.operator](text, wanted)
            return number is not None and _ORDER[self.operator](number, wanted_number)
        is_listed = any(
            text.lower() == wanted.lower() if wanted.lower() in ("true", "false") else text == wanted
            for wanted, _ in self.values
        ) or (number is not None and number in (wanted for _, wanted in self.values))
        return is_listed == (self.operator == "in")


def parse_condition(text: str) -> Condition:
    match = _CONDITION.fullmatch(text) if len(text) < 100_000 else None
    if match is None or (match[3][0] not in "'\"" and _OPERATOR_SIGN.search(match[3])):
        raise HfspeechError(
            f"Cannot read --where {text!r:.200}. Write one FIELD OP VALUE in quotes, such as 'up_votes >= 2' or "
            "'accent in us,uk'. OP is one of = != < <= > >= in. For several conditions, repeat the flag."
        )
    name, sign, value = match[1], match[2].strip().lower(), match[3]
    items = _ITEM.findall(value.strip("[]()")) if sign == "in" else [value]
    return Condition(text, name, "in" if sign in ("=", "==") else sign, tuple(map(_value, items)))


def _value(item: str) -> tuple[str, float | None]:
    item = item.strip()
    if len(item) > 1 and item[0] == item[-1] and item[0] in "'\"":
        return item[1:-1], None
    return item, _number(item)


def _number(value: Any) -> float | None:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        return fields.number(value)
    return None
