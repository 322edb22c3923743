"""Dividing a manifest's rows as its `split` column says, or as its audio's folders do in place of one."""

import functools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import takewhile

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import ManifestError, warn
from hfspeech.manifests import embedded, fields, paths
from hfspeech.manifests.embedded import Fields
from hfspeech.manifests.manifest import Record
from hfspeech.manifests.sources import Source, View
from hfspeech.progress import tell
from hfspeech.splits import NOT_FOR_TRAINING, begins_as_split, is_held_out, is_training, lowered, split_in

UNASSIGNED = "unassigned"
_MOST_SPLITS = 100

_Folders = tuple[str, ...]  # those of one path, outermost first


def divide(source: Source) -> Mapping[str, Source]:
    """A source for each split's rows, or nothing if there is no such column, or it only ever says train."""
    field, is_guess = find_field(source), "split" not in source.manifest.options.columns
    if field is None:
        return {"train": _Watched(source)} if is_guess and not source.knows_its_fields else {}
    if source.is_remote and is_guess:
        seen = _values_in(source.glance([field]), field)
        if len(seen) == 1 and not is_held_out(seen[0]) and (is_training(seen[0]) or not seen[0]):
            return {"train": Part(source, field, "train", {seen[0]: "train"})}  # it stops if a later row differs
        if not any(map(_names_a_split, seen)):
            return {"train": _Watched(source)}
    values = _values_in(source.skim([field]), field)
    if all(map(is_training, values)) or (is_guess and not any(map(_names_a_split, values))):
        return {}  # in the second case, the word means something else here
    if len(values) > _MOST_SPLITS:
        remedy = source.manifest.options.advice("Pass --column split=.", "Rename that field.")
        raise ManifestError(f"{source.place}: `{field}` names over {_MOST_SPLITS} splits. {remedy}")
    # Where only the held-out rows are marked, the others are the training set.
    unmarked = "train" if all(map(is_held_out, filter(None, values))) else UNASSIGNED
    splits = {value: value or unmarked for value in values}
    ordered = sorted(splits.items(), key=lambda pair: (not is_training(pair[1]), not is_held_out(pair[1]), pair[1]))
    return {split: Part(source, field, split, dict(ordered)) for _, split in ordered}


def find_field(source: Source) -> str | None:
    """The field that says each row's split, even if the first rows lack it."""
    chosen, names = source.manifest.options.columns, source.field_names()
    if "split" not in chosen and embedded.is_ours(names) and "split" not in names:
        chosen = {"split": "manifest_split"}
    elif chosen.get("split") != "" and not fields.keys_for("split", names, chosen):
        is_worth_a_pass = "split" in chosen or source.may_have_late_field("split")
        names = sorted({key for record in source.skim([]) for key in record}) if is_worth_a_pass else []
    return next(iter(fields.keys_for("split", names, chosen)), None)


def _names_a_split(value: str) -> bool:
    return begins_as_split(value) or is_held_out(value)


def _values_in(records: Iterable[Fields], field: str) -> list[str]:
    return list(dict.fromkeys(_tidied(str(record.get(field))) for record in records))


@functools.lru_cache(maxsize=1024)
def _tidied(value: str) -> str:
    """Empty where the cell says nothing."""
    name = re.sub(r"\W+", "_", lowered(value)).strip("_")
    return "" if name in ("none", "nan", "null", "na", "n_a") else name


def _too_late(whole: Source, field: str, value: str, source: str) -> ManifestError:
    return ManifestError(
        f"{whole.place}: `{field}` is {value!r} at {source}, unlike in the first rows, which settled the splits. "
        + whole.manifest.options.advice(
            f"To divide the rows by it, pass --column split={field}. To ignore it, pass --column split=.",
            "Give each split as an input of its own, without that field.",
        )
    )


class Part(View):
    """The rows of one split. `splits` gives each value's, and its first takes the records too broken to say."""

    def __init__(self, whole: Source, field: str, split: str, splits: Mapping[str, str]) -> None:
        super().__init__(whole)
        self._field, self._split, self._splits = field, split, splits
        self.name = f"{whole.name} ({field.removeprefix('@')} = {split})"

    def records(self) -> Iterator[Record]:
        first = next(iter(self._splits))
        for source, record in self._whole.records():
            # --column asks that each part have the field.
            value = _tidied(str(record.setdefault(self._field, None))) if isinstance(record, dict) else first
            if value not in self._splits:
                raise _too_late(self, self._field, value, source)
            if self._splits[value] == self._split:
                yield source, record

    def glance(self, names: Collection[str]) -> list[Fields]:
        records = self._whole.glance([*names, self._field])
        return [row for row in records if self._splits.get(_tidied(str(row.get(self._field)))) == self._split]


