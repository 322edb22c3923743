"""A LibriSpeech tree: each chapter's folder holds its audio and one `.trans.txt`."""

from collections.abc import Iterator

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.manifests.manifest import Manifest, Record, keyed_lines

_PATTERN = "*.trans.txt"


def matches(manifest: Manifest) -> bool:
    return any(manifest.path.rglob(_PATTERN)) if manifest.path.is_dir() else manifest.path.match(_PATTERN)


def read(manifest: Manifest) -> Iterator[Record]:
    lists = sorted(manifest.path.rglob(_PATTERN)) if manifest.path.is_dir() else [manifest.path]
    for path in lists:
        if path.name.startswith("."):  # macOS leaves `._` twins in archives
            continue
        name = path.relative_to(manifest.folder).as_posix()
        folder = name.removesuffix(path.name)
        chapter = path.name.removesuffix(_PATTERN[1:])
        audio = {
            file.stem: file.name for file in sorted(path.parent.iterdir()) if file.suffix.lower() in AUDIO_SUFFIXES
        }
        entries = list(keyed_lines(path))
        untranscribed = sorted({key for key in audio if key.startswith(chapter)} - {key for _, key, _ in entries})
        for number, key, text in [*entries, *((0, key, "") for key in untranscribed)]:
            record = {"@id": key, "@text": text, "@speaker": key.partition("-")[0]}
            yield f"{name}:{number}", record | {"@audio_path": folder + audio.get(key, f"{key}.flac")}
