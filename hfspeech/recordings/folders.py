"""Recordings as loose files: each audio file with the timed or untimed text of the same name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import HfspeechError, RowError
from hfspeech.files import read_text
from hfspeech.languages import language_code, language_in_name
from hfspeech.manifests import trees
from hfspeech.manifests.timed import reading as timed
from hfspeech.manifests.timed.cues import Cue, Entry
from hfspeech.manifests.transcripts import read_transcript
from hfspeech.recordings.recording import Recording
from hfspeech.recordings.sound import Audio

_UNTIMED = (".lab", ".txt")
_NOT_TRANSCRIPTS = ("readme", "license", "licence", "copying")


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def is_untimed(path: Path) -> bool:
    return path.suffix.lower() in _UNTIMED and path.stem.lower() not in _NOT_TRANSCRIPTS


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
    """The recordings of what `pair` gave, named relative to `root`. Pass them through `without_described`."""
    for path in unpaired:
        audio = timed.find_recording(path)
        if is_untimed(path) and texts.get(audio):
            yield _repeat(path, root, f"{audio.name} has a text of its own name")
        else:
            yield from _from_text(path, audio, root)
    best_first = sorted(texts, key=lambda audio: AUDIO_SUFFIXES.index(audio.suffix.lower()))
    best = {(audio.parent, audio.stem): audio for audio in reversed(best_first)}
    for audio, candidates in texts.items():
        chosen = _best_texts(candidates, audio, language)
        if chosen and (twin := best[audio.parent, audio.stem]) != audio:
            yield _repeat(audio, root, f"its text is taken for that of {twin.name}")
        elif len(chosen) > 1:
            detail = f"it has several texts: {', '.join(path.name for path in chosen)}. Name one, or pass --language"
            yield Recording.broken(_name(audio, root), _relative(audio, root), RowError("bad_record", detail))
        else:
            yield from _from_text(chosen[0], audio, root) if chosen else ()
            # Even with a text, as an STM file of its name may describe only other recordings.
            yield Recording(_name(audio, root), _relative(audio, root), Audio(str(audio)))


def without_described(recordings: Sequence[Recording]) -> list[Recording]:
    """Audio is taken bare only if no text describes it."""
    is_bare = [is_audio(Path(recording.source)) and not recording.fault for recording in recordings]
    described = {recording.audio.source for recording, bare in zip(recordings, is_bare, strict=True) if not bare}
    return [
        recording
        for recording, bare in zip(recordings, is_bare, strict=True)
        if not (bare and recording.audio.source in described)
    ]


def _best_texts(candidates: list[Path], audio: Path, language: str | None) -> list[Path]:
    """Several, if nothing chooses between them."""
    fitting = without_translations(candidates, audio, language) or candidates
    rivals = [path for path in fitting if _rank(path) == _rank(fitting[0])]
    as_spelled = [path for path in rivals if path.stem.lower() == f"{audio.stem}.{language}".lower()]
    by_code = [path for path in rivals if language and _language(path, audio) == language_code(language)]
    return as_spelled or by_code or rivals


def without_translations(texts: list[Path], audio: Path, language: str | None) -> list[Path]:
    """If the speech is English, `talk.de.vtt` is one."""
    return [path for path in texts if not language or _language(path, audio) in (None, language_code(language))]


def _language(text: Path, audio: Path) -> str | None:
    return language_in_name(text.stem.removeprefix(f"{audio.stem}.")) if text.stem != audio.stem else None


def _repeat(path: Path, root: Path, detail: str) -> Recording:
    """Named with its suffix, so that the recording which is kept has the plain name."""
    name = _relative(path, root)
    return Recording.broken(name, name, RowError("duplicate_id", trees.printable(detail)))


def chapters(audio_files: Sequence[Path], book: Path, root: Path) -> Iterator[Recording]:
    """Recordings that are each a part of one text."""
    whole = next(_from_text(book, audio_files[0], root))
    for audio in audio_files:
        yield replace(whole, id=_name(audio, root), audio=Audio(str(audio)), shares_text=True)


def _from_text(path: Path, audio: Path, root: Path) -> Iterator[Recording]:
    recording = Recording(_name(audio, root), _relative(path, root), Audio(str(audio)))
    try:
        if path.suffix.lower() in _UNTIMED:
            words, was_timed = read_transcript(path)
            yield replace(recording, text=words if was_timed else read_text(path).strip())  # with its paragraphs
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
    return trees.printable(path.relative_to(root).as_posix() if path.is_relative_to(root) else path.name)


def _name(audio: Path, root: Path) -> str:
    return _relative(audio, root).removesuffix(audio.suffix)
