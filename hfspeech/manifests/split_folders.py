"""One table over folders such as `data/train` and `data/test`: the folders stand for its `split` column."""

import functools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from itertools import takewhile

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import warn
from hfspeech.manifests import paths, split_column, split_names
from hfspeech.manifests.embedded import Fields
from hfspeech.manifests.manifest import Record
from hfspeech.manifests.sources import Source, View
from hfspeech.progress import tell
from hfspeech.splits import NOT_FOR_TRAINING, is_held_out, is_training

_Folders = tuple[str, ...]  # those of one path, outermost first


def with_split_field(source: Source) -> Source:
    """The source with each row's split in a field, if its folders bear that out and it has no such field."""
    if "split" in source.manifest.options.columns or not (keys := source.path_fields_with_splits()):
        return source
    if split_column.find_field(source):
        return source
    rows = Counter(_folder_of(record, keys) for record in source.skim(keys))
    rows.pop(None, None)
    splits = _splits_of({folder: _parts(folder, source) for folder in rows if folder is not None})
    sizes = Counter[str]()
    for folder, split in splits.items():
        sizes[split] += rows[folder]
    named = [split for split in sizes if split_names.begins_as_split(split)]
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
    rest = split_column.UNASSIGNED if any(map(is_training, named)) else "train"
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
    return name.lower() if NOT_FOR_TRAINING.fullmatch(name.lower()) else split_names.split_in(name)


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