class _Watched(View):
    """Training rows that cannot be looked through beforehand. One that says it is held out stops the reading."""

    def records(self) -> Iterator[Record]:
        keys_for = functools.lru_cache(maxsize=64)(lambda keys: fields.keys_for("split", keys, {}))
        for source, record in self._whole.records():
            if isinstance(record, dict):
                for field in keys_for(tuple(record)):
                    if is_held_out(value := _tidied(str(record[field]))):
                        raise _too_late(self, field, value, source)
            yield source, record


def with_split_field(source: Source) -> Source:
    """The source with each row's split in a field, if its folders bear that out and it has no such field."""
    if "split" in source.manifest.options.columns or not (keys := source.path_fields_with_splits()):
        return source
    if find_field(source):
        return source
    rows = Counter(_folder_of(record, keys) for record in source.skim(keys))
    rows.pop(None, None)
    splits = _splits_of({folder: _parts(folder, source) for folder in rows if folder is not None})
    sizes = Counter[str]()
    for folder, split in splits.items():
        sizes[split] += rows[folder]
    named = [split for split in sizes if begins_as_split(split)]
    if not (held_out := list(filter(is_held_out, named))):
        return source
    advice = source.manifest.options.advice
    if len(named) < 2 or 2 * sum(sizes[split] for split in named) < sizes.total():
        warn(
            f"{source.place}: {sum(sizes[split] for split in held_out):,} row(s) lie in folders named as "
            f"{held_out[0]!r}, but too few lie in the folders of splits to divide by them, so all are trained on. "
            "To hold them out, give the table a `split` column."
            + advice(" If that is not meant, pass --column split=.", "")
        )
        return source
    # Beside a training folder, nothing shows that the remaining rows are apart from the held-out ones.
    rest = UNASSIGNED if any(map(is_training, named)) else "train"
    listed = ", ".join(f"{split or rest} ({size:,})" for split, size in sizes.items())
    remedy = advice("pass --column split=", "give it a `split` column that says `train`")
    tell(f"Dividing {source.name} by its audio's folders: {listed}. To keep it whole, {remedy}.")
    return _Labelled(source, keys, {folder: split or rest for folder, split in splits.items()})


def _folder_of(record: Fields, keys: Collection[str]) -> str | None:
    for key in keys:
        if (path := record.get(key)) and isinstance(path, str):
            folder = path.replace("\\", "/").rpartition("/")[0]
            return folder if folder or path.lower().endswith(AUDIO_SUFFIXES) else None  # such as "Total"
    return None


def _parts(folder: str, source: Source) -> _Folders:
    """The folders above the manifest's own say nothing of a row, and neither do those elsewhere."""
    if paths.is_absolute(f"{folder}/"):
        folder = paths.below(folder, source.own_folder) or ""
    return tuple(part for part in folder.split("/") if part not in ("", "."))


def _splits_of(folders: Mapping[str, _Folders]) -> dict[str, str]:
    """Each folder's split, or nothing. A folder that holds them all, such as `training_data`, is no split."""

    def skipping(levels: int) -> dict[str, str]:
        return {folder: next(filter(None, map(_split_of, parts[levels:])), "") for folder, parts in folders.items()}

    levels = zip(*filter(None, folders.values()), strict=False)
    splits = skipping(len(list(takewhile(lambda names: len(set(names)) == 1, levels))))
    return splits if any(splits.values()) or all(folders.values()) else skipping(0)  # some rows are in no folder


@functools.lru_cache(maxsize=1024)
def _split_of(name: str) -> str | None:
    return name.lower() if NOT_FOR_TRAINING.fullmatch(name.lower()) else split_in(name)


class _Labelled(View):
    def __init__(self, whole: Source, keys: list[str], splits: Mapping[str, str]) -> None:
        super().__init__(whole)
        self._keys, self._splits = keys, splits
        # A row that names no audio will be rejected, and makes no split of its own.
        self._first = min(splits.values(), key=lambda split: not is_training(split))

    def _labelled(self, record: Fields) -> Fields:
        folder = _folder_of(record, self._keys)
        record["split"] = self._first if folder is None else self._splits[folder]
        return record

    def records(self) -> Iterator[Record]:
        for source, record in self._whole.records():
            yield source, self._labelled(record) if isinstance(record, dict) else record

    def field_names(self) -> list[str]:
        return [*self._whole.field_names(), "split"]

    def skim(self, names: Collection[str]) -> Iterator[Fields]:
        return map(self._labelled, self._whole.skim([*names, *self._keys]))

    def glance(self, names: Collection[str]) -> list[Fields]:
        return list(map(self._labelled, self._whole.glance([*names, *self._keys])))
