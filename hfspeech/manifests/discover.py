"""From what the user named (files, folders, datasets) to the sources of each split."""

import os
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from hfspeech.errors import HfspeechError, ManifestError
from hfspeech.files import absolute
from hfspeech.manifests import folders, split_column, split_folders, split_names, trees
from hfspeech.manifests.manifest import ReadOptions
from hfspeech.manifests.sources import Readable, open_source
from hfspeech.manifests.split_names import split_name
from hfspeech.splits import Role, is_held_out, is_training

SourcesBySplit = dict[str, list[Readable]]


class Named(NamedTuple):
    """One input, as the user named it."""

    split: str  # empty if it is to be told from the input
    source: Any  # a path, an address on the Hub, or a dataset
    options: ReadOptions


def find_splits(manifests: Any, options: ReadOptions, *, divide: bool = True) -> SourcesBySplit:
    """The sources of each split, of all the inputs together. Without `divide`, each manifest stays in one piece."""
    found = find_inputs(name_inputs(manifests, options), divide=divide)
    return {split: list(chain.from_iterable(by_input.values())) for split, by_input in found.items()}


def name_inputs(manifests: Any, options: ReadOptions) -> list[Named]:
    return [Named(split, source, options) for split, source in split_and_source(manifests)]


def split_and_source(manifests: Any) -> list[tuple[str, Any]]:
    """`manifests` is one source, a list of `[SPLIT=]MANIFEST`, or a mapping from split to one source or a list."""
    if isinstance(manifests, Mapping):
        return [(str(name), source) for name, value in manifests.items() for source in _as_list(value)]
    return [_separate_name(source) for source in _as_list(manifests)]


def find_inputs(named: Sequence[Named], *, divide: bool = True) -> dict[str, dict[int, list[Readable]]]:
    """The sources by split, and then by their input's position."""
    if not named:
        raise HfspeechError("No manifest was given. Pass at least one file or folder.")
    splits: dict[str, dict[int, list[Readable]]] = {}
    for position, ((name, source, options), usual_name) in enumerate(zip(named, _usual_splits(named), strict=True)):
        found = _splits_of(source, options)
        if name:
            found = {name: _take_one(found, name, source)}
            if divide and is_training(name):
                _refuse_held_out_rows(found, options, source)
        else:
            found = {usual_name or "train": found["train"]} if [*found] == ["train"] else found
            found = _with_split_fields(found, options)
            found = _divided(found, options) if divide else found
        for split, sources in found.items():
            splits.setdefault(split_name(split), {}).setdefault(position, []).extend(sources)
    if named[0].split or Role.TRAINING in recorded_roles(named).values():
        return splits
    return split_names.with_safe_first(splits, named[0].source if len(named) == 1 else "The input")


def recorded_roles(named: Sequence[Named]) -> dict[str, Role]:
    """A corpus that is an input knows what its splits are for, whatever they are called."""
    folders = [(name, absolute(source)) for name, source, _ in named if isinstance(source, str | os.PathLike)]
    return {
        split: role
        for name, folder in folders
        for split, (_, role) in trees.stored_splits(folder).items()
        if role and name in ("", split)
    }


def _as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _separate_name(source: Any) -> tuple[str, Any]:
    if isinstance(source, str) and "=" in source and not Path(source).exists():
        name, _, rest = source.partition("=")
        return name, rest
    return "", source


def _file_name(source: object) -> str:
    return Path(source).name if isinstance(source, str | os.PathLike) else ""


def _usual_splits(named: Sequence[Named]) -> list[str | None]:
    """What each input's name says of its split."""
    if len(named) == 1:  # a lone manifest is train whatever it is called
        return ["train"]
    paths = [absolute(source) if isinstance(source, str | os.PathLike) else None for _, source, _ in named]
    usual = split_names.splits_of_files([name or _file_name(source) for name, source, _ in named], named_by_user=True)
    # Beside the splits of another corpus, validated.tsv is all that there is of its own.
    with_splits = {path.parent for path in paths if path and split_names.split_in(path.name)}
    return [
        split_names.overlapping_split(path.name) or split if path and path.parent in with_splits else split
        for path, split in zip(paths, usual, strict=True)
    ]


def _take_one(found: SourcesBySplit, name: str, source: object) -> list[Readable]:
    by_usable_name = {split.replace("-", "_"): sources for split, sources in found.items()}
    if len(found) > 1 and name.replace("-", "_") not in by_usable_name:
        raise HfspeechError(f"{source} holds the splits {', '.join(found)}. Name one of them, or drop `{name}=`.")
    return by_usable_name.get(name.replace("-", "_")) or next(iter(found.values()))


def _refuse_held_out_rows(found: SourcesBySplit, options: ReadOptions, source: object) -> None:
    """A name may turn a whole test set into training rows, but not the test rows of a table that has both."""
    ((name, sources),) = found.items()
    parts = _divided(_with_split_fields({"train": sources}, options), options)
    if len(parts) > 1 and any(map(is_held_out, parts)):
        raise HfspeechError(
            f"{source} divides its own rows into {', '.join(parts)}. Drop `{name}=` to keep those splits, or "
            f"{options.advice('pass --column split=', 'rename that field')} to train on all its rows."
        )


def _splits_of(source: Any, options: ReadOptions) -> SourcesBySplit:
    if isinstance(source, str) and source.startswith("hf://datasets/"):
        from hfspeech.manifests.hub import hub_splits  # it imports datasets, which takes a second

        return {name: [split] for name, split in hub_splits(source, options).items()}
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "with_format"):
            raise HfspeechError(f"A manifest is a path or a datasets.Dataset, not {type(source).__name__}.")
        return {"train": [open_source(source, options)]}
    path = absolute(source)
    if path.is_file():
        return {"train": [path]}
    if not path.is_dir():
        raise ManifestError(f"There is no file or folder {source}. Check the path.")
    if not (found := folders.search(path, options)):
        raise ManifestError(
            f"Found no manifest in {source}, nor audio with transcripts of the same name. Name the manifest itself."
        )
    return {name: list(paths) for name, paths in found.items()}


def _with_split_fields(found: SourcesBySplit, options: ReadOptions) -> SourcesBySplit:
    """An input's only table gets a `split` field, if its audio lies in the folders of several splits."""
    if [*found] != ["train"] or len(found["train"]) > 1:
        return found
    source = open_source(found["train"][0], options)
    labelled = split_folders.with_split_field(source)
    return found if labelled is source else {"train": [labelled]}


def _divided(found: SourcesBySplit, options: ReadOptions) -> SourcesBySplit:
    """Move the rows that would be trained on to where their `split` column puts them. Held-out rows never move."""
    splits: SourcesBySplit = {}
    for name, sources in found.items():
        for source in sources:
            parts = split_column.divide(open_source(source, options)) if is_training(name) else {}
            for split, part in parts.items() or [(name, source)]:
                splits.setdefault(name if split == "train" and is_training(name) else split, []).append(part)
    return splits
