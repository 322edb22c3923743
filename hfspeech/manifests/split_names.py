"""What the name of a file or a folder says of its split, and which splits may be trained on unasked."""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from hfspeech.errors import HfspeechError
from hfspeech.splits import HELD_OUT_WORD, NOT_FOR_TRAINING, is_held_out, is_training, lowered

MANIFEST_SUFFIXES = (".jsonl", ".json", ".gz", ".csv", ".tsv", ".psv", ".txt", ".list", ".parquet")

_SPLIT_WORD = rf"(?:train(?:ing)?(?:sets?|data|clean|other)?(?![a-z])|{HELD_OUT_WORD})"
_SPLIT_IN_NAME = re.compile(rf"(?<![a-z]){_SPLIT_WORD}.*")
_NOT_PART_OF_A_SPLIT = re.compile(r"[-_.](?:manifest|filelist|cuts|supervisions|data|\d{5}-of-\d{5}.*)(?![a-z])")
_SHARD = re.compile(r"(.+?)-\d{5}-of-\d+.*\.parquet")

_T = TypeVar("_T")


def split_name(name: str) -> str:
    """A name that `load_dataset` accepts, and that is safe as a folder's."""
    usable = name.replace("-", "_")
    if not re.fullmatch(r"\w+(\.\w+)*", usable) or usable == "all" or len(usable) > 100:
        raise HfspeechError(f"{name!r} cannot name a split. Use letters, digits and `_`, and not `all`.")
    return usable


def begins_as_split(name: str) -> bool:
    return bool(re.match(_SPLIT_WORD, lowered(name)))


def _stem(name: str) -> str:
    for suffix in (".gz", *MANIFEST_SUFFIXES):
        name = lowered(name).removesuffix(suffix)
    return name


def split_in(name: str) -> str | None:
    """`"ljs_audio_text_val_filelist.txt"` gives `"val"`."""
    match = _SPLIT_IN_NAME.search(_stem(name))
    return match and re.sub(r"[^\w-]+", "_", _NOT_PART_OF_A_SPLIT.sub("", match[0]))


def held_out_split_in(name: str) -> str | None:
    stated = split_in(name)
    return stated if stated and is_held_out(stated) else None


def overlapping_split(name: str) -> str | None:
    """`"validated.tsv"` gives `"validated"`: it holds the rows of the train.tsv and test.tsv beside it."""
    return _stem(name) if NOT_FOR_TRAINING.fullmatch(_stem(name)) else None


def without_split_words(name: str) -> str:
    """What `vctk_train_filelist` and `vctk_val_filelist` have in common."""
    return re.sub(rf"(?<![a-z]){_SPLIT_WORD}", "", name.lower())


def split_of_tar(name: str) -> str | None:
    """`"train-000017.tar"` gives `"train"`."""
    return split_in(re.sub(r"(?:[-_.]?\d+(?:-of-\d+)?)?\.tar$", "", name.lower()))


def is_shard(name: str) -> bool:
    return bool(_SHARD.fullmatch(name))


def _parquet_split(name: str) -> str | None:
    """From `NAME-00000-of-00002.parquet`, where `data` is no split's name, or from `validated.parquet`."""
    if shard := _SHARD.fullmatch(name.lower()):
        return None if shard[1] in ("data", "all") else re.sub(r"[^\w-]+", "_", shard[1])
    stem = name.lower().removesuffix(".parquet")
    return stem if stem != name.lower() and NOT_FOR_TRAINING.fullmatch(stem) else None


def splits_of_files(names: Sequence[str], *, named_by_user: bool) -> list[str | None]:
    """The split of each of the files that were found, or given, together. None where it is unknown."""
    stated = [split_in(name) for name in names]
    own = [split or _parquet_split(name) for name, split in zip(names, stated, strict=True)]
    has_train = any(is_training(split) for split in stated if split)
    splits = []
    for name, usual, split in zip(names, stated, own, strict=True):
        if split and not usual and not has_train:
            was_asked_for = named_by_user and not NOT_FOR_TRAINING.fullmatch(split)
            split = "train" if was_asked_for or len(set(own)) == 1 else split
        if not split and (named_by_user or (name.endswith(".parquet") and not has_train)):
            split = "train"
        splits.append(split)
    return splits


def with_safe_first(splits: Mapping[str, _T], place: object) -> dict[str, _T]:
    """Without a split called train, the first stands in for it. That must not be `invalidated` or the like."""
    if len(splits) < 2 or any(map(is_training, splits)):
        return dict(splits)
    held_out = [name for name in splits if is_held_out(name)]
    if not held_out:
        first = next(iter(splits))
        raise HfspeechError(
            f"{place} holds the splits {', '.join(splits)}, and none is called train. Take one alone, as in "
            f"{first}=INPUT, or name the files to train on, as in train=FILE."
        )
    return {held_out[0]: splits[held_out[0]], **splits}
