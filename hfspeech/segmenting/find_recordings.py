"""From what the user named (files, folders, manifests, datasets) to recordings with their text."""

import contextlib
import datetime
import functools
import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from hfspeech.audio.decode import AudioReader
from hfspeech.audio.locations import AUDIO_SUFFIXES
from hfspeech.columns import ROW_LANGUAGE
from hfspeech.errors import HfspeechError, ManifestError, RowError, warn
from hfspeech.files import PathLike, absolute
from hfspeech.manifests import companions, trees
from hfspeech.manifests.companions import TEXT_SUFFIXES, Companions
from hfspeech.manifests.discover import find_splits
from hfspeech.manifests.manifest import ReadOptions
from hfspeech.manifests.reading import read_chunks
from hfspeech.manifests.sources import Readable
from hfspeech.manifests.split_column import UNASSIGNED
from hfspeech.manifests.timed import textgrid
from hfspeech.manifests.timed import timed_text as timed
from hfspeech.manifests.timed.cues import Cue, NumberedCue
from hfspeech.manifests.timed.plain_text import read_transcript
from hfspeech.segmenting.broken_lists import LIST_SUFFIXES, broken_list
from hfspeech.segmenting.long_audio import AudioLocation, InputRecording
from hfspeech.segmenting.segment_options import SegmentOptions
from hfspeech.splits import begins_as_split, is_held_out, split_in
from hfspeech.stages.segments import Segment, segments

if TYPE_CHECKING:
    from datasets import Dataset, IterableDataset

SegmentInput: TypeAlias = "PathLike | Dataset | IterableDataset"
SegmentInputs: TypeAlias = "SegmentInput | Sequence[SegmentInput] | Mapping[str, SegmentInput]"

REJECTS_SUFFIX = ".rejects.jsonl"

_BEST_FIRST = (*timed.SUFFIXES, *TEXT_SUFFIXES, *AUDIO_SUFFIXES)  # cues spare us the aligner

_LABELS = {
    "speaker": "speaker",
    ROW_LANGUAGE: "language",
    "transcribed_by": "transcribed_by",
    "manifest_split": "split",
}
_USED = {
    *_LABELS,
    *("id", "source", "text", "language", "audio", "audio_path", "offset", "duration", "channel", "unsupported"),
    *("start_sample", "stop_sample", "features_path", "alignment_error", "phone_ends", "marks_long_pauses"),
}


def find_recordings(inputs: SegmentInputs, options: SegmentOptions) -> Iterator[InputRecording]:
    """Loose recordings, then the rows of manifests. Each has an id of its own, but for the channels of an STM."""
    if isinstance(inputs, list | tuple) and not inputs:
        raise HfspeechError("No recording was given. Pass at least one file or folder.")
    copies = Counter[tuple[str, int]]()
    found = list(_in_manifests(inputs) if isinstance(inputs, Mapping) else _FileFinder(inputs, options).recordings())
    has_splits = any("split" in recording.labels for recording in found)
    for recording in found:
        if has_splits and "split" not in recording.labels:  # `prepare` looks for the field in the first rows only
            recording = replace(recording, labels={**recording.labels, "split": "train"})
        if isinstance(audio := recording.audio.source, str) and trees.printable(audio) != audio:
            fault = RowError("bad_record", "the audio's path is not UTF-8. Rename it")
            recording = InputRecording.broken(recording.id, recording.source, fault)
        key = recording.id, (recording.audio.channel or 0) if recording.cues else 0
        copies[key] += 1
        count = copies[key]
        yield recording if count == 1 else replace(recording, id=f"{recording.id}#{count}")


