"""Dividing a manifest's rows as its own `split` column says."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping

from hfspeech.errors import ManifestError
from hfspeech.manifests import embedded, fields, split_names
from hfspeech.manifests.embedded import Fields
from hfspeech.manifests.manifest import Record
from hfspeech.manifests.sources import Source

UNASSIGNED = "unassigned"
_MOST_SPLITS = 100


def divide(source: Source) -> dict[str, Source]:
    """A source for each split's rows, or nothing if there is no such column, or it only ever says train."""
    chosen, names = source.manifest.options.columns, source.field_names()
    if chosen.get("split") and not fields.keys_for("split", names, chosen) and source.manifest.path.is_file():
        names = sorted({key for record in source.skim([]) for key in record})  # the first rows may lack it
    if "split" not in chosen and embedded.is_ours(names) and "split" not in names:
        chosen = {"split": "manifest_split"}
    field = next(iter(fields.keys_for("split", names, chosen)), None)
    if field is None:
        return {}
    is_guess = "split" not in source.manifest.options.columns
    if source.is_remote and is_guess:
        seen = _splits_in(source.glance([field]), field)
        if not any(map(split_names.begins_as_split, seen)) and seen != [UNASSIGNED]:
            return {}
        if len(seen) == 1 and not split_names.begins_as_held_out(seen[0]):
            return {"train": Part(source, field, seen[0], seen)}  # it stops if a later row says otherwise
    splits = _splits_in(source.skim([field]), field)
    if all(split.startswith("train") for split in splits):
        return {}
    if is_guess and not any(map(split_names.begins_as_split, splits)):
        return {}  # the word means something else here
    if len(splits) > _MOST_SPLITS:
        raise ManifestError(f"{source.place}: `{field}` names over {_MOST_SPLITS} splits. Pass --column split=.")
    splits.sort(key=lambda split: (not split.startswith("train"), not split_names.begins_as_held_out(split), split))
    return {split: Part(source, field, split, splits) for split in splits}


def _splits_in(records: Iterator[Fields] | list[Fields], field: str) -> list[str]:
    return list(dict.fromkeys(_split_of(str(record.get(field))) for record in records))


@functools.lru_cache(maxsize=1024)
def _split_of(value: str) -> str:
    name = re.sub(r"\W+", "_", value.lower()).strip("_")
    return UNASSIGNED if name in ("", "none", "nan", "null", "na", "n_a") else name


class Part(Source):
    """The rows of one split. Records too broken to say which they are in go with the first of `splits`."""

    def __init__(self, whole: Source, field: str, split: str, splits: list[str]) -> None:
        self._whole, self._field, self._split, self._splits = whole, field, split, splits
        self.manifest, self.place, self.is_remote = whole.manifest, whole.place, whole.is_remote
        self.name = f"{whole.name} ({field} = {split})"

    @property
    def format(self) -> str:
        return self._whole.format

    @property
    def language(self) -> str | None:
        return self._whole.language

    def records(self) -> Iterator[Record]:
        for source, record in self._whole.records():
            split = self._splits[0]
            if isinstance(record, dict):  # --column asks that each part have the field
                split = _split_of(str(record.setdefault(self._field, None)))
            if split == self._split:
                yield source, record
            elif split not in self._splits:
                raise ManifestError(
                    f"{self.place}: `{self._field}` is {split!r} at {source}, after many rows of {self._splits[0]!r}. "
                    f"To divide the rows by it, pass --column split={self._field}. To ignore it, pass --column split=."
                )

    def with_audio(self, records: Iterator[Record]) -> Iterator[Record]:
        return self._whole.with_audio(records)

    def field_names(self) -> list[str]:
        return self._whole.field_names()

    def glance(self, names: Collection[str]) -> list[Fields]:
        records = self._whole.glance([*names, self._field])
        return [record for record in records if _split_of(str(record.get(self._field))) == self._split]

    def field_labels(self) -> Mapping[str, str]:
        return self._whole.field_labels()
