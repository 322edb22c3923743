"""From what the user named (files, folders, datasets) to the manifests of each split."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import HfspeechError, ManifestError, warn
from hfspeech.manifests import embedded, fields, formats
from hfspeech.manifests.formats import common_voice, kaldi, lhotse, librispeech, sidecar, table, wenet
from hfspeech.manifests.manifest import Manifest, ReadOptions

Splits = dict[str, list[Any]]  # each split's paths or datasets

_SPLIT_WORD = r"(?:train(?:ing)?|dev(?:el)?|val(?:id|idation)?|test(?:ing)?|eval(?:uation)?)(?![a-z])"
_SPLIT_IN_NAME = re.compile(rf"(?<![a-z]){_SPLIT_WORD}.*")
_NOT_PART_OF_A_SPLIT = re.compile(r"[-_.](?:manifest|filelist|cuts|supervisions|data|\d{5}-of-\d{5}.*)(?![a-z])")
_MANIFEST_SUFFIXES = (".jsonl", ".json", ".gz", ".csv", ".tsv", ".psv", ".txt", ".list", ".parquet")
_MAX_DEPTH = 4
_MAX_TEXT_FILES = 50  # more than this in a folder are transcripts, not manifests


def find_splits(manifests: Any, options: ReadOptions) -> Splits:
    """`manifests` is one source, a list of `[SPLIT=]MANIFEST`, or a mapping from split to one source or a list."""
    if isinstance(manifests, Mapping):
        named = [(str(name), source) for name, value in manifests.items() for source in _as_list(value)]
    else:
        named = [_separate_name(source) for source in _as_list(manifests)]
    splits: Splits = {}
    for name, source in named:
        found = _splits_of(source, options)
        if name and len(found) > 1 and name not in found:
            raise HfspeechError(f"{source} holds the splits {', '.join(found)}. Name one of them, or drop `{name}=`.")
        if name:
            found = {name: found.get(name) or next(iter(found.values()))}
        elif len(named) > 1 and [*found] == ["train"] and isinstance(source, str | os.PathLike):
            found = {_split_in(Path(source).name) or "train": found["train"]}
        for split, sources in found.items():
            splits.setdefault(split_name(split), []).extend(sources)
    if not splits:
        raise HfspeechError("No manifest was given. Pass at least one file or folder.")
    return splits


def split_name(name: str) -> str:
    """A name that `load_dataset` accepts, and that is safe as a folder's."""
    usable = name.replace("-", "_")
    if not re.fullmatch(r"\w+(\.\w+)*", usable) or usable == "all" or len(usable) > 100:
        raise HfspeechError(f"{name!r} cannot name a split. Use letters, digits and `_`, and not `all`.")
    return usable


def _as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _separate_name(source: Any) -> tuple[str, Any]:
    if isinstance(source, str) and "=" in source and not Path(source).exists():
        name, _, rest = source.partition("=")
        return name, rest
    return "", source


def _splits_of(source: Any, options: ReadOptions) -> Splits:
    if isinstance(source, str) and source.startswith(embedded.HUB_PREFIX):
        return {name: [dataset] for name, dataset in embedded.load_from_hub(source).items()}
    if not isinstance(source, str | os.PathLike):
        if not hasattr(source, "with_format"):
            raise HfspeechError(f"A manifest is a path or a datasets.Dataset, not {type(source).__name__}.")
        return {"train": [source]}
    path = Path(os.path.abspath(Path(source).expanduser()))  # noqa: PTH100 - a link's own folder is the one meant
    if path.is_file():
        return {"train": [path]}
    if not path.is_dir():
        raise ManifestError(f"There is no file or folder {source}. Check the path.")
    found = _in_folder(path, options) or _in_split_folders(path, options) or _further_down(path, options)
    if not (found := found or _as_tree(path, options)):
        raise ManifestError(
            f"Found no manifest in {source}, nor audio with transcripts of the same name. Name the manifest itself."
        )
    return dict(sorted(found.items(), key=lambda item: (not item[0].startswith("train"), item[0].startswith("test"))))


def _split_in(name: str) -> str | None:
    for suffix in (".gz", *_MANIFEST_SUFFIXES):
        name = name.lower().removesuffix(suffix)
    match = _SPLIT_IN_NAME.search(name)
    return match and re.sub(r"[^\w-]+", "_", _NOT_PART_OF_A_SPLIT.sub("", match[0]))


