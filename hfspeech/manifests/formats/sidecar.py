"""Audio files, each with a `.txt`, `.lab` or TextGrid of the same name."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import HfspeechError, RowError
from hfspeech.files import read_text
from hfspeech.manifests import alignments
from hfspeech.manifests.manifest import Manifest, Record
from hfspeech.manifests.paths import AUDIO_FOLDERS

_TEXT = (".lab", ".txt")
_GRID = tuple(dict.fromkeys(map(str.lower, alignments.SUFFIXES)))
_NOT_TRANSCRIPTS = ("readme", "license", "licence", "copying")


def _groups(manifest: Manifest) -> Iterator[dict[str, Path]]:
    """The files that share a folder and a stem, by lower-case suffix."""
    for folder, subfolders, names in os.walk(manifest.folder, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and manifest.path.is_dir())
        groups: dict[str, dict[str, Path]] = defaultdict(dict)
        for path in (Path(folder, name) for name in sorted(names) if name[0] != "." and name.isprintable()):
            if path.suffix.lower() in AUDIO_SUFFIXES + _TEXT + _GRID:
                groups[path.stem][path.suffix.lower()] = path
        yield from groups.values() if manifest.path.is_dir() else [groups[manifest.path.stem]]


def _first(group: dict[str, Path], suffixes: tuple[str, ...]) -> Path | None:
    return next((group[suffix] for suffix in suffixes if suffix in group), None)


def matches(manifest: Manifest) -> bool:
    if not manifest.path.is_dir():
        return manifest.path.suffix.lower() in (*AUDIO_SUFFIXES, *_GRID, ".lab")
    elsewhere = manifest.options.alignments
    return any(
        _first(group, AUDIO_SUFFIXES) and (elsewhere or _first(group, _TEXT + _GRID)) for group in _groups(manifest)
    )


def read(manifest: Manifest) -> Iterator[Record]:
    for group in _groups(manifest):
        audio, text, grid = (_first(group, suffixes) for suffixes in (AUDIO_SUFFIXES, _TEXT, _GRID))
        named = text or grid or audio
        if named is None or (audio is None and (manifest.options.alignments or named.stem.lower() in _NOT_TRANSCRIPTS)):
            continue
        relative = named.relative_to(manifest.folder)
        source = f"{relative.as_posix()}:1"
        aligned = alignments.read_alignment(grid) if grid else {}
        record: dict[str, Any] = {f"@{name}": value for name, value in aligned.items()}
        if not grid and manifest.options.aligned:
            record["@alignment_error"] = f"found no TextGrid of its own for {named.name}"
        record["@audio_path"] = relative.with_suffix(audio.suffix if audio else ".wav").as_posix()
        if relative.parent.name.lower() not in AUDIO_FOLDERS:
            record["@speaker"] = relative.parent.name  # Montreal Forced Aligner's convention
        try:
            yield source, record | ({"@text": " ".join(read_text(text).split())} if text else {})
        except HfspeechError:
            yield source, RowError("bad_record", f"{named.name} cannot be read as UTF-8. Save it as UTF-8")
