"""Telling timed text from other files, reading its cues, and finding the recording that it describes."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import RowError
from hfspeech.manifests.timed import stm, subtitles, textgrid, whisper_json
from hfspeech.manifests.timed.cues import NumberedCue

# Those that say the most come first.
_READERS = {".textgrid": textgrid, ".stm": stm, ".json": whisper_json, ".vtt": subtitles, ".srt": subtitles}
SUFFIXES = tuple(_READERS)

_AUDIO_FOLDERS = ("sph", "wav", "audio")  # beside a folder of STM files, as in TED-LIUM


def is_timed(path: Path) -> bool:
    """By its suffix and, for JSON and TextGrids, which have other uses, by its content."""
    suffix = path.suffix.lower()
    if suffix not in _READERS or not path.is_file():
        return False
    return suffix in (".stm", ".vtt", ".srt") or _READERS[suffix].matches(path)


def read_cues(path: Path) -> list[NumberedCue]:
    """Each cue that has text, or its fault, with its line. A file that cannot be read at all raises."""
    return _READERS[path.suffix.lower()].read(path)


def recording_stems(path: Path) -> list[str]:
    """What the audio may be called: `talk.en.vtt` and `talk.mp3.srt` describe `talk.mp3` too."""
    return list(dict.fromkeys([path.stem, Path(path.stem).stem]))


def find_recording(path: Path, stated: str | None = None) -> Path:
    """The audio that this file describes, or that an STM line names. If there is none, where a WAV would be."""
    stems = [stated, Path(stated).stem] if stated else recording_stems(path)
    for folder in (path.parent, *(path.parent.parent / name for name in _AUDIO_FOLDERS)):
        for name in (stem + case(suffix) for stem in stems for suffix in AUDIO_SUFFIXES for case in (str, str.upper)):
            if len(os.fsencode(name)) < 256 and (folder / name).is_file():
                return folder / name
    return path.parent / f"{stems[0]}.wav"


def records(path: Path, root: Path) -> Iterator[tuple[str, dict[str, Any] | RowError]]:
    """A manifest's record for each cue. Sources and audio paths are relative to `root`, a folder above `path`."""

    @functools.cache
    def audio_path(stated: str | None) -> str:
        audio = find_recording(path, stated)
        return (audio.relative_to(root) if audio.is_relative_to(root) else audio).as_posix()

    name = path.relative_to(root).as_posix()
    for number, cue in read_cues(path):
        if isinstance(cue, RowError):
            yield f"{name}:{number}", cue
            continue
        record = {"@audio_path": audio_path(cue.recording), "@text": cue.text, "@offset": cue.start, "@end": cue.end}
        known = {"@speaker": cue.speaker, "@channel": cue.channel, "transcribed_by": cue.transcribed_by}
        yield f"{name}:{number}", record | {key: value for key, value in known.items() if value is not None}