def _manifests_in(folder: Path, options: ReadOptions) -> list[Manifest]:
    names = os.listdir(folder)  # noqa: PTH208 - there may be millions
    audio = {name.rpartition(".")[0] for name in names if name.lower().endswith(AUDIO_SUFFIXES)}
    names = [name for name in names if name.lower().endswith(_MANIFEST_SUFFIXES) and name[0] != "."]
    files = [folder / name for name in sorted(names) if name.rpartition(".")[0] not in audio]
    if sum(path.suffix == ".txt" for path in files) > _MAX_TEXT_FILES:
        files = [path for path in files if path.suffix != ".txt" or _split_in(path.name)]
    found = [manifest for path in files if path.is_file() and _is_manifest(manifest := Manifest(path, options))]
    # Where one corpus is listed twice, take the list that says more.
    lists = [manifest for manifest in found if manifest.path.suffix != ".parquet"]
    cuts = [manifest for manifest in lists if lhotse.kind(manifest) == "cuts"]
    lesser = [manifest for manifest in lists if lhotse.kind(manifest) == "recordings" or wenet.lists_shards(manifest)]
    return cuts or [manifest for manifest in found if manifest not in lesser] or found


def _is_manifest(manifest: Manifest) -> bool:
    try:
        module = formats.recognise(manifest)
        if module is table and (manifest.is_json or not manifest.head):
            has_audio = fields.keys_for("audio_path", manifest.first_keys, manifest.options.columns)
            return bool(has_audio or (not manifest.head and _split_in(manifest.path.name)))
        return module not in (None, librispeech)
    except ManifestError:  # if its name says that it is one, reading it will report the fault
        return bool(_split_in(manifest.path.name)) or manifest.path.stem.lower() in ("metadata", "manifest")


def _in_folder(folder: Path, options: ReadOptions) -> Splits:
    wanted = options.format and formats.by_name(options.format)
    if wanted in (librispeech, sidecar):
        return {}
    if wanted in (None, kaldi) and kaldi.matches(Manifest(folder, options)):
        return {"train": [folder]}
    official = common_voice.splits(folder)
    if any(common_voice.matches(Manifest(path, options)) for path in official.values()):
        return {name: [path] for name, path in official.items()}
    paths = [manifest.path for manifest in _manifests_in(folder, options)]
    if len(paths) <= 1:
        return {"train": paths} if paths else {}
    splits: Splits = {}
    for path in paths:
        splits.setdefault(_split_in(path.name) or ("train" if path.suffix == ".parquet" else ""), []).append(path)
    unnamed = splits.pop("", [])
    if not splits or any(len(group) > 1 and group[0].suffix != ".parquet" for group in splits.values()):
        raise ManifestError(f"{folder} holds several manifests: {_names(paths, folder)}. Name those to use.")
    if unnamed:
        warn(f"Not reading {_names(unnamed, folder)}, whose split is unknown. Pass SPLIT=FILE to include one.")
    return splits


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir() and entry.name[0] != ".")


def _in_split_folders(folder: Path, options: ReadOptions) -> Splits:
    splits: Splits = {}
    others = []
    for subfolder in _subfolders(folder):
        name = _split_in(subfolder.name) if re.match(_SPLIT_WORD, subfolder.name.lower()) else None
        found = (_in_folder(subfolder, options) or _as_tree(subfolder, options)) if name else {}
        if name and len(found) == 1:
            splits[name] = next(iter(found.values()))
        else:
            others.append(subfolder)
    if splits and (skipped := [other for other in others if _in_folder(other, options) or _as_tree(other, options)]):
        warn(f"Not reading {_names(skipped, folder)}, whose split is unknown. Pass SPLIT=FOLDER to include one.")
    return splits


def _further_down(folder: Path, options: ReadOptions) -> Splits:
    def search(parent: Path, depth: int) -> Iterator[tuple[Path, Splits]]:
        for child in _subfolders(parent) if depth else ():
            own = _in_folder(child, options)
            found = own or (_in_split_folders(child, options) if depth == _MAX_DEPTH else {})
            if found:
                yield child, found
            if not found or (own and own != {"train": [child]}):  # a Kaldi directory's subfolders are its own parts
                yield from search(child, depth - 1)

    found = dict(search(folder, _MAX_DEPTH))
    if len(found) > 1:
        raise ManifestError(f"{folder} holds several corpora: {_names([*found], folder)}. Name the one to use.")
    return next(iter(found.values()), {})


def _as_tree(folder: Path, options: ReadOptions) -> Splits:
    manifest = Manifest(folder, options)
    return {"train": [folder]} if librispeech.matches(manifest) or sidecar.matches(manifest) else {}


def _names(paths: list[Path], folder: Path) -> str:
    return ", ".join(path.relative_to(folder).as_posix() for path in paths[:8]) + ", ..." * (len(paths) > 8)
