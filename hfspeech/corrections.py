"""The file of corrections that `review` writes and `prepare --corrections` applies: JSON Lines, a row on each."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from hfspeech.errors import HfspeechError
from hfspeech.files import PathLike, read_lines, write_durably


class Correction(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What is None stays as it is."""

    id: str
    split: str | None = None  # needed only where several splits have the id
    was: str | None = None  # the text that the row had
    text: str | None = None
    speaker: str | None = None  # empty for none
    offset: Annotated[float, msgspec.Meta(ge=0, le=math.ldexp(1, 32))] | None = None  # seconds into the source's file
    duration: Annotated[float, msgspec.Meta(gt=0, le=math.ldexp(1, 32))] | None = None
    drop: bool = False

    def is_for(self, *texts: str | None) -> bool:
        """Whether `was` is one of these, white space and Unicode form apart."""
        return self.was is None or _loosely(self.was) in {_loosely(text) for text in texts if text is not None}

    def shares_row(self, other: "Correction") -> bool:
        """Inputs may use one id for different rows, which only `was` tells apart."""
        return (self.split, self.id) == (other.split, other.id) and (other.was is None or self.is_for(other.was))

    def after(self, earlier: "Correction") -> "Correction":
        """With what only the earlier one says, but for a drop, which a later correction takes back."""
        return msgspec.convert(
            msgspec.to_builtins(earlier) | msgspec.to_builtins(self) | {"drop": self.drop}, Correction
        )


def _loosely(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).split())


def read_corrections(path: PathLike) -> list[Correction]:
    """One for each row. Where lines name the same row, each later one adds to those before."""
    merged: list[Correction] = []
    places: dict[str, list[int]] = defaultdict(list)  # in `merged`, by id
    for number, line in enumerate(read_lines(path), 1):
        if line := line.removeprefix("\ufeff").strip():
            try:
                fields = msgspec.json.decode(line, type=dict)
                fields |= {name: str(fields[name]) for name in ("id", "speaker") if type(fields.get(name)) is int}
                correction = msgspec.convert(fields, Correction)
            except (msgspec.DecodeError, RecursionError) as error:
                raise HfspeechError(
                    f"{path}:{number}: {error}. A line is a JSON object with `id`, and any of `text`, `speaker`, "
                    "`offset`, `duration`, `drop`, `was` and `split`."
                ) from None
            if same := [at for at in places[correction.id] if merged[at].shares_row(correction)]:
                earlier = merged[same[-1]]
                was = correction.was if earlier.was is None else earlier.was
                merged[same[-1]] = msgspec.convert(msgspec.to_builtins(earlier) | fields | {"was": was}, Correction)
            else:
                places[correction.id].append(len(merged))
                merged.append(correction)
    return merged


def by_id(corrections: Iterable[Correction]) -> defaultdict[str, list[Correction]]:
    grouped = defaultdict(list)
    for correction in corrections:
        grouped[correction.id].append(correction)
    return grouped


def as_lines(corrections: Iterable[Correction]) -> bytes:
    return msgspec.json.Encoder().encode_lines(corrections)


def write_corrections(path: Path, corrections: Iterable[Correction]) -> None:
    write_durably(path, as_lines(corrections))
