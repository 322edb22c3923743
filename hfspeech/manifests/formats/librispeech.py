"""A LibriSpeech tree: each chapter's folder holds its audio and one `.trans.txt`."""

from collections.abc import Iterator
from pathlib import Path

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import warn
from hfspeech.manifests import trees
from hfspeech.manifests.manifest import Manifest, Record, keyed_lines

_ENDING = ".trans.txt"


def matches(manifest: Manifest) -> bool:
    if not manifest.path.is_dir():
        return manifest.path.name.endswith(_ENDING)
    return any(name.endswith(_ENDING) for _, names in trees.walk(manifest.path) for name in names)


def read(manifest: Manifest) -> Iterator[Record]:
    if not manifest.path.is_dir():
        yield from _chapter(manifest.path, manifest.folder, trees.file_names(manifest.folder))
        return
    lists: dict[Path, list[str]] = {}
    unlisted: list[Path] = []
    for folder, names in trees.walk(manifest.path):
        own = [name for name in names if name.endswith(_ENDING)]
        lists |= {folder / name: names for name in own}
        keys = {key for name in own for _, key, _ in keyed_lines(folder / name)} if own else set()
        chapters = tuple(name.removesuffix(_ENDING) for name in own)
        strays = (name for name in names if name.lower().endswith(AUDIO_SUFFIXES) and not name.startswith(chapters))
        unlisted += [folder / name for name in strays if name.rpartition(".")[0] not in keys]
    if unlisted:
        shown = trees.some_names(unlisted, manifest.path)
        warn(f"Not reading {len(unlisted)} audio file(s) under {manifest.path} that no {_ENDING} lists: {shown}.")
    for path in sorted(lists):
        yield from _chapter(path, manifest.folder, lists[path])


def _chapter(path: Path, root: Path, neighbours: list[str]) -> Iterator[Record]:
    name = trees.printable(path.relative_to(root).as_posix())
    folder = name[: name.rfind("/") + 1]
    chapter = path.name.removesuffix(_ENDING)
    files = (trees.printable(file) for file in neighbours if file.lower().endswith(AUDIO_SUFFIXES))
    audio = {file.rpartition(".")[0]: file for file in files}
    entries = list(keyed_lines(path))
    untranscribed = sorted({key for key in audio if key.startswith(chapter)} - {key for _, key, _ in entries})
    for number, key, text in [*entries, *((0, key, "") for key in untranscribed)]:
        record = {"@id": key, "@text": text, "@speaker": key.partition("-")[0]}
        yield f"{name}:{number}", record | {"@audio_path": folder + audio.get(key, f"{key}.flac")}