class _FileFinder:
    def __init__(self, inputs: SegmentInputs, options: SegmentOptions) -> None:
        self._options = options
        sources = inputs if isinstance(inputs, list | tuple) else [inputs]
        self._inputs = [(one, absolute(one) if isinstance(one, str | os.PathLike) else None) for one in sources]
        self._named = {path for _, path in self._inputs}
        self._groups_in = functools.cache(_groups_by_file)
        self._taken: set[Path] = set()  # `talk.*` names a recording several times

    def recordings(self) -> Iterator[InputRecording]:
        loose: list[InputRecording] = []
        tops: list[str] = []
        manifests = []
        for source, path in self._inputs:
            found = (self._in_folder if path.is_dir() else self._of_file)(path) if path else None
            if path is None or found is None:
                manifests.append(source)
            else:
                loose += found
                tops += [path.name if path.is_dir() else ""] * (len(loose) - len(tops))
        yield from _best_described(_with_splits(loose, tops, "train") if len(self._inputs) > 1 else loose)
        if manifests:  # together, as their names then tell their splits
            yield from _in_manifests(manifests)

    def _of_file(self, path: Path) -> Iterable[InputRecording] | None:
        """None for a manifest."""
        is_timed = timed.is_timed(path)
        if not (is_timed or (path.is_file() and path.suffix.lower() in (*AUDIO_SUFFIXES, *TEXT_SUFFIXES))):
            return None
        group = self._groups_in(path.parent).get(path)
        if group is None or not group.audio:
            return _from_group(Companions(timed=[path]), path.parent, None) if is_timed else None
        if group.audio[0] in self._taken:
            return []
        self._taken.add(group.audio[0])
        language = self._options.language
        named = Companions(*([file for file in files if file in self._named] for files in astuple(group)))
        if not named.audio:
            named = replace(named, audio=group.audio[:1])
        elif not _has_text(named.without_translations(language)):
            named = replace(group, audio=named.audio)
        return _from_group(named, path.parent, language)

    def _in_folder(self, folder: Path) -> Iterable[InputRecording]:
        listings = list(trees.walk(folder))
        files = _without_earlier_results([parent / name for parent, names in listings for name in names])
        groups = [group for listing in listings for group in companions.by_stem(*listing).values()]
        with_audio = [group for group in groups if group.audio]
        has_own_texts = any(map(_describes_a_recording, groups))
        if not has_own_texts and any(path.suffix.lower() in LIST_SUFFIXES for path in files):
            try:
                return _in_manifests(folder, allowed=files)
            except ManifestError as error:
                if not with_audio:
                    raise
                audio = [path for group in with_audio for path in group.audio]
                if suspicion := broken_list(files, audio):  # its transcripts and splits would be lost
                    remedy = f"In {folder}, {suspicion}: correct it, or pass the audio files instead."
                    raise ManifestError(f"{error} {remedy}") from None
                books = [path for group in groups for path in group.texts]
                if len(books) == 1 and not self._options.transcribe:
                    warn(f"Taking {books[0].name} as the text of all the audio in {folder}.")
                    return _chapters(with_audio, books[0], folder)
                warn(f"Taking the audio in {folder} as having no text. {error}")
        if not with_audio and not has_own_texts:
            raise ManifestError(f"Found no audio in {folder}. Check the path.")
        found = [one for group in groups for one in _from_group(group, folder, self._options.language)]
        return _with_splits(found, [_at_split_folder(recording.id)[0] for recording in found], UNASSIGNED)


def _at_split_folder(name: str) -> tuple[str, Path]:
    """The first folder that is named as a split is, at any depth, or else "". Then the path below it."""
    parts = Path(name).parts
    depth = next((depth for depth, folder in enumerate(parts[:-1], 1) if begins_as_split(folder)), 0)
    return parts[depth - 1] if depth else "", Path(*parts[depth:])


def _groups_by_file(folder: Path) -> dict[Path, Companions]:
    """With hidden files, as the user may name one."""
    groups = companions.by_stem(folder, sorted(path.name for path in folder.iterdir())).values()
    return {file: group for group in groups for file in group.files}


