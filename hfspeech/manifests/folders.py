"""Finding the manifests in a folder that the user named, and the split of each."""

from collections.abc import Iterator
from pathlib import Path

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import ManifestError, warn
from hfspeech.manifests import fields, registry, split_names, trees
from hfspeech.manifests.formats import (
    common_voice,
    kaldi,
    lhotse,
    librispeech,
    sidecar,
    speechbrain,
    table,
    timed,
    webdataset,
    wenet,
)
from hfspeech.manifests.manifest import Manifest, ReadOptions
from hfspeech.manifests.split_names import MANIFEST_SUFFIXES, split_in
from hfspeech.splits import is_training

ManifestsBySplit = dict[str, list[Path]]  # each split's manifests

_MAX_DEPTH = 4
_SHARDS_TRIED = 4
_MAX_TEXT_FILES = 50  # more than this in a folder are transcripts, not manifests


def search(folder: Path, options: ReadOptions) -> ManifestsBySplit:
    """The training splits come first, and the test splits last."""
    if stored := trees.stored_splits(folder):
        return {name: shards for name, (shards, _) in stored.items()}
    for strategy in (_in_folder, _in_split_folders, _further_down, _as_tree, _as_tar_shards):
        if found := strategy(folder, options):
            return {name: found[name] for name in sorted(found, key=_rank)}
    return {}


def _rank(split: str) -> tuple[bool, bool]:
    return not is_training(split), split.startswith("test")


def _manifests_in(folder: Path, options: ReadOptions) -> list[Manifest]:
    names = trees.file_names(folder)
    audio = {name.rpartition(".")[0] for name in names if name.lower().endswith(AUDIO_SUFFIXES)}
    names = [name for name in names if name.lower().endswith(MANIFEST_SUFFIXES)]
    files = [folder / name for name in names if name.rpartition(".")[0] not in audio]
    if sum(path.suffix == ".txt" for path in files) > _MAX_TEXT_FILES:
        files = [path for path in files if path.suffix != ".txt" or split_in(path.name)]
    found = [manifest for path in files if path.is_file() and _is_manifest(manifest := Manifest(path, options))]
    # Where one corpus is listed twice, take the list that says more.
    lists = [manifest for manifest in found if manifest.path.suffix != ".parquet"]
    cuts = [manifest for manifest in lists if lhotse.kind(manifest) == "cuts"]
    lesser = [manifest for manifest in lists if lhotse.kind(manifest) == "recordings" or wenet.lists_shards(manifest)]
    return cuts or [manifest for manifest in found if manifest not in lesser] or found


def _is_manifest(manifest: Manifest) -> bool:
    try:
        module = registry.recognise(manifest)
        if module in (table, speechbrain) and (manifest.is_json or not manifest.head):
            has_audio = fields.keys_for("audio_path", manifest.first_keys, manifest.options.columns)
            return bool(has_audio or ((module is speechbrain or not manifest.head) and split_in(manifest.path.name)))
        return module not in (None, librispeech, timed)
    except ManifestError:  # if its name says that it is one, reading it will report the fault
        return bool(split_in(manifest.path.name)) or manifest.path.stem.lower() in ("metadata", "manifest")


def _in_folder(folder: Path, options: ReadOptions) -> ManifestsBySplit:
    wanted = options.format and registry.by_name(options.format)
    if wanted in (librispeech, sidecar, webdataset):
        return {}
    if wanted in (None, kaldi) and kaldi.matches(Manifest(folder, options)):
        return {"train": [folder]}
    official = common_voice.splits(folder)
    if any(common_voice.matches(Manifest(path, options)) for path in official.values()):
        return {name: [path] for name, path in official.items()}
    paths = [manifest.path for manifest in _manifests_in(folder, options)]
    if len(paths) == 1:
        stated = split_names.held_out_split_in(paths[0].name) if split_names.is_shard(paths[0].name) else None
        return {stated or "train": paths}
    splits: ManifestsBySplit = {}
    names = split_names.splits_of_files([path.name for path in paths], named_by_user=False)
    for path, name in zip(paths, names, strict=True):
        splits.setdefault(name or "", []).append(path)
    unnamed = splits.pop("", [])
    if paths and (not splits or any(len(group) > 1 and group[0].suffix != ".parquet" for group in splits.values())):
        raise ManifestError(f"{folder} holds several manifests: {trees.some_names(paths, folder)}. Name those to use.")
    _warn_of_unknown_split(unnamed, folder, "FILE")
    return splits


