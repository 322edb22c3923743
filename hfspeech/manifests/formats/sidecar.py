"""Audio files, each with a `.txt`, `.lab` or TextGrid of the same name."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import HfspeechError, RowError, warn
from hfspeech.manifests import alignments, trees
from hfspeech.manifests.manifest import Manifest, Record
from hfspeech.manifests.paths import AUDIO_FOLDERS
from hfspeech.manifests.transcripts import read_transcript

_TEXT = (".lab", ".txt")
_GRID = tuple(dict.fromkeys(map(str.lower, alignments.SUFFIXES)))
_NOT_TRANSCRIPTS = ("readme", "license", "licence", "copying")

_Group = list[Path]  # the files that share a folder and a stem


def _groups(manifest: Manifest) -> Iterator[_Group]:
    is_tree = manifest.path.is_dir()
    for folder, names in (
        trees.walk(manifest.path) if is_tree else [(manifest.folder, trees.file_names(manifest.folder))]
    ):
        groups: dict[str, _Group] = defaultdict(list)
        for name in names:
            if name.lower().endswith(AUDIO_SUFFIXES + _TEXT + _GRID):
                groups[name.rpartition(".")[0]].append(folder / name)
        yield from groups.values() if is_tree else [groups[manifest.path.stem]]


def _among(group: _Group, suffixes: tuple[str, ...]) -> list[Path]:
    """In the order of the suffixes."""
    found = [path for path in reversed(group) if path.name.lower().endswith(suffixes)]
    return sorted(found, key=lambda path: suffixes.index(path.suffix.lower())) if len(found) > 1 else found


def matches(manifest: Manifest) -> bool:
    if not manifest.path.is_dir():
        return manifest.path.suffix.lower() in (*AUDIO_SUFFIXES, *_GRID, ".lab")
    return any(
        _among(group, AUDIO_SUFFIXES) and (_among(group, _TEXT + _GRID) or not manifest.options.expects_text)
        for group in _groups(manifest)
    )


def read(manifest: Manifest) -> Iterator[Record]:
    untranscribed, unheard, doubled = [], [], []
    for group in _groups(manifest):
        audio, texts, grids = (_among(group, suffixes) for suffixes in (AUDIO_SUFFIXES, _TEXT, _GRID))
        if not audio and (not group or manifest.options.alignments or group[0].stem.lower() in _NOT_TRANSCRIPTS):
            continue
        doubled += audio[1:]
        if not audio:
            unheard.append(group[0])
        elif not texts and not grids and manifest.options.expects_text:
            untranscribed.append(audio[0])
        yield _record(manifest, audio, texts, grids)
    for paths, problem in (
        (untranscribed, "audio file(s) have no transcript"),
        (unheard, "transcript(s) have no audio"),
        (doubled, "audio file(s) are not read, as another has the same name but for its extension"),
    ):
        if paths:
            warn(f"In {manifest.folder}, {len(paths)} {problem}: {trees.some_names(paths, manifest.folder)}.")


def _record(manifest: Manifest, audio: list[Path], texts: list[Path], grids: list[Path]) -> Record:
    named = (texts or grids or audio)[0]
    relative = named.relative_to(manifest.folder)
    if (shown := trees.printable(relative.as_posix())) != relative.as_posix():
        return f"{shown}:1", RowError("bad_record", "the file's name is not UTF-8. Rename it")
    aligned = alignments.read_alignment(grids[0]) if grids else {}
    record: dict[str, Any] = {f"@{name}": value for name, value in aligned.items()}
    if not grids and manifest.options.aligned:
        record["@alignment_error"] = f"found no TextGrid of its own for {named.name}"
    record["@audio_path"] = relative.with_suffix(audio[0].suffix if audio else ".wav").as_posix()
    if relative.parent.name.lower() not in AUDIO_FOLDERS:
        record["@speaker"] = relative.parent.name  # Montreal Forced Aligner's convention
    for path in texts:
        source = f"{relative.with_name(path.name).as_posix()}:1"
        try:
            text, was_timed = read_transcript(path)
        except HfspeechError:
            return source, RowError("bad_record", f"{path.name} cannot be read as UTF-8. Save it as UTF-8")
        # A `.lab` with times labels phones or stretches of speech, so any other transcript is better.
        is_labels = was_timed and path.suffix.lower() == ".lab"
        if not is_labels or (path == texts[-1] and not record.get("@text")):
            return source, record | {"@text": text}
    return f"{shown}:1", record