def _with_splits(recordings: list[InputRecording], tops: list[str], other: str) -> list[InputRecording]:
    """Recordings whose folders are such as `train` and `test` keep their split. Any beside those get `other`."""
    splits = {top: split_in(top) for top in tops if begins_as_split(top)}
    has_both_kinds = len(set(map(is_held_out, splits))) == 2
    if not has_both_kinds and splits.keys() != set(tops):
        return recordings
    return [
        replace(recording, labels={"split": splits.get(top, other), **recording.labels})
        for recording, top in zip(recordings, tops, strict=True)
    ]


def _without_earlier_results(files: list[Path]) -> list[Path]:
    """A manifest that we wrote into the folder is not its input the next time."""
    rejects = {path for path in files if path.name.endswith(REJECTS_SUFFIX)}
    ours = rejects | {path.with_name(path.name.removesuffix(REJECTS_SUFFIX) + ".jsonl") for path in rejects}
    return [path for path in files if path not in ours]


def _in_manifests(source: SegmentInputs, allowed: Sequence[Path] | None = None) -> Iterator[InputRecording]:
    """Raises at once if there is no manifest; the rows are read later."""
    # Without the need for text, any folder of audio would count as a manifest.
    splits = find_splits(source, ReadOptions(needs_text=allowed is not None, has_flags=False))
    found = (manifest for manifests in splits.values() for manifest in manifests)
    paths = {manifest if isinstance(manifest, Path) else manifest.manifest.path for manifest in found}
    if allowed is not None and not set(filter(Path.is_file, paths)) <= set(allowed):
        raise ManifestError("Its only manifest is an earlier result of `segment`.")
    return (
        replace(recording, labels={**recording.labels, "split": split}) if [*splits] != ["train"] else recording
        for split, manifests in splits.items()
        for recording in _listed_recordings(manifests)
    )


# Recordings as loose files: each audio file with the timed or untimed text of the same name.


def _from_group(group: Companions, root: Path, language: str | None) -> Iterator[InputRecording]:
    """Named relative to `root`. Pass them through `_best_described`, as other files may describe the same audio."""
    if _has_text(fitting := group.without_translations(language)):
        group = fitting
    timed_texts = group.timed_texts(language)
    if not group.audio:
        for path in timed_texts[:1]:
            yield from _from_text(path, timed.find_recording(path), root)
        if plain := group.plain_text():
            yield from _from_text(plain, companions.recording_of_text(plain), root)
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
    whole = next(_from_text(plain, audio, root)) if (plain := group.plain_text()) else bare
    if group.grids and not plain and not timed_texts:
        try:
            textgrid.interval_tiers(group.grids[0])
        except ManifestError as error:  # which is no proof that the recording has no text
            whole = replace(bare, fault=companions.fault_of(group.grids[0], error))
    speaker = companions.speaker_of(_at_split_folder(whole.source)[1])
    yield replace(whole, labels={"speaker": speaker}) if speaker else whole


def _has_text(group: Companions) -> bool:
    return bool(group.texts or group.timed_texts())


def _describes_a_recording(group: Companions) -> bool:
    has_audio = group.texts and (group.audio or companions.recording_of_text(group.texts[0]).is_file())
    return bool(has_audio or group.timed_texts())


def _best_described(recordings: Sequence[InputRecording]) -> list[InputRecording]:
    """Each audio file by the best kind of text that it has, and bare only if it has none."""

    def rank(recording: InputRecording) -> tuple[int, bool]:
        source = Path(recording.source)
        has_other_name = recording.text and source.with_suffix("") != Path(recording.id)
        return _BEST_FIRST.index(source.suffix.lower()), bool(has_other_name)

    best = {one.audio.source: rank(one) for one in sorted(recordings, key=rank, reverse=True)}
    chosen = [one for one in recordings if rank(one) == best[one.audio.source] or not one.audio.source]
    return list(_without_rivals(chosen))