def _warn_of_unknown_split(paths: list[Path], folder: Path, kind: str) -> None:
    if paths:
        warn(
            f"Not reading {trees.some_names(paths, folder)}, whose split is unknown. Pass SPLIT={kind} to include one."
        )


def _in_split_folders(folder: Path, options: ReadOptions) -> ManifestsBySplit:
    def held_in(subfolder: Path) -> ManifestsBySplit:
        return _in_folder(subfolder, options) or _as_tree(subfolder, options)

    splits: ManifestsBySplit = {}
    others = []
    for subfolder in trees.subfolders(folder):
        name = split_in(subfolder.name) if split_names.begins_as_split(subfolder.name) else None
        found = held_in(subfolder) if name else {}
        if name and len(found) == 1:
            splits.setdefault(name, []).extend(*found.values())
        else:
            others.append(subfolder)
    if not splits:
        return {}
    skipped = [other for other in others if held_in(other)]
    _warn_of_unknown_split(skipped, folder, "FOLDER")
    if all(path.is_dir() and not kaldi.matches(Manifest(path, options)) for paths in splits.values() for path in paths):
        _warn_of_stray_audio(folder, [other for other in others if other not in skipped])
    return splits


def _warn_of_stray_audio(folder: Path, subfolders: list[Path]) -> None:
    """Where the splits are trees, no manifest can name the audio outside them."""
    listings = [(folder, trees.file_names(folder)), *(entry for child in subfolders for entry in trees.walk(child))]
    strays = [parent / name for parent, names in listings for name in names if name.lower().endswith(AUDIO_SUFFIXES)]
    if strays:
        warn(
            f"Not reading {len(strays)} audio file(s) outside the splits' folders: {trees.some_names(strays, folder)}."
        )


def _further_down(folder: Path, options: ReadOptions) -> ManifestsBySplit:
    visited = {folder.resolve()}

    def below(parent: Path, depth: int) -> Iterator[tuple[Path, ManifestsBySplit]]:
        for child in trees.subfolders(parent) if depth else ():
            if child.resolve() in visited:
                continue
            visited.add(child.resolve())
            own = _in_folder(child, options)
            found = own or (_in_split_folders(child, options) if depth == _MAX_DEPTH else {})
            if found:
                yield child, found
            if not found or (own and own != {"train": [child]}):  # a Kaldi directory's subfolders are its own parts
                yield from below(child, depth - 1)

    found = dict(below(folder, _MAX_DEPTH))
    if len(found) > 1:
        raise ManifestError(
            f"{folder} holds several corpora: {trees.some_names([*found], folder)}. Name the one to use."
        )
    return next(iter(found.values()), {})


def _as_tree(folder: Path, options: ReadOptions) -> ManifestsBySplit:
    manifest = Manifest(folder, options)
    return {"train": [folder]} if librispeech.matches(manifest) or sidecar.matches(manifest) else {}


def _as_tar_shards(folder: Path, options: ReadOptions) -> ManifestsBySplit:
    """A shard is in the split that its name or a folder's gives. Those that name none are train, if no others are."""
    shards = [parent / name for parent, names in trees.walk(folder) for name in names if name.lower().endswith(".tar")]
    if not any(webdataset.has_speech(Manifest(path, options)) for path in shards[:_SHARDS_TRIED]):
        return {}
    splits: ManifestsBySplit = {}
    for path in shards:
        name = next(filter(None, map(split_names.split_of_tar, path.relative_to(folder).parts)), "")
        splits.setdefault(name, []).append(path)
    if unnamed := splits.pop("", []):
        if any(map(is_training, splits)):
            _warn_of_unknown_split(unnamed, folder, "FILE")
        else:
            splits["train"] = unnamed
    return splits
