"""Recordings as loose files: each audio file with the timed or untimed text of the same name."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.errors import HfspeechError, RowError
from hfspeech.files import read_text
from hfspeech.manifests import companions, split_names, trees
from hfspeech.manifests.companions import TEXT_SUFFIXES, Companions
from hfspeech.manifests.timed import reading as timed
from hfspeech.manifests.timed.cues import Cue, Entry
from hfspeech.manifests.transcripts import best_transcript, read_transcript
from hfspeech.recordings.recording import InputRecording
from hfspeech.recordings.sound import AudioLocation

_BEST_FIRST = (*timed.SUFFIXES, *TEXT_SUFFIXES, *AUDIO_SUFFIXES)  # cues spare us the aligner


def from_group(group: Companions, root: Path, language: str | None) -> Iterator[InputRecording]:
    """Named relative to `root`. Pass them through `best_described`, as other files may describe the same audio."""
    if has_text(fitting := group.without_translations(language)):
        group = fitting
    timed_texts = group.timed_texts(language)
    if not group.audio:
        for path in timed_texts[:1]:
            yield from _from_text(path, timed.find_recording(path), root)
        for path in group.texts[:1]:
            yield from _from_text(path, path.with_suffix(".wav"), root)
        return
    audio = group.audio[0]
    bare = InputRecording(_name(audio, root), _relative(audio, root), AudioLocation(str(audio)))
    yield from _repeats(group, root)
    if len(timed_texts) > 1:
        yield replace(bare, fault=companions.several_texts(timed_texts))
        return
    for path in dict.fromkeys([*timed_texts, *group.loose_timed_text()]):
        yield from _from_text(path, audio, root)
    # Even with timed text, as an STM file of its name may describe only other recordings.
    whole = next(_from_text(best_transcript(group.texts), audio, root)) if group.texts else bare
    yield replace(whole, labels={"speaker": speaker}) if (speaker := _speaker(whole.source)) else whole


def has_text(group: Companions) -> bool:
    return bool(group.texts or group.timed_texts())


def best_described(recordings: Sequence[InputRecording]) -> list[InputRecording]:
    """Each audio file by the best kind of text that it has, and bare only if it has none."""

    def rank(recording: InputRecording) -> int:
        return _BEST_FIRST.index(Path(recording.source).suffix.lower())

    best = {one.audio.source: rank(one) for one in sorted(recordings, key=rank, reverse=True)}
    return [one for one in recordings if rank(one) == best[one.audio.source] or not one.audio.source]


def _speaker(source: str) -> str | None:
    parts = Path(source).parts
    below_split = next((depth for depth, name in enumerate(parts[:-1], 1) if split_names.begins_as_split(name)), 0)
    return companions.speaker_of(Path(*parts[below_split:]))


def _repeats(group: Companions, root: Path) -> Iterator[InputRecording]:
    """Named with their suffixes, so that the recording which is kept has the plain name."""
    for name in (_relative(path, root) for path in group.audio[1:]):
        detail = f"{trees.printable(group.audio[0].name)} has the same name, and is read instead"
        yield InputRecording.broken(name, name, RowError("duplicate_id", detail))


def chapters(groups: Sequence[Companions], book: Path, root: Path) -> Iterator[InputRecording]:
    """Recordings that are each a part of one text."""
    whole = next(_from_text(book, groups[0].audio[0], root))
    for group in groups:
        yield from _repeats(group, root)
        yield replace(whole, id=_name(group.audio[0], root), audio=AudioLocation(str(group.audio[0])), shares_text=True)


def _from_text(path: Path, audio: Path, root: Path) -> Iterator[InputRecording]:
    recording = InputRecording(_name(audio, root), _relative(path, root), AudioLocation(str(audio)))
    try:
        if path.suffix.lower() in TEXT_SUFFIXES:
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
        yield replace(recording, id=name, audio=AudioLocation(str(named), channel=channel), cues=tuple(cues))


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