def _without_rivals(recordings: Sequence[InputRecording]) -> Iterator[InputRecording]:
    """`talk.en.txt` and `talk.de.txt` cannot both be what was said."""
    texts = defaultdict(set)
    for one in filter(lambda one: one.text, recordings):
        texts[one.audio.source].add(Path(one.source).name)
    for one in recordings:
        if not one.text or len(rivals := sorted(texts[one.audio.source])) == 1:
            yield one
        elif Path(one.source).name == rivals[0]:
            yield replace(one, text="", fault=companions.several_texts(map(Path, rivals)))


def _repeats(group: Companions, root: Path) -> Iterator[InputRecording]:
    """Named with their suffixes, so that the recording which is kept has the plain name."""
    for name in (_relative(path, root) for path in group.audio[1:]):
        detail = f"{trees.printable(group.audio[0].name)} has the same name, and is read instead"
        yield InputRecording.broken(name, name, RowError("duplicate_id", detail))


def _chapters(groups: Sequence[Companions], book: Path, root: Path) -> Iterator[InputRecording]:
    """Recordings that are each a part of one text."""
    whole = next(_from_text(book, groups[0].audio[0], root))
    for group in groups:
        yield from _repeats(group, root)
        yield replace(whole, id=_name(group.audio[0], root), audio=AudioLocation(str(group.audio[0])), shares_text=True)


def _from_text(path: Path, audio: Path, root: Path) -> Iterator[InputRecording]:
    recording = InputRecording(_name(audio, root), _relative(path, root), AudioLocation(str(audio)))
    try:
        if path.suffix.lower() in TEXT_SUFFIXES and not timed.is_timed(path):
            yield replace(recording, text=read_transcript(path, keeps_speakers=True).text)
            return
        entries = timed.read_cues(path)
    except HfspeechError as error:
        yield replace(recording, fault=companions.fault_of(path, error))
        return
    if not entries:
        yield replace(recording, fault=timed.no_cues(path))
    for (stated, channel), cues in _by_channel(entries).items():
        named = timed.find_recording(path, stated) if stated else audio
        location = AudioLocation(str(named), channel=channel)
        yield replace(recording, id=_name(named, root), audio=location, cues=tuple(cues))


def _by_channel(entries: list[NumberedCue]) -> dict[tuple[str | None, int | None], list[NumberedCue]]:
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


# The rows of manifests and datasets, as recordings.


def _listed_recordings(manifests: Iterable[Readable]) -> Iterator[InputRecording]:
    """One for each row, broken or not."""
    with AudioReader() as reader:
        for table, faults in read_chunks(manifests, ReadOptions(needs_text=False, has_flags=False)):
            for position, (row, segment) in enumerate(zip(table.to_pylist(), segments(table), strict=True)):
                name = row["id"] or row["source"]
                try:
                    if position in faults:
                        raise faults[position]
                    audio = _audio(segment, reader)
                except RowError as fault:
                    yield InputRecording.broken(name, row["source"], fault)
                    continue
                labels = {label: row[key] for key, label in _LABELS.items() if row.get(key) is not None}
                others = dict(_other_fields(row))
                text = row["text"].strip()
                yield InputRecording(name, row["source"], audio, text, labels=labels, other_fields=others)


def _audio(segment: Segment, reader: AudioReader) -> AudioLocation:
    if segment.source is None:
        segment.read(reader)  # raises, saying why there is no audio
    segment = segment.in_seconds(reader)
    return AudioLocation(segment.source or "", segment.offset, segment.duration, segment.channel)


def _other_fields(row: Mapping[str, object]) -> Iterator[tuple[str, object]]:
    """Those that JSON can hold, with dates and decimals as text."""
    for name, value in row.items():
        if name not in _USED and not name.startswith("@") and value is not None:
            plain = str(value) if isinstance(value, datetime.date | datetime.time | Decimal) else value
            with contextlib.suppress(TypeError, ValueError):
                json.dumps(plain, allow_nan=False)
                yield name, plain
