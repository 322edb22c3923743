"""Recordings as loose files: each audio file with the timed or untimed text of the same name."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import HfspeechError, RowError
from hfspeech.files import read_text
from hfspeech.manifests.timed import reading as timed
from hfspeech.manifests.timed.cues import Cue, Entry
from hfspeech.recordings.recording import Recording
from hfspeech.recordings.sound import Audio

_UNTIMED = (".lab", ".txt")
_NOT_TRANSCRIPTS = ("readme", "license", "licence", "copying")


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def is_untimed(path: Path) -> bool:
    return path.suffix.lower() in _UNTIMED and path.stem.lower() not in _NOT_TRANSCRIPTS


def files_under(folder: Path) -> list[Path]:
    found = []
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if name[0] != ".")
        found += [Path(parent, name) for name in sorted(names) if name[0] != "."]
    return found


def pair(files: Sequence[Path]) -> tuple[dict[Path, list[Path]], list[Path]]:
    """Each audio file's texts, best first; and the texts that are named for none."""
    audio_files = list(filter(is_audio, files))
    stems = {(audio.parent, audio.stem) for audio in audio_files}
    by_stem: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    unpaired: list[Path] = []
    for path in files:
        if is_untimed(path) or timed.is_timed(path):
            names = [path.stem] if is_untimed(path) else timed.recording_stems(path)
            stem = next((name for name in names if (path.parent, name) in stems), None)
            (unpaired if stem is None else by_stem[path.parent, stem]).append(path)
    return {audio: sorted(by_stem[audio.parent, audio.stem], key=_rank) for audio in audio_files}, unpaired


def _rank(text: Path) -> int:
    return (*timed.SUFFIXES, *_UNTIMED).index(text.suffix.lower())


def from_files(
    texts: dict[Path, list[Path]], unpaired: Sequence[Path], root: Path, language: str | None
) -> Iterator[Recording]:
    """The recordings of what `pair` gave. Their names are relative to `root`."""
    described = set()
    for path in unpaired:
        for recording in _from_text(path, timed.find_recording(path), root):
            described.add(recording.audio.source)
            yield recording
    for audio, candidates in texts.items():
        if str(audio) in described and not candidates:
            continue
        if not candidates:
            yield Recording(_name(audio, root), _relative(audio, root), Audio(str(audio)))
            continue
        # Of `talk.de.vtt` and `talk.en.vtt`, one is a translation.
        rivals = [path for path in candidates if _rank(path) == _rank(candidates[0])]
        chosen = [path for path in rivals if path.stem.lower() == f"{audio.stem}.{language}".lower()] or rivals
        if len(chosen) == 1:
            yield from _from_text(chosen[0], audio, root)
        else:
            detail = f"it has several texts: {', '.join(path.name for path in rivals)}. Name one, or pass --language"
            yield Recording.broken(_name(audio, root), _relative(audio, root), RowError("bad_record", detail))


def chapters(audio_files: Sequence[Path], book: Path, root: Path) -> Iterator[Recording]:
    """Recordings that are each a part of one text."""
    whole = next(_from_text(book, audio_files[0], root))
    for audio in audio_files:
        yield replace(whole, id=_name(audio, root), audio=Audio(str(audio)), shares_text=True)


def _from_text(path: Path, audio: Path, root: Path) -> Iterator[Recording]:
    recording = Recording(_name(audio, root), _relative(path, root), Audio(str(audio)))
    try:
        if path.suffix.lower() in _UNTIMED:
            yield replace(recording, text=read_text(path).strip())
            return
        entries = timed.read_cues(path)
    except HfspeechError as error:
        yield replace(recording, fault=RowError("bad_record", str(error).replace(str(path), path.name).rstrip(".")))
        return
    if not entries:
        yield replace(recording, fault=RowError("empty_text", f"{path.name} has no cues"))
    for (stated, channel), cues in _by_channel(entries).items():
        named = timed.find_recording(path, stated) if stated else audio
        name = _name(named, root) + (f"-{channel}" if channel else "")
        yield replace(recording, id=name, audio=Audio(str(named), channel=channel), cues=tuple(cues))


def _by_channel(entries: list[Entry]) -> dict[tuple[str | None, int | None], list[Entry]]:
    """An STM file may describe many recordings and channels. A broken line goes with the cue before it."""
    groups = defaultdict(list)
    key = next(((cue.recording, cue.channel) for _, cue in entries if isinstance(cue, Cue)), (None, None))
    for line, cue in entries:
        if isinstance(cue, Cue):
            key = cue.recording, cue.channel
        groups[key].append((line, cue))
    return groups


def _relative(path: Path, root: Path) -> str:
    name = path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name
    return name.encode(errors="replace").decode()  # a file's name need not be UTF-8


def _name(audio: Path, root: Path) -> str:
    return _relative(audio, root).removesuffix(audio.suffix)
